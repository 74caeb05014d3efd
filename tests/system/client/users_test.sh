#!/usr/bin/env bash
# Many users on root's mount, and POSIX ACLs.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

serve_and_mount() {
  start_server
  mount_export "proto=softrdma,actimeo=600${1:+,$1}"
}

# acls_in DIRECTORY: of everything in it, with the modes.
acls_in() {
  (cd "$1" && find . -print0 | sort -z | xargs -0 getfacl --numeric)
}

test_what_one_user_has_cached_stays_closed_to_another() {
  local directory
  mkdir "$export_dir"/{by_mode,by_acl,later_by_mode,later_by_acl}
  for directory in "$export_dir"/*; do echo secret >"$directory/file"; done
  chmod 750 "$export_dir/by_mode"
  setfacl -m u:1000:- "$export_dir/by_acl"
  serve_and_mount nocto
  for directory in "$mount_dir"/*; do
    [[ $directory != */later* ]] || as_user 1000 cat "$directory/file" >/dev/null
    ls -l "$directory" >/dev/null
    cat "$directory/file" >/dev/null
    [[ $directory != */later_by_mode ]] || chmod 750 "$directory"
    [[ $directory != */later_by_acl ]] || setfacl -m u:1000:- "$directory"
    expect_error 'permission denied' as_user 1000 stat "$directory/file"
    expect_error 'permission denied' as_user 1000 stat "$directory/missing"
    expect_error 'permission denied' as_user 1000 ls "$directory"
    expect_error 'permission denied' as_user 1000 cat "$directory/file"
  done
}

test_cached_pages_stay_closed_to_a_user_whom_an_acl_bars() {
  echo secret >"$export_dir/file"
  setfacl -m u:1000:-,g:2000:rw "$export_dir/file"
  serve_and_mount nocto
  as_user 1001 cat "$mount_dir/file" >/dev/null
  expect_error 'permission denied' as_user 1000 cat "$mount_dir/file"
  expect_error 'permission denied' as_user 1001 truncate -s 1 "$mount_dir/file"
  as_user 1001:2000 truncate -s 1 "$mount_dir/file"
}

test_a_thread_that_changes_its_groups_is_judged_by_the_new_ones() {
  install -g 2000 -m 640 <(echo secret) "$export_dir/file"
  serve_and_mount
  python3 - "$mount_dir/file" <<'END'
import os, sys
for groups in [], [2000], [], [2000]:
    os.seteuid(0)
    os.setgroups(groups)
    os.seteuid(1000)
    os.statvfs(sys.argv[1])
    try:
        os.close(os.open(sys.argv[1], os.O_RDONLY))
        assert groups
    except PermissionError:
        assert not groups
END
}

test_acls_are_set_shown_copied_and_removed() {
  local tree
  serve_and_mount
  for tree in local "$mount_dir/made"; do
    mkdir -p "$tree"/{inner,cleared}
    touch "$tree"/{plain,shared,masked,cleared/file}
    setfacl -m u:1000:rw,g:2000:r "$tree"/{shared,masked,cleared/file}
    setfacl -d -m u:1000:rwx "$tree"/{inner,cleared}
    setfacl -m "$(printf 'u:%s:rx,' {3000..3040})o::-" "$tree/inner"
    chmod g-w "$tree/masked"
    setfacl -R -b "$tree/cleared"
  done
  cp -a local "$mount_dir/copied"
  cp -a "$mount_dir/made" back
  for tree in {"$mount_dir","$export_dir"}/{made,copied} back; do
    diff <(acls_in local) <(acls_in "$tree")
  done
  expect_error 'not permitted' as_user 1000 setfacl -m u:1000:rwx "$mount_dir/made/plain"
}

test_a_default_acl_overrides_the_umask() {
  local tree
  serve_and_mount
  for tree in local "$mount_dir/tree"; do
    mkdir -p "$tree"/{plain,team,minimal}
    setfacl -d -m g:2000:rwx,o::r "$tree/team"
    setfacl -d -m u::rwx,g::rwx,o::- "$tree/minimal"
    (
      umask 077
      for directory in "$tree"/*; do
        mkdir -p "$directory/inner/most"
        touch "$directory"/{file,inner/file}
        dd of="$directory/exclusive" conv=excl count=0 status=none
        mkfifo "$directory/fifo"
      done
    )
  done
  diff <(acls_in local) <(acls_in "$mount_dir/tree")
  diff <(acls_in local) <(acls_in "$export_dir/tree")
}

test_noacl_hides_acls_and_the_server_still_enforces_them() {
  local probes
  echo secret >"$export_dir/file"
  setfacl -m u:1000:- "$export_dir/file"
  serve_and_mount noacl
  probes=$(mount_answers_with '.operations.GETACL.calls // 0')
  expect_error 'not supported' setfacl -m u:1001:r "$mount_dir/file"
  expect_error 'permission denied' as_user 1000 cat "$mount_dir/file"
  expect_json "$(mount_status)" "(.operations.GETACL.calls // 0) == $probes"
}

test_a_rename_that_a_sticky_directory_refuses_leaves_nothing_behind() {
  local held
  chmod 1777 "$export_dir"
  install -o 1000 -m 666 /dev/null "$export_dir/theirs"
  install -o 1001 -m 666 /dev/null "$export_dir/mine"
  start_server
  mount_export proto=softrdma
  exec {held}<"$mount_dir/theirs"
  expect_error 'not permitted' as_user 1001 mv "$mount_dir"/{mine,theirs}
  exec {held}<&-
  expect_equal 'the directory' "$(ls -A "$export_dir")" $'mine\ntheirs'
}

test_a_write_by_another_user_clears_the_set_id_bits() {
  install -m 6777 /dev/null "$export_dir/program"
  serve_and_mount
  as_user 1000 dd if=/dev/zero of="$mount_dir/program" count=1 conv=notrunc status=none
  expect_equal 'the mode' "$(stat -c %a "$mount_dir/program" "$export_dir/program" | uniq)" 777
}

run_tests "$@"
