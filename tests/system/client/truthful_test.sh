#!/usr/bin/env bash
# The server gives no wrong answer on an awkward file system, and trouble shows where admins look.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/scenario.sh
source "$(dirname "$0")/../scenario.sh"

# export_ext4 MKFS_OPTION...
export_ext4() {
  need mkfs.ext4
  truncate --size=32M disk.img
  mkfs.ext4 -q "$@" disk.img &>/dev/null
  mount -o loop disk.img "$export_dir" || skip 'there are no loop devices'
}

test_whole_second_times_hide_no_change() {
  local text
  export_ext4 -I 128
  two_mounts defaults
  for text in {10..29}; do
    echo "$text" >"$mount_dir/file"
    expect_equal 'what the other mount reads' "$(<"$second_dir/file")" "$text"
  done
  unmount_export "$second_dir"
}

# Also on version 3.
test_a_write_past_the_largest_file_is_refused_at_once() {
  export_ext4 -b 4096
  start_server
  mount_export proto=softrdma
  scenario <<'END'
file = os.open(here, os.O_RDWR | os.O_CREAT)
expect('the error', error_of(os.pwrite, file, b'x', 1 << 50), 'EFBIG')
os.pwrite(file, b'x', 1 << 43)
os.close(file)
END
}

# Also on version 3.
test_a_listing_of_an_overlay_skips_nothing() {
  mkdir -p lower/merged upper overlay_work
  mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=overlay_work overlay "$export_dir"
  (cd "$export_dir/merged" && touch {1..1500})
  start_server
  mount_export proto=softrdma,rsize=8192
  scenario "$mount_dir/merged" <<<'[os.unlink(entry) for entry in os.scandir(sys.argv[1])]'
  expect_equal 'the names that were never listed' "$(ls "$export_dir/merged")" ''
}

export_state_is() {
  [[ $(rpcrdmactl exports --json | jq -r '.exports[0].state') == "$1" ]]
}

test_an_export_waits_for_the_file_system_that_it_had() {
  mkdir real
  mount -t tmpfs real real
  mount --bind real "$export_dir"
  echo kept >"$export_dir/file"
  start_server
  mount_export proto=softrdma
  stop_server
  umount "$export_dir"
  start_server
  export_state_is not_mounted || fail 'the directory underneath is served'
  mount --bind real "$export_dir"
  expect_equal 'the text' "$(<"$mount_dir/file")" kept
}

# Also on version 3.
test_a_mount_that_waits_for_its_export_is_degraded() {
  local waiter
  mount -t tmpfs real "$export_dir"
  start_server
  mount_export proto=softrdma
  stop_server
  mkdir aside
  mount --bind "$export_dir" aside
  umount "$export_dir"
  start_server
  mkdir "$mount_dir/made" &
  waiter=$!
  wait_until 'the mount to be degraded' mount_is '.state == "degraded" and .server_busy'
  mount --bind aside "$export_dir"
  wait "$waiter"
  wait_until 'the mount to be up' mount_is '.state == "up"'
}

test_another_file_system_is_served_only_after_a_reload() {
  mount -t tmpfs first "$export_dir"
  start_server
  stop_server
  umount "$export_dir"
  export_ext4
  start_server
  export_state_is not_mounted || fail 'the other file system is served'
  rpcrdmactl exports --reload
  export_state_is served
}

# Also on version 3.
test_a_mount_whose_export_is_gone_is_down() {
  local other
  start_server
  mount_export proto=softrdma
  for other in "$work/logs 127.0.0.1(rw)" "$export_dir 127.0.0.2(rw)"; do
    echo "$other" >exports
    rpcrdmactl exports --reload
    expect_error 'stale|denied' mkdir "$mount_dir/made"
    wait_until 'the mount to be down' mount_is_down
    expect_match 'the metrics' "$(rpcrdmactl metrics "$mount_dir")" 'rpcrdma_mount_up\{[^}]*\} 0'
    export_with rw,no_root_squash
    rpcrdmactl exports --reload
    wait_until 'the mount to be up' mount_is '.state == "up"'
  done
  await_record "$mount_log" export_restored 2
}

mount_is_down() {
  [[ $(mount_status | jq -r .state) == down ]] && ! ask_status "$mount_dir" >/dev/null
}

test_a_full_export_is_named_in_the_log_and_the_metrics() {
  mount -t tmpfs -o size=1M small "$export_dir"
  start_server
  mount_export proto=softrdma
  ! dd if=/dev/zero of="$mount_dir/file" bs=1M count=3 conv=fsync 2>/dev/null || fail 'it all fitted'
  expect_json "$(await_record "$server_log" export_full)" ".export == \"$export_dir\""
  wait_until 'the metrics to count it' \
    metrics_match "export_errors_total\{[^}]*${export_dir}[^}]*no_space[^}]*\} [1-9]"
}

test_no_acl_and_nordirplus_are_honoured() {
  local calls
  touch "$export_dir"/{1..5}
  export_with rw,no_root_squash,no_acl,nordirplus
  start_server
  mount_export proto=softrdma,vers=3
  expect_error 'not supported' setfacl -m u:1000:r "$mount_dir/1"
  calls=$(calls_for ls "$mount_dir")
  expect_json "$calls" '.READDIR > 0'
  expect_equal 'the listing' "$(ls -m "$mount_dir")" '1, 2, 3, 4, 5'
}

test_version_3_enters_a_nohide_export_from_above() {
  mkdir "$export_dir"/{shown,hidden}
  mount -t tmpfs shown "$export_dir/shown"
  mount -t tmpfs hidden "$export_dir/hidden"
  echo text | tee "$export_dir"/{shown,hidden}/file >/dev/null
  printf '%s\n' "$export_dir/shown 127.0.0.1(nohide)" "$export_dir/hidden 127.0.0.1(ro)" >>exports
  start_server
  mount_export proto=softrdma,vers=3
  expect_equal 'the text' "$(<"$mount_dir/shown/file")" text
  expect_error 'denied' cat "$mount_dir/hidden/file"
}

run_tests "$@"
