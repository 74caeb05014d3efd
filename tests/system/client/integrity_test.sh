#!/usr/bin/env bash
# What a mount must never lose or give away, where the kernel has a part in it.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

mount_full_disk() {
  mount -t tmpfs -o size=64k tmpfs "$export_dir"
  head -c 64k /dev/zero >"$export_dir/ballast"
  start_server
  mount_export proto=softrdma
}

# Also on version 3.
test_a_late_error_outlives_a_child_that_closes_the_file() {
  local file
  mount_full_disk
  exec {file}>"$mount_dir/file"
  env echo lost 1>&"$file" 2>/dev/null || true
  expect_match 'what dd said' "$(dd count=0 conv=fsync 2>&1 1>&"$file" || true)" \
    'fsync failed.*No space'
  exec {file}>&-
}

test_an_unseen_error_reaches_the_next_opener() {
  mount_full_disk
  echo lost >"$mount_dir/file" || true
  expect_error 'no space' sync "$mount_dir/file"
  sync "$mount_dir/file"
}

# Also on version 3.
test_an_append_follows_what_another_client_closed() {
  local file
  start_server
  mount_export proto=softrdma,noac
  exec {file}>>"$mount_dir/log"
  echo ours >&"$file"
  echo theirs >>"$export_dir/log"
  echo again >&"$file"
  exec {file}>&-
  expect_equal 'the log' "$(<"$export_dir/log")" $'ours\ntheirs\nagain'
}

# The kernel cuts this write into several requests, and sends them all at once.
# Also on version 3.
test_a_direct_append_follows_what_another_client_closed() {
  start_server
  mount_export proto=softrdma
  head -c 4k /dev/urandom | tee expected >"$mount_dir/file"
  stat "$mount_dir/file" >/dev/null
  head -c 4k /dev/urandom | tee -a expected >>"$export_dir/file"
  head -c 4M /dev/urandom | tee -a expected >large
  dd if=large of="$mount_dir/file" bs=4M oflag=append,direct conv=notrunc status=none
  cmp expected "$export_dir/file"
  cmp expected "$mount_dir/file"
}

test_a_device_is_shut_unless_its_permissions_are_checked() {
  mknod -m 600 "$export_dir/zero" c 1 5
  mkfifo -m 600 "$export_dir/fifo"
  start_server
  mount_export proto=softrdma
  expect_error 'permission denied' as_user 1234 head -c 1 "$mount_dir/zero"
  unmount_export "$mount_dir"

  mount_export proto=softrdma,dev
  expect_equal 'what root read' "$(head -c 4 "$mount_dir/zero" | wc -c)" 4
  expect_error 'permission denied' as_user 1234 head -c 1 "$mount_dir/zero"
  expect_error 'permission denied' as_user 1234 dd if="$mount_dir/fifo" iflag=nonblock count=0
}

# Also on version 3.
test_its_owner_cannot_empty_a_read_only_file() {
  echo kept >"$export_dir/file"
  chown 1234 "$export_dir/file"
  chmod 444 "$export_dir/file"
  start_server
  mount_export proto=softrdma
  # shellcheck disable=SC2016  # These are Perl's variables.
  expect_error 'permission denied' as_user 1234 perl -e 'truncate $ARGV[0], 0 or die "$!\n"' \
    "$mount_dir/file"
  # shellcheck disable=SC2016
  expect_error 'permission denied' as_user 1234 perl -MFcntl \
    -e 'sysopen F, $ARGV[0], O_RDONLY | O_TRUNC or die "$!\n"' "$mount_dir/file"
  expect_equal 'the file' "$(<"$export_dir/file")" kept
}

test_a_detached_mount_ignores_sighup() {
  start_server
  mount_export proto=softrdma
  kill -HUP "$(mount_pid "$mount_dir")"
  mount_is '.state == "up"'
  echo served >"$mount_dir/file"
  expect_equal 'the file' "$(<"$export_dir/file")" served
}

# Leaves a mount's process, whose id goes into `drainer`, with a block for a server that is away.
unmount_with_data_queued() {
  local writer
  start_server
  mount_export proto=softrdma
  drainer=$(mount_pid "$mount_dir")
  mount_is '.unwritten_bytes == 0'
  touch "$export_dir/file"
  waiter close "$mount_dir/file" &
  writer=$!
  wait_until 'the writer to be ready' is_stopped "$writer"
  crash_server
  kill -CONT "$writer"
  wait_until 'the data to be queued' mount_is '.unwritten_bytes == 4096'
  kill -KILL "$writer"
  wait "$writer" 2>/dev/null || true
  umount --no-canonicalize "$mount_dir"
  expect_json "$(await_record "$mount_log" draining)" '.bytes == 4096' '.files == 1'
}

# Also on version 3.
test_queued_data_outlives_an_unmount() {
  unmount_with_data_queued
  start_server
  wait_until 'the process of the mount to end' is_gone "$drainer"
  expect_equal 'the size' "$(stat -c %s "$export_dir/file")" 4096
}

test_sigterm_ends_the_wait_after_an_unmount() {
  unmount_with_data_queued
  kill -TERM "$drainer"
  wait_until 'the process of the mount to end' is_gone "$drainer"
  expect_json "$(await_record "$mount_log" unwritten_data)" '.bytes == 4096'
}

run_tests "$@"
