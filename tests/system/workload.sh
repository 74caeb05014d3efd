# shellcheck shell=bash
# Watches and judges verified_workload, on the host and in the lab. It runs on the host.
# shellcheck disable=SC2154  # The test sets workload_log, the program's output, and mount_log.

# await_work: returns once every thread has done a whole round that began after this call.
await_work() {
  wait_until 'the workload to go on' work_has_reached $(($(count_records "$workload_log" round) + 2))
}

work_has_reached() {
  ! grep -s '^verified_workload:' "$workload_log" >&2 || fail 'the workload found a fault'
  log_has "$workload_log" round "$1"
}

# expect_model MODEL DISK: two descriptions.
expect_model() {
  grep -q ' ' "$1" || fail 'the workload left no file, so comparing proves nothing'
  diff "$1" "$2" >&2 || fail "the server's disk differs from the workload's model"
  echo "$(count_records "$workload_log" round) rounds," \
    "$(count_records "$workload_log" ran_twice) errors of calls that ran twice"
}

expect_each_call_ran_once() {
  expect_equal 'the number of calls that ran twice' "$(count_records "$workload_log" ran_twice)" 0
  expect_equal 'the number of calls in doubt' "$(count_records "$mount_log" in_doubt)" 0
}

expect_doubts_were_logged() {
  local unlogged
  unlogged=$(comm -23 <(calls_in "$workload_log" ran_twice) <(calls_in "$mount_log" in_doubt))
  expect_equal 'the list of calls that failed with no in_doubt record' "$unlogged" ''
}

# calls_in FILE EVENT
calls_in() {
  log_records "$@" | jq -r '"\(.operation) \(.name)"' | sort
}

# last_record FILE EVENT
last_record() {
  log_records "$@" | tail -n 1
}
