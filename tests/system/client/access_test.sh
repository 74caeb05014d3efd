#!/usr/bin/env bash
# Nobody gets in where they do not belong, and nobody who belongs is kept out.
# shellcheck source=tests/system/fstab.sh
source "$(dirname "$0")/../fstab.sh"

# with_each_check COMMAND...: on a mount whose kernel checks access, and on one whose kernel does not.
with_each_check() {
  local option
  start_server
  for option in defaults nodefault_permissions; do
    mount_export "proto=softrdma,$option"
    "$@"
    unmount_export
  done
}

expect_fifo_closed() {
  expect_error 'permission denied' as_user 1000 bash -c ": <>$mount_dir/pipe"
  : <>"$mount_dir/pipe"
}

test_a_fifo_is_opened_by_its_mode() {
  mkfifo -m 600 "$export_dir/pipe"
  with_each_check expect_fifo_closed
}

expect_refusal_detaches_nothing() {
  mount -t tmpfs below "$mount_dir/owner/below"
  expect_error '.' as_user 1001 ls "$mount_dir/owner/below"
  umount "$mount_dir/owner/below"
}

test_a_refusal_detaches_no_mount() {
  install -d -o 1000 -m 700 "$export_dir"/owner{,/below}
  with_each_check expect_refusal_detaches_nothing
}

expect_root_kept_out() {
  as_user 1000 cat "$mount_dir"/owner/{file,open/file} >/dev/null
  expect_error 'permission denied' cat "$mount_dir/owner/file"
  expect_error '.' cat "$mount_dir/owner/open/file"
}

test_a_squashed_root_follows_no_name_that_the_owner_has_cached() {
  install -d -o 1000 -m 700 "$export_dir/owner"
  mkdir "$export_dir/owner/open"
  echo secret | tee "$export_dir"/owner/{file,open/file} >/dev/null
  export_with rw
  with_each_check expect_root_kept_out
}

test_a_refusal_detaches_no_mount_on_a_file() {
  need python3
  install -d -o 1000 -m 700 "$export_dir/owner"
  touch "$export_dir/owner/file"
  echo above >above
  export_with rw
  start_server
  mount_export proto=softrdma
  # Root may mount, and only the owner may reach the file.
  python3 -c "
import ctypes, sys
libc, MS_BIND = ctypes.CDLL(None), 4096
libc.setfsuid(1000)
sys.exit(libc.mount(b'$work/above', b'$mount_dir/owner/file', None, MS_BIND, None))"
  # The server refuses root's LOOKUP. No request follows for a covered file, so root gets its own.
  expect_equal "root's text" "$(cat "$mount_dir/owner/file")" above
  expect_error 'permission denied' as_user 1001 cat "$mount_dir/owner/file"
  expect_equal "the owner's text" "$(as_user 1000 cat "$mount_dir/owner/file")" above
  as_user 1000 chmod 755 "$mount_dir/owner"
  umount "$mount_dir/owner/file"
}

# Also on version 3.
test_an_open_is_not_judged_by_the_file_that_had_its_name() {
  local removal
  install -d -o 1000 "$export_dir/user"
  start_server
  mount_export proto=softrdma
  for removal in 'rm file' 'mv file old'; do
    rm -f "$mount_dir/user/file"
    install -m 600 /dev/null "$mount_dir/user/file"
    (cd "$export_dir/user" && $removal && install -o 1000 -m 600 /dev/null file)
    as_user 1000 cat "$mount_dir/user/file"
  done
}

test_an_inner_export_that_squashes_everyone_needs_no_option() {
  install -d -o 3000 "$export_dir/inner"
  echo "$export_dir/inner 127.0.0.1(rw,all_squash,anonuid=3000,anongid=3000)" >>exports
  start_server
  mount_export proto=softrdma
  as_user 1000 touch "$mount_dir/inner/file"
  unmount_export
  mount.rpcrdma 127.0.0.1:/ "$mount_dir" -o proto=softrdma
  as_user 1000 rm "$mount_dir$export_dir/inner/file"
}

