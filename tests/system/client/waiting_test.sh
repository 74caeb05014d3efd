#!/usr/bin/env bash
# Nobody is stuck: what ends each wait for a server that is away. docs/reference/mount.md has the table.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

# The ways of the program `waiter`, by what the kernel lets a signal do.
calls=(stat direct_read direct_write sync_write fsync close aio_write read)
killable=("${calls[@]}" fault)
deaf=(msync munmap)
writing=(direct_write sync_write aio_write fsync close exit msync munmap)
declare -A waiters=()

# ready_waiters NAME...: a name is a way, with an optional suffix after a dot, and is also its file's.
# For `stat` the mount needs nordirplus, or the lookups of the others would fetch its file ahead.
ready_waiters() {
  local name
  for name in "$@"; do
    truncate --size=128K "$export_dir/$name" # A small file would be read with its OPEN.
    waiter "${name%.*}" "$mount_dir/$name" >"logs/$name" 2>&1 &
    waiters[$name]=$!
  done
  for name in "$@"; do
    wait_until "the waiter $name to be ready" is_stopped "${waiters[$name]}"
  done
}

# release_waiters NAME...: returns once the mount has a call for each, beside those that
# return its delegations.
release_waiters() {
  local name returns
  returns=$(mount_answers_with .waiting)
  for name in "$@"; do
    kill -CONT "${waiters[$name]}"
  done
  wait_until 'their calls to wait' mount_is ".waiting >= $returns + $#"
}

# strand NAME...: leaves each waiting for a server that has crashed.
strand() {
  start_server
  mount_export proto=softrdma,nordirplus
  ready_waiters "$@"
  crash_server
  release_waiters "$@"
}

# signal_waiters SIGNAL NAME...
signal_waiters() {
  local name
  for name in "${@:2}"; do
    kill "-$1" "${waiters[$name]}"
  done
}

# expect_ends STATUS OUTPUT NAME...: OUTPUT is a regular expression.
expect_ends() {
  local name status
  for name in "${@:3}"; do
    status=0
    wait_until "the waiter $name to end" is_gone "${waiters[$name]}"
    wait "${waiters[$name]}" || status=$?
    expect_match "the status and output of $name" "$status $(<"logs/$name")" "^$1 ($2)\$"
  done
}

expect_written() {
  local name
  for name in "$@"; do
    wait_until "the data of $name" is_written "$name"
  done
}

is_written() {
  [[ $(tr -cd w <"$export_dir/$1" | wc -c) == 4096 ]]
}

test_every_wait_ends_when_the_server_returns() {
  strand "${killable[@]}" "${deaf[@]}" exit stat.witness
  signal_waiters USR1 "${killable[@]}" "${deaf[@]}"
  # Once the witness has died, the mount has also looked at the others and left them alone.
  signal_waiters KILL stat.witness
  expect_ends 137 '' stat.witness
  start_server
  expect_ends 0 'done' "${killable[@]}" "${deaf[@]}" exit
  expect_written "${writing[@]}"
}

test_a_fatal_signal_ends_a_wait_and_loses_no_queued_data() {
  strand "${killable[@]}" "${killable[@]/%/.term}"
  signal_waiters KILL "${killable[@]}"
  signal_waiters TERM "${killable[@]/%/.term}"
  expect_ends 137 '' "${killable[@]}"
  expect_ends 143 '' "${killable[@]/%/.term}"
  start_server
  expect_written {fsync,close}{,.term}
}

test_a_handled_sigint_ends_no_wait_and_an_exit_gives_up() {
  strand "${killable[@]}" exit
  signal_waiters INT "${killable[@]}"
  # By the time that `exit` gives up, the mount has looked at the others many times.
  expect_ends 0 'done' exit
  start_server
  expect_ends 0 'done' "${killable[@]}"
  expect_written fsync close exit
}

test_a_directory_lock_passes_on_when_its_holder_is_killed() {
  start_server
  mount_export proto=softrdma
  ready_waiters mkdir.{holder,killed,patient}
  stat "$mount_dir" >/dev/null
  crash_server
  release_waiters mkdir.holder
  signal_waiters CONT mkdir.{killed,patient}
  wait_until 'a wait for the lock' waits_for_a_lock mkdir.killed
  signal_waiters KILL mkdir.{killed,holder}
  expect_ends 137 '' mkdir.holder
  wait_until 'the next in line to ask the server' mount_is '.waiting > 0'
  start_server
  expect_ends 137 '' mkdir.killed
  expect_ends 0 'done' mkdir.patient
  [[ -d $export_dir/mkdir.patient.directory ]] || fail 'the directory was not made'
}

waits_for_a_lock() {
  [[ $(<"/proc/${waiters[$1]}/stat") == *') D '* ]]
}

test_a_forced_unmount_ends_every_wait_and_keeps_unwritten_data() {
  local pid everyone=("${killable[@]}" "${deaf[@]}" exit)
  start_server
  mount_export proto=softrdma,nordirplus
  pid=$(mount_pid "$mount_dir")
  ready_waiters "${everyone[@]}" mkdir
  crash_server
  release_waiters "${everyone[@]}"
  signal_waiters CONT mkdir
  wait_until 'a wait for the lock that stat holds' waits_for_a_lock mkdir

  umount -f "$mount_dir" || true # It is busy until the waiters have closed their files.
  expect_ends 135 '' fault
  expect_ends 0 'done' exit
  expect_ends 0 'ECONNABORTED|ENOTCONN|EIO' "${calls[@]}" "${deaf[@]}" mkdir
  expect_json "$(await_record "$mount_log" draining)" '.files == 6' '.bytes == 6 * 4096'
  ! grep -q " $mount_dir " /proc/self/mounts || umount "$mount_dir"
  start_server
  wait_until 'the process of the mount to end' is_gone "$pid"
  expect_equal 'the losses' "$(count_records "$mount_log" '\(unwritten_data\|write_failed\)')" 0
  mount_export proto=softrdma
}

# fail_softly OPTION ERROR FAULT...
fail_softly() {
  local ways=(stat read direct_read direct_write aio_write fsync close)
  start_server
  mount_export "proto=softrdma,nordirplus,$1,timeo=10,retrans=1"
  ready_waiters "${ways[@]}"
  "${@:3}"
  signal_waiters CONT "${ways[@]}"
  expect_ends 0 "$2" "${ways[@]}"
  expect_equal 'the number of files whose data was lost' "$(count_records "$mount_log" write_failed)" 2
}

test_soft_fails_with_eio_when_the_server_is_gone() {
  fail_softly soft EIO crash_server
  start_server
  await_record "$mount_log" connected 2 >/dev/null
  echo again >"$mount_dir/fsync"
  expect_equal 'the file' "$(<"$export_dir/fsync")" again
}

# The writes that were given up are still on their way, and must not land on the new data.
test_softerr_fails_with_etimedout_when_the_server_is_frozen() {
  fail_softly softerr 'ETIMEDOUT' freeze_server
  expect_json "$(await_record "$mount_log" closed)" '.reason == "reply_timeout"' '.errno == -110'
  kill -CONT "$server_pid"
  await_record "$mount_log" connected 2 >/dev/null
  echo again | tee "$mount_dir"/{fsync,direct_write} >/dev/null
  unmount_export "$mount_dir"
  stop_server TERM
  expect_equal 'the files' "$(cat "$export_dir"/{fsync,direct_write})" $'again\nagain'
}

run_tests "$@"
