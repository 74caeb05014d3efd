#!/usr/bin/env bash
# A mount that is given up before it is made.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

test_a_mount_that_waits_for_its_server_ends_at_a_signal() {
  local pid status=0
  need_fuse
  mount.rpcrdma "127.0.0.1:$export_dir" "$mount_dir" -o "proto=softrdma,foreground,retry=5,logfile=$mount_log" &
  pid=$!
  await_record "$mount_log" connect_failed >/dev/null
  kill -TERM "$pid"
  wait_until 'the mount to give up' is_gone "$pid"
  wait "$pid" || status=$?
  expect_equal 'its exit status' "$status" 8
  ! grep -q fuse.rpcrdma /proc/self/mounts || fail 'it was left in the mount table'

  start_server
  mount_export proto=softrdma
}

run_tests "$@"
