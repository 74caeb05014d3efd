#!/usr/bin/env bash
# Faults come and go under verified work, and nothing is lost, done twice or left behind.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/host_workload.sh
source "$(dirname "$0")/../host_workload.sh"

# await_close COMMAND...: runs it, and waits until the mount has lost its connection.
await_close() {
  local closes
  closes=$(count_records "$mount_log" closed)
  "$@"
  wait_until 'the connection to close' log_has "$mount_log" closed $((closes + 1))
}

# Puts the export on a disk of its own, which a test may freeze or cut off.
use_own_disk() {
  need mkfs.ext4 fsfreeze perl
  truncate --size=1G disk.img
  mkfs.ext4 -q -E lazy_itable_init=1,lazy_journal_init=1 disk.img
  mount -o loop,noinit_itable disk.img "$export_dir" || skip 'there are no loop devices'
}

# Ends the server as a power cut would: what it has not flushed is lost.
cut_power() {
  crash_server
  # EXT4_IOC_SHUTDOWN, with EXT4_GOING_FLAGS_NOLOGFLUSH.
  perl -e 'open(my $disk, "<", shift) or die; ioctl($disk, 0x8004587d, my $how = pack("L", 2)) or die' \
    "$export_dir"
  umount "$export_dir"
  mount -o loop,noinit_itable disk.img "$export_dir"
}

# Also on version 3.
test_work_survives_a_cut_link() {
  local directions
  start_server
  mount_export proto=softrdma,silence=1
  start_workload
  for directions in 'dport sport' sport dport; do
    # shellcheck disable=SC2086  # One or two words.
    await_close cut_link $directions
    mend_link
    await_work
    expect_json "$(last_record "$mount_log" closed)" '.errno == -110' '.reason == "timeout"'
    expect_json "$(last_record "$mount_log" connected)" '.replayed > 0'
  done
  finish_workload
  expect_doubts_were_logged
  expect_equal 'the number of calls in doubt' "$(count_records "$mount_log" in_doubt)" 0
}

reconnect_meets_the_cache() {
  rpcrdmactl reconnect "$mount_dir" >/dev/null
  await_work
  [[ $(ask_status --json | jq '.daemon.duplicates >= 10') == true ]]
}

# The server lives on, so its reply cache must leave no call in doubt.
# Also on version 3.
test_work_survives_lost_replies() {
  start_server
  mount_export proto=softrdma
  start_workload
  wait_until 'ten calls to arrive twice' reconnect_meets_the_cache
  finish_workload
  expect_doubts_were_logged
  expect_equal 'the number of calls in doubt' "$(count_records "$mount_log" in_doubt)" 0
}

# Also on version 3.
test_work_survives_crashes_and_power_cuts() {
  local fault
  use_own_disk
  start_server
  mount_export proto=softrdma
  start_workload
  for fault in {crash_server,cut_power}{,,,,,}; do
    "$fault"
    start_server
    await_work
  done
  finish_workload
  expect_doubts_were_logged
  mount_is '.replayed > 0'
}

# The copies that the stopped server has yet to read must not land on what was written after them.
# Also on version 3.
test_work_survives_a_stopped_server() {
  start_server
  mount_export proto=softrdma,timeo=10
  start_workload
  for _ in 1 2 3; do
    await_close freeze_server
    expect_json "$(last_record "$mount_log" closed)" '.errno == -110' '.reason == "reply_timeout"'
    kill -CONT "$server_pid"
    await_work
  done
  finish_workload
  expect_doubts_were_logged
  expect_equal 'the number of calls in doubt' "$(count_records "$mount_log" in_doubt)" 0
}

# mount_both OPTIONS: softrdma on the usual mount point, and tcp on the second.
mount_both() {
  mkdir "$second_dir"
  mount_export "proto=softrdma,$1"
  mount_export "proto=tcp,$1" 127.0.0.1 "$second_dir"
}

# expect_last_closes FILE CONDITION...: the two newest, which are one of each transport.
expect_last_closes() {
  local condition closes
  closes=$(log_records "$1" closed | tail -n 2 | jq -s .)
  expect_json "$closes" 'map(.transport) | sort == ["softrdma", "tcp"]'
  for condition in "${@:2}"; do
    expect_json "$closes" "all($condition)"
  done
}

test_both_ends_notice_a_silent_path() {
  local directory writers=()
  launch_server --exports exports --listen={softrdma,tcp}://127.0.0.1 --silence-timeout 2
  mount_both silence=2
  cut_link
  await_record "$mount_log" closed 2 >/dev/null
  await_record "$server_log" closed 2 >/dev/null
  expect_last_closes "$mount_log" '.reason == "timeout"' '.errno == -110' '.in_flight == 0'
  expect_last_closes "$server_log" '.reason == "timeout"' '.errno == -110'
  expect_json "$(ask_status --json || true)" '.daemon.connections == []' '.daemon.memory.in_use_bytes == 0'
  mend_link
  await_record "$mount_log" connected 4 >/dev/null

  cut_link
  for directory in "$mount_dir" "$second_dir"; do
    echo busy >"$directory/from-${directory##*/}" &
    writers+=($!)
  done
  await_record "$mount_log" closed 4 >/dev/null
  expect_last_closes "$mount_log" '.reason == "timeout"' '.errno == -110' '.in_flight > 0'
  mend_link
  wait "${writers[@]}"
  expect_equal 'the files' "$(cat "$export_dir"/from-*)" $'busy\nbusy'
  unmount_export "$second_dir"
}

