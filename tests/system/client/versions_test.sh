#!/usr/bin/env bash
# Which NFS version a mount gets, and what 4.2 leaves to the server.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

serve_and_mount() {
  start_server
  mount_export proto=softrdma
}

# seek FILE OFFSET data|hole: prints where that is, or the error.
seek() {
  # shellcheck disable=SC2016  # These are Perl's variables.
  perl -e 'open(my $file, "<", $ARGV[0]) or die "$!\n";
    my $at = sysseek($file, $ARGV[1], $ARGV[2] eq "data" ? 3 : 4);
    print defined $at ? $at + 0 : $!' "$@"
}

bytes_on_the_wire() {
  ip -json -stats link show lo | jq '.[0].stats64.rx.bytes'
}

test_the_newest_version_is_taken_unless_one_is_named() {
  local words version mounts=0
  start_server
  while read -r words version; do
    mount_export "proto=softrdma,$words"
    mounts=$((mounts + 1))
    expect_json "$(await_record "$mount_log" mounted "$mounts")" ".version == \"$version\""
    mount_is ".nfs_version == \"$version\" and (.options | startswith(\"vers=$version,\"))"
    echo "$words" >"$mount_dir/file"
    expect_equal 'the file' "$(<"$export_dir/file")" "$words"
    mount.rpcrdma "127.0.0.1:$export_dir" "$mount_dir" -o "remount,ro,$words"
    unmount_export
  done <<'END'
defaults 4.2
vers=4 4.2
vers=4,minorversion=1 4.1
nfsvers=3 3
END
}

test_holes_are_found_made_and_filled() {
  local file=$mount_dir/file mebibyte=$((1 << 20))
  serve_and_mount
  head -c 3M /dev/urandom | tee expected >"$file"
  cmp expected "$file"
  fallocate --punch-hole --offset 1M --length 1M expected
  fallocate --punch-hole --offset 1M --length 1M "$file"
  cmp expected "$file"
  expect_equal 'the hole' "$(seek "$file" 0 hole)" "$mebibyte"
  expect_equal 'the data after it' "$(seek "$file" "$mebibyte" data)" $((2 * mebibyte))
  expect_equal 'the hole at the end' "$(seek "$file" $((2 * mebibyte)) hole)" $((3 * mebibyte))
  truncate --size 5M "$file"
  expect_match 'data in the last hole' "$(seek "$file" $((4 * mebibyte)) data)" 'No such device'

  fallocate --length 8M "$file"
  expect_equal 'the size and the blocks' "$(stat -c '%s %b' "$file")" "$((8 * mebibyte)) 16384"
  expect_error 'unsupported|not supported' fallocate --keep-size --length 9M "$file"
}

test_a_copy_moves_no_data() {
  local before
  head -c 70000001 /dev/urandom >"$export_dir/source"
  serve_and_mount
  echo old >"$mount_dir/copy"
  before=$(bytes_on_the_wire)
  expect_json "$(calls_for cp "$mount_dir"/{source,copy})" '.READ == null' '.WRITE == null'
  (($(bytes_on_the_wire) - before < 100000)) || fail 'the data crossed the wire'
  cmp "$export_dir"/{source,copy}
  cmp "$export_dir/source" "$mount_dir/copy"
}

test_older_versions_do_without() {
  local version
  head -c 100000 /dev/urandom >"$export_dir/source"
  truncate --size 1M "$export_dir/source"
  start_server
  for version in 3 4.1; do
    mount_export "proto=softrdma,vers=$version"
    cp "$mount_dir"/{source,"$version"}
    cmp "$export_dir"/{source,"$version"}
    expect_equal 'the first hole' "$(seek "$mount_dir/source" 0 hole)" $((1 << 20))
    expect_error 'not supported' fallocate --length 2M "$mount_dir/source"
    expect_error 'not supported' setfattr -n user.colour -v blue "$mount_dir/source"
    unmount_export
  done
}

xattrs_of() {
  getfattr --absolute-names --dump --match=- "$1" | tail -n +2 | sort
}

test_extended_attributes() {
  local file=$mount_dir/file
  need getfattr setfattr
  serve_and_mount
  touch "$file"
  expect_equal 'the list' "$(xattrs_of "$file")" ''
  setfattr -n user.colour -v blue "$file"
  setfattr -n user.empty "$file"
  setfattr -n user.large -v "0s$(head -c 3000 /dev/urandom | base64 -w0)" "$file"
  setfacl -m u:1000:r "$file"
  expect_match 'the list' "$(xattrs_of "$file")" 'posix_acl_access.*colour="blue".*empty.*large'
  diff <(xattrs_of "$export_dir/file") <(xattrs_of "$file")
  cp -a "$file" "$mount_dir/copy"
  diff <(xattrs_of "$export_dir/file") <(xattrs_of "$export_dir/copy")

  setfattr -x user.colour "$file"
  expect_error 'no such attribute' getfattr -n user.colour "$file"
  expect_error 'no such attribute' setfattr -x user.colour "$file"
  expect_error denied as_user 1001 setfattr -n user.colour -v red "$file"
  chmod 600 "$file"
  expect_error denied as_user 1001 getfattr -n user.large "$file"
  expect_error 'not supported' setfattr -n trusted.colour -v red "$file"
}

test_writes_and_listings_ask_for_no_extended_attributes() {
  touch "$export_dir"/{1..50}
  serve_and_mount
  expect_json "$(calls_for dd if=/dev/zero of="$mount_dir/file" bs=100 count=200 status=none)" '.all < 20'
  expect_json "$(calls_for ls -l "$mount_dir")" '.all < 20'
}

run_tests "$@"