# Also on version 3.
test_an_export_that_squashes_everyone_needs_no_option() {
  chown 3000 "$export_dir"
  export_with rw,all_squash,anonuid=3000,anongid=3000
  start_server
  mount_export proto=softrdma
  as_user 1000 sh -c "umask 077 && mkdir $mount_dir/made && echo text >$mount_dir/made/file"
  expect_equal 'the text' "$(as_user 1001 cat "$mount_dir/made/file")" text
  unmount_export

  # As it would be with a server that does not say so.
  chmod 777 "$export_dir"
  mount_export proto=softrdma,default_permissions
  as_user 1000 mkdir "$mount_dir/other"
  expect_json "$(await_record "$mount_log" ids_mapped)" '.msg | test("nodefault_permissions")'
}

test_a_caller_outside_the_pid_namespace_keeps_its_groups() {
  local helper
  need_fuse
  install -d -g 3000 -m 770 "$export_dir/team"
  start_server
  # LeakSanitizer cannot find its threads in the /proc of another pid namespace.
  ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 \
    unshare --pid --fork mount.rpcrdma "$share" "$mount_dir" -o "proto=softrdma,foreground,logfile=$mount_log" &
  helper=$!
  await_record "$mount_log" mounted >/dev/null
  as_user 1000:3000 touch "$mount_dir/team/member"
  expect_error 'permission denied' as_user 1000 touch "$mount_dir/team/stranger"
  umount "$mount_dir"
  wait "$helper"
}

test_devices_can_be_allowed_from_fstab() {
  install_helpers
  mknod -m 600 "$export_dir/zero" c 1 5
  start_server
  mount_line proto=softrdma,allow_devices
  head -c 1 "$mount_dir/zero" >/dev/null
  expect_error 'permission denied' as_user 1000 head -c 1 "$mount_dir/zero"
}

# Also on version 3.
test_a_mount_passes_no_directory_that_is_closed_to_its_host() {
  need_fuse
  install -d -m 700 "$export_dir/roots"
  install -d -m 700 -o 1000 "$export_dir/users"
  mkdir "$export_dir"/{roots,users}/inner
  export_with rw
  start_server
  expect_error 'denies' mount.rpcrdma "$share/roots/inner" "$mount_dir" -o "${version_option}proto=tcp,retry=0"
  expect_json "$(log_records "$server_log" refused | jq -s .)" 'any(.reason == "closed_directory")'
  mount.rpcrdma "$share/users/inner" "$mount_dir" -o vers=3,proto=tcp,retry=0
}

# read_held: through the descriptor `held`, past every cache.
read_held() {
  python3 -c "
import fcntl, mmap, os, sys
fcntl.fcntl($held, fcntl.F_SETFL, os.O_DIRECT)
try:
    os.preadv($held, [mmap.mmap(-1, 4096)], 0)
except OSError as error:
    sys.exit(error.strerror)"
}

held_is_refused() {
  ! read_held 2>/dev/null
}

# hold_a_file DIRECTORY: exports it, and opens `file` in it on a mount of version 3.
hold_a_file() {
  need python3
  mkdir -p "$1"
  echo secret >"$1/file"
  start_server
  mount_export proto=softrdma,vers=3
  exec {held}<"$mount_dir${1#"$export_dir"}/file"
  read_held
}

test_a_file_that_is_moved_out_of_its_export_is_stale() {
  hold_a_file "$export_dir"
  mv "$export_dir/file" outside
  wait_until 'the file to be refused' held_is_refused
  expect_error 'stale' read_held
  exec {held}<&-
}

test_subtree_check_checks_the_directories_above_a_file() {
  export_with rw,subtree_check
  hold_a_file "$export_dir/directory"
  chmod 700 "$export_dir/directory"
  wait_until 'the file to be refused' held_is_refused
  exec {held}<&-
}

test_an_fsid_takes_no_handle_to_another_directory() {
  export_with rw,no_root_squash,fsid=7
  hold_a_file "$export_dir"
  stop_server
  echo "$work 127.0.0.1(rw,no_root_squash,fsid=7)" >exports
  start_server {held}<&-
  expect_error 'stale' read_held
  stop_server
  export_with rw,no_root_squash,fsid=7
  start_server {held}<&-
  read_held
  exec {held}<&-
}

test_handles_outlast_the_removal_of_another_clients_fsid() {
  echo "$export_dir 127.0.0.2(rw,fsid=1) 127.0.0.1(rw,no_root_squash,fsid=2)" >exports
  hold_a_file "$export_dir"
  export_with rw,no_root_squash,fsid=2
  rpcrdmactl exports --reload
  read_held
  stop_server
  start_server {held}<&-
  read_held
  exec {held}<&-
}

run_tests "$@"
