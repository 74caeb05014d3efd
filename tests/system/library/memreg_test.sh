#!/usr/bin/env bash
# Each way of registering memory carries every awkward length through a real mount.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

# carry NAME THREADS LENGTHS: what is written is checked in the server's directory, and what is read was
# put there behind the client's back.
carry() {
  direct_io "$2" "$3" "make:$export_dir/$1-down"
  direct_io "$2" "$3" "write:$mount_dir/$1-up" "read:$mount_dir/$1-down"
  direct_io "$2" "$3" "check:$export_dir/$1-up"
  rm -r "$export_dir/$1"-{down,up}
}

# every_length METHOD
every_length() {
  start_server
  mount_export "proto=softrdma,memreg=$1"
  carry small 8 0-8200
  # No cache merged them: each length went to the server in a call of its own, both ways.
  expect_json "$(mount_status "$mount_dir")" '.calls >= 2 * 8200'
  carry largest 4 1048571-1048581,2097151-2097153
  expect_json "$(mount_status "$mount_dir")" ".connections[0] | .memreg == \"$1\" and .reconnects == 0"
  unmount_export "$mount_dir"

  mount_export "proto=softrdma,memreg=$1,rsize=32768,wsize=32768"
  carry lowered 4 32759-32777,65531-65541
  expect_json "$(mount_status "$mount_dir")" '.connections[0].reconnects == 0'
}

test_every_length_with_windows() { every_length windows; }
test_every_length_with_pool() { every_length pool; }
test_every_length_with_register() { every_length register; }

# The other tests are only as good as this one.
test_the_checker_sees_damage() {
  direct_io 1 4097x3 make:files
  direct_io 1 4097x3 check:files
  expect_error 'does not end at 8194' direct_io 1 4097x2 check:files
  expect_error 'at 12291: only 0 moved' direct_io 1 4097x4 check:files
  dd if=files/0 of=files/0 bs=4 count=1 seek=2048 conv=notrunc status=none
  expect_error 'bytes at 4097 are wrong' direct_io 1 4097x3 check:files
}

run_tests "$@"
