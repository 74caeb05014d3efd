#!/usr/bin/env bash
# One daemon hands over to the next, and its clients notice nothing but a pause.
# RPCRDMA_TEST_RESTARTS=100 makes the long run of docs/availability.md.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/harness.sh"
# shellcheck source=tests/system/workload.sh
source "$(dirname "$0")/workload.sh"

workload_log=$work/logs/workload.json
restarts=${RPCRDMA_TEST_RESTARTS:-5}

begin_work() {
  mkdir "$export_dir/work"
  verified_workload run "$mount_dir/work" model >"$workload_log" 2>&1 &
  workload_pid=$!
  await_work
}

end_work() {
  kill -TERM "$workload_pid"
  wait "$workload_pid"
  verified_workload describe "$export_dir/work" >disk
  expect_model model disk
  expect_equal 'the calls that ran twice' "$(count_records "$workload_log" ran_twice)" 0
  expect_equal 'the calls in doubt' "$(count_records "$mount_log" in_doubt)" 0
}

restart_under_load() {
  local left
  for ((left = restarts; left > 0; left--)); do
    stop_server
    start_server
    await_work
  done
}

test_v3_work_goes_on_through_restarts() {
  start_server
  mount_export proto=softrdma,vers=3
  begin_work
  restart_under_load
  end_work
  mount_is '.replayed > 0'
}

has_changed() {
  ! cmp -s "$1" "$2"
}

# lose_a_reply VERSION: a file is removed, and the reply is lost. Then its name is used again, so that
# a second run would succeed, and remove another file.
lose_a_reply() {
  touch "$export_dir/name"
  start_server
  mount_export "proto=softrdma,vers=$1,actimeo=600,silence=1"
  stat "$mount_dir"/{.,name} >/dev/null
  cp state/replies replies.before
  cut_link sport
  unlink "$mount_dir/name" &
  remover=$!
  wait_until 'the call to run' test ! -e "$export_dir/name"
  [[ $1 != 3 ]] || wait_until 'its reply to be recorded' has_changed state/replies replies.before
  touch "$export_dir/name"
}

# resend_and_expect NAMES: those that are left.
resend_and_expect() {
  await_record "$mount_log" closed >/dev/null
  start_server
  mend_link
  wait "$remover"
  expect_equal 'what is left' "$(ls "$export_dir")" "$1"
}

test_a_v3_reply_outlives_a_killed_server() {
  lose_a_reply 3
  crash_server
  resend_and_expect name
  expect_json "$(await_record "$server_log" replies_restored)" '.replies == 1'
}

test_no_reply_outlives_the_machine() {
  lose_a_reply 3
  crash_server
  echo 00000000-0000-4000-8000-000000000000 >boot_id
  mount --bind boot_id /proc/sys/kernel/random/boot_id
  resend_and_expect ''
  expect_json "$(await_record "$server_log" handover_ignored)" '.level == "info"' '.file | endswith("/replies")'
}

test_a_full_state_disk_stops_no_call() {
  mkdir state
  mount -t tmpfs -o size=256k,mode=700 tmpfs state
  start_server
  mount_export proto=softrdma,vers=3
  cat /dev/zero >state/filler 2>/dev/null || true
  mkdir "$mount_dir"/{1..20}
  expect_json "$(await_record "$server_log" handover_failed)" '.msg | test("No space")'
  stop_server
  start_server
  rmdir "$mount_dir"/{1..20}
}

run_tests "$@"
