#!/usr/bin/env bash
# The process behind a mount: what it outlives, how it ends, and what follows its death.
# shellcheck source=tests/system/fstab.sh
source "$(dirname "$0")/../fstab.sh"

mount_by_type() {
  mount -t rpcrdma -o "tcp,logfile=$mount_log" "$share" "$mount_dir"
}

set_up() {
  install_helpers
  start_server
  echo hello >"$export_dir/file"
}

expect_usable() {
  expect_equal 'the file' "$(<"${1:-$mount_dir}/file")" hello
}

has_ended() {
  is_gone "$1" || [[ $(<"/proc/$1/stat") == *') Z '* ]]
}

test_outlives_its_shell_and_its_program_file() {
  local shell pid
  set_up
  mkdir old
  cp -r bin/mount.rpcrdma lib/*.so* old/
  LD_LIBRARY_PATH=$work/old setsid sh -c \
    "old/mount.rpcrdma $share $mount_dir -o tcp; touch mounted; sleep infinity" &
  shell=$!
  wait_until 'the mount' test -e mounted
  pid=$(mount_pid)
  kill -HUP "$pid"
  kill -KILL -- "-$shell"
  rm -r old
  expect_match 'its program' "$(readlink "/proc/$pid/exe")" deleted
  rpcrdmactl reconnect "$mount_dir" >/dev/null
  expect_usable
  expect_equal 'its working directory' "$(readlink "/proc/$pid/cwd")" /
}

test_is_shielded_from_the_oom_killer_where_it_may_be() {
  local allowed
  set_up
  allowed=$(choom -n -1000 -- cat /proc/self/oom_score_adj 2>/dev/null || cat /proc/self/oom_score_adj)
  mount_by_type
  expect_equal 'its adjustment' "$(<"/proc/$(mount_pid)/oom_score_adj")" "$allowed"
}

test_mounts_again_over_a_dead_mount() {
  local held
  set_up
  mount_by_type
  exec {held}<"$mount_dir/file"
  kill_mount
  mount_by_type
  expect_mounts 1
  expect_usable

  # A failed attempt must not bare the directory, where writes would go to the local disk.
  kill_mount
  expect_exit 32 refused mount -t rpcrdma -o tcp,port=2050,retry=0 "$share" "$mount_dir/"
  expect_mounts 1
  exec {held}<&-
  umount "$mount_dir"
  expect_mounts 0
  [[ ! -s /run/mount/utab ]] || fail "records are left: $(</run/mount/utab)"
}

# Leaves umount, whose id goes into `unmounting`, waiting for the process `pid`, which holds a block
# for a server that is away.
start_umount_with_data_queued() {
  local writer
  mount_by_type
  pid=$(mount_pid)
  keeper=$(keeper_pid)
  waiter close "$mount_dir/file" &
  writer=$!
  wait_until 'the writer to be ready' is_stopped "$writer"
  crash_server
  kill -CONT "$writer"
  wait_until 'the data to be queued' mount_is '.unwritten_bytes == 4096'
  kill -KILL "$writer"
  wait "$writer" 2>/dev/null || true

  umount --no-canonicalize "$mount_dir" 2>logs/umount &
  unmounting=$!
  wait_until 'umount to explain its wait' grep -q "4096 bytes wait.*process $pid" logs/umount
  expect_mounts 0
}

# expect_umount_failure REGEX: for the one line that follows its notice of the wait.
expect_umount_failure() {
  local status=0
  wait "$unmounting" || status=$?
  expect_equal "umount's exit status" "$status" 32
  expect_match 'what umount said' "$(sed '0,/bytes wait/d' logs/umount)" \
    "^mount.rpcrdma: $mount_dir is unmounted, but $1\$"
}

test_umount_waits_for_queued_data() {
  set_up
  start_umount_with_data_queued
  expect_json "$(ask_status --json || true)" \
    ".mounts[0] | .state == \"draining\" and .pid == $pid and .unwritten_bytes == 4096"
  start_server
  wait "$unmounting"
  has_ended "$pid" || fail 'umount returned before the process had ended'
  expect_equal 'the size' "$(stat -c %s "$export_dir/file")" 4096
}

test_umount_fails_if_the_process_gives_up_data() {
  set_up
  start_umount_with_data_queued
  kill -TERM "$pid"
  expect_umount_failure "4096 bytes could not be written and are lost; see the log of process $pid"
  expect_equal 'what the process left behind' "$(ls /run/rpcrdma-mounts)" ''
}

test_umount_fails_if_the_last_writes_fail() {
  mount -t tmpfs -o size=64k tmpfs "$export_dir"
  set_up
  truncate --size=0 "$export_dir/file"
  fallocate --length=64k "$export_dir/filler"
  start_umount_with_data_queued
  start_server
  expect_umount_failure "4096 bytes could not be written and are lost; see the log of process $pid"
}

test_umount_fails_if_both_processes_die() {
  set_up
  start_umount_with_data_queued
  kill_together "$pid" "$keeper"
  expect_umount_failure "process $pid died first; any queued data is lost"
}

test_umount_waits_for_a_successor() {
  set_up
  start_umount_with_data_queued
  kill -KILL "$pid"
  await_record "$mount_log" took_over >/dev/null
  start_server
  wait "$unmounting"
  expect_equal 'the size' "$(stat -c %s "$export_dir/file")" 4096
}

test_umount_waits_only_for_the_last_copy() {
  local pid
  set_up
  mount_by_type
  pid=$(mount_pid)
  mkdir "$second_dir"
  mount --bind "$mount_dir" "$second_dir"
  expect_exit 32 busy sh -c "cd $mount_dir && umount $mount_dir"
  timeout 30 umount "$mount_dir"
  expect_usable "$second_dir"
  umount --no-canonicalize "$second_dir"
  has_ended "$pid" || fail 'umount returned before the process had ended'
}

test_plain_umount_runs_the_helper() {
  local pid unmounting
  set_up
  mount_by_type
  pid=$(mount_pid)
  stat "$mount_dir" >/dev/null
  kill -STOP "$pid"
  umount "$mount_dir" 2>logs/umount &
  unmounting=$!
  wait_until 'umount to explain its wait' grep -q "waiting for process $pid" logs/umount
  kill -CONT "$pid"
  wait "$unmounting"
}

test_an_old_process_leaves_its_successor_mounted() {
  local old held
  set_up
  mount_by_type
  old=$(mount_pid)
  exec {held}<"$mount_dir/file"
  umount --lazy "$mount_dir"
  mount_by_type
  kill -TERM "$old"
  wait_until 'the old process to end' is_gone "$old"
  expect_usable
  exec {held}<&-
}

run_tests "$@"