test_a_stalled_disk_causes_no_reconnect() {
  local path writer writers=()
  use_own_disk
  head -c 32M /dev/urandom >sample
  start_server
  mount_both hard
  for path in "$mount_dir"/{a,b} "$second_dir"/{c,d}; do
    (kill -STOP "$BASHPID" && exec cat sample) >"$path" &
    writers+=($!)
    wait_until 'a writer to open its file' is_stopped $!
  done
  # shellcheck disable=SC2317  # The harness calls it.
  clean_up() { fsfreeze --unfreeze "$export_dir" 2>/dev/null || true; }
  fsfreeze --freeze "$export_dir"
  kill -CONT "${writers[@]}"
  wait_until '64 WRITEs of 1 MiB to wait' mount_is '.waiting >= 64'
  wait_until 'as many on tcp' mount_is '.waiting >= 64' "$second_dir"
  sleep 30 # The length of the fault.
  fsfreeze --unfreeze "$export_dir"
  for writer in "${writers[@]}"; do
    wait "$writer"
  done
  for path in "$export_dir"/{a,b,c,d}; do
    cmp sample "$path"
  done
  expect_equal 'the closes' "$(log_records "$mount_log" closed && log_records "$server_log" closed)" ''
  unmount_export "$second_dir"
}

test_never_reopened() {
  local waiter
  start_server
  mount_export proto=softrdma,idle=1,silence=1
  start_second_pair proto=softrdma,idle=1

  # Both close when idle, harmlessly, and reopen on use.
  expect_json "$(await_record "$mount_log" closed)" '.reason == "idle"' '.level == "info"' '.errno == 0'
  expect_json "$(await_record logs/second.json closed)" '.reason == "idle"'
  mount_is '.state == "up" and .connections[0].state == "idle"'
  echo first | tee "$mount_dir/file" >"$second_dir/file"
  expect_equal 'the files' "$(cat "$export_dir/file" second.export/file)" $'first\nfirst'

  # One of them cannot reopen. The admin sees that, and that another attempt is coming.
  wait_until 'another idle close' mount_is '.connections[0].state == "idle"'
  cut_link
  mkdir "$mount_dir/abandoned" &
  waiter=$!
  wait_until 'the outage to show' mount_is '.state == "down" and .waiting > 0 and
    (.connections[0] | .state == "connecting" and has("outage_ms") and has("next_attempt_ms"))'
  cp -r /usr/include/linux/netfilter "$second_dir/"
  expect_same_tree /usr/include/linux/netfilter second.export/netfilter
  mount_is '.state == "up"' "$second_dir"
  kill -KILL "$waiter"
  wait_until 'the waiter to die' is_gone "$waiter"

  echo second >"$mount_dir/file" &
  waiter=$!
  wait_until 'another call to wait' mount_is '.waiting > 0'
  rpcrdmactl reconnect "$mount_dir"
  mend_link
  wait "$waiter"
  expect_equal 'the file' "$(<"$export_dir/file")" second
  expect_json "$(log_records logs/second.json closed | jq -s .)" 'all(.reason == "idle")'
  stop_second_pair
}

# holdings MOUNT_PID: the descriptors, connections and registered memory of both programs.
holdings() {
  local pid descriptors
  for pid in "$server_pid" "$1"; do
    # From its first use on, a mount keeps one caller's /proc/TID/syscall open.
    descriptors=$(find "/proc/$pid/fd" -type l -printf '%l\n' | awk '!/^.proc.*syscall/ || kept++' | wc -l)
    echo -n "$descriptors "
  done
  ask_status --json | jq -c '[.daemon, .mounts[0] | (.memory | del(.in_place)), (.connections | length)]'
}

# Slabs, and the server's open files before them, are let go a few seconds after their last use.
both_are_at_rest() {
  ask_status --json | jq -e 'all(.daemon, .mounts[0]; .memory.registered_bytes < 1048576)' >/dev/null
}

holdings_are() {
  holdings "$1" >logs/holdings
  [[ $(<logs/holdings) == "$2" ]]
}

test_a_thousand_reconnects_leave_nothing_behind() {
  local pid before
  start_server
  mount_export proto=softrdma
  pid=$(mount_pid "$mount_dir")
  reconnect_and_write 1
  wait_until 'both programs to be at rest' both_are_at_rest
  before=$(holdings "$pid")
  echo "$before"
  reconnect_and_write 1000
  mount_is '.connections[0].reconnects > 1000'
  wait_until "the programs to hold $before again" holdings_are "$pid" "$before"
}

run_tests "$@"
