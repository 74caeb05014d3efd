#!/usr/bin/env bash
# A mount behaves as a file system, judged by what reaches the server's directory.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

serve_and_mount() {
  start_server
  mount_export proto=softrdma
}

# expect_stat FORMAT NAME EXPECTED: on both sides.
expect_stat() {
  expect_equal "$1 of $2 on the server" "$(stat -c "$1" "$export_dir/$2")" "$3"
  expect_equal "$1 of $2 on the mount" "$(stat -c "$1" "$mount_dir/$2")" "$3"
}

names_in() {
  find "$1" -mindepth 1 -printf '%y %P\n' | sort
}

# Also on version 3.
test_directories() {
  local longest name
  longest=$(printf 'n%.0s' {1..255})
  mkdir "$export_dir/large"
  (cd "$export_dir/large" && touch entry-with-a-name-of-some-length-{1..5000})
  serve_and_mount
  mkdir -p "$mount_dir/a/b/c"
  for name in "$longest" 'with space' $'line\nbreak' $'\xff\xfe' é; do
    touch "$mount_dir/a/$name"
    [[ -f $export_dir/a/$name ]] || fail "the server has no $name"
  done
  diff <(names_in "$export_dir") <(names_in "$mount_dir")

  expect_error 'File exists' mkdir "$mount_dir/a"
  expect_error 'not empty' rmdir "$mount_dir/a"
  expect_error 'too long' touch "$mount_dir/n$longest"
  expect_error 'No such file' cat "$mount_dir/a/absent"
  rm -r "$mount_dir"/{a,large}
  expect_equal 'the export' "$(ls -A "$export_dir")" ''
}

# Also on version 3.
test_links_and_special_files() {
  serve_and_mount
  echo one >"$mount_dir/file"
  ln "$mount_dir/file" "$mount_dir/hard"
  expect_stat %h file 2
  expect_stat %i hard "$(stat -c %i "$export_dir/file")"
  echo two >>"$mount_dir/hard"
  expect_equal 'the file' "$(<"$mount_dir/file")" $'one\ntwo'
  rm "$mount_dir/file"
  expect_stat %h hard 1

  ln -s hard "$mount_dir/soft"
  ln -s ../nowhere/at/all "$export_dir/dangling"
  expect_equal 'the link' "$(readlink "$export_dir/soft")" hard
  expect_equal 'the link' "$(readlink "$mount_dir/dangling")" ../nowhere/at/all
  cmp "$mount_dir/soft" "$export_dir/hard"
  mkfifo "$mount_dir/pipe"
  expect_stat %F pipe fifo
}

# Also on version 3.
test_attributes() {
  serve_and_mount
  echo 0123456789 >"$mount_dir/file"
  chown 1234:5678 "$mount_dir/file"
  chmod 2751 "$mount_dir/file"
  expect_stat '%u:%g %a' file '1234:5678 2751'
  touch -m -d @1000000000.123456789 "$mount_dir/file"
  touch -a -d @1100000000 "$mount_dir/file"
  expect_stat '%.9Y %X' file '1000000000.123456789 1100000000'

  truncate -s 4 "$mount_dir/file"
  truncate -s 6 "$mount_dir/file"
  cmp "$mount_dir/file" <(printf '0123\0\0')
  printf end | dd of="$mount_dir/file" bs=3 seek=5G oflag=seek_bytes conv=notrunc status=none
  expect_stat %s file $((5 * 2 ** 30 + 3))
  expect_equal 'the end' "$(tail -c 3 "$export_dir/file")" end

  (umask 027 && mkdir "$mount_dir/directory" && touch "$mount_dir/masked")
  expect_stat %a directory 750
  expect_stat %a masked 640
  # An archive's times must survive the writes that are still on their way when they are set.
  head -c 300000 /dev/urandom >old
  touch -d @1200000000 old
  cp -p old "$mount_dir/old"
  expect_stat %Y old 1200000000
}

# Also on version 3.
test_rename_and_remove_while_open() {
  local held
  serve_and_mount
  mkdir -p "$mount_dir"/{from/inner,to}
  echo new >"$mount_dir/from/new"
  echo old >"$mount_dir/to/old"
  mv "$mount_dir/from/new" "$mount_dir/to/old"
  expect_equal 'the replaced file' "$(cat {"$export_dir","$mount_dir"}/to/old)" $'new\nnew'

  echo kept >"$mount_dir/from/inner/file"
  exec {held}<"$mount_dir/from/inner/file"
  mv "$mount_dir/from" "$mount_dir/to/moved"
  rm "$mount_dir/to/moved/inner/file"
  expect_equal 'the open, removed file' "$(cat <&"$held")" kept
  exec {held}<&-
  wait_until 'the removed file to leave no trace' rmdir "$export_dir/to/moved/inner" 2>/dev/null
  expect_equal 'the export' "$(names_in "$export_dir")" $'d to\nd to/moved\nf to/old'
}

test_a_change_on_the_server_shows_at_the_next_open() {
  echo before >"$export_dir/file"
  serve_and_mount
  expect_equal 'the file' "$(<"$mount_dir/file")" before
  echo 'after, and longer' >"$export_dir/file"
  expect_equal 'the file' "$(<"$mount_dir/file")" 'after, and longer'
}

# Also on version 3.
test_statfs_and_a_full_disk() {
  mount -t tmpfs -o size=4M,nr_inodes=100 tmpfs "$export_dir"
  serve_and_mount
  expect_equal 'size, room and inodes' "$(df --output=size,avail,itotal "$mount_dir")" \
    "$(df --output=size,avail,itotal "$export_dir")"
  head -c 6M /dev/urandom >large
  if cp large "$mount_dir/large" 2>said; then fail 'cp never heard that the disk was full'; fi
  expect_match 'what cp said' "$(<said)" 'No space left'
  rm "$mount_dir/large"
  head -c 1M large >small
  wait_until 'room to return' cp small "$mount_dir/small"
  cmp small "$export_dir/small"
}

# Also on version 3.
test_each_user_has_their_own_rights() {
  install -d -m 1777 "$export_dir/public"
  install -d -m 700 -o 1001 "$export_dir/private"
  echo secret >"$export_dir/private/file"
  echo shared | install -m 640 -g 2000 /dev/stdin "$export_dir/for-group"
  serve_and_mount

  as_user 1001 touch "$mount_dir/public/mine"
  expect_stat %u:%g public/mine 1001:1001
  expect_error 'not permitted|denied' as_user 1002 rm -f "$mount_dir/public/mine"
  expect_error 'not permitted' as_user 1002 chmod 777 "$mount_dir/public/mine"
  expect_error denied as_user 1001 touch "$mount_dir/new"

  # The allowed user goes first, so that any cache is warm when the other tries.
  expect_equal 'the private file' "$(as_user 1001 cat "$mount_dir/private/file")" secret
  expect_error denied as_user 1002 cat "$mount_dir/private/file"
  expect_error denied as_user 1002 stat "$mount_dir/private/file"
  expect_equal "the group's file" "$(as_user 1002:2000 cat "$mount_dir/for-group")" shared
  expect_error denied as_user 1002 cat "$mount_dir/for-group"

  # As git does: write to a file that was created read-only.
  as_user 1001 sh -c "umask 222 && echo object >$mount_dir/public/read-only"
  expect_stat '%a %s' public/read-only '444 7'
}

# Also on version 3.
test_root_is_squashed_by_default() {
  export_with rw
  install -d -m 1777 "$export_dir/public"
  echo secret | install -m 600 /dev/stdin "$export_dir/roots"
  serve_and_mount
  touch "$mount_dir/public/file"
  expect_stat %u:%g public/file 65534:65534
  expect_error denied cat "$mount_dir/roots"
}

# Also on version 3.
test_a_read_only_export_stays_unchanged() {
  export_with ro,no_root_squash
  echo kept >"$export_dir/file"
  serve_and_mount
  expect_error Read-only touch "$mount_dir/new"
  expect_error Read-only rm -f "$mount_dir/file"
  expect_equal 'the file' "$(<"$mount_dir/file")" kept
}

run_tests "$@"
