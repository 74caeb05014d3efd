#!/usr/bin/env bash
# rpcrdmactl bench against rpcrdmad. It asserts no speed.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

shapes='[.results[] | [.op, .size, .depth]]'

server_calls() {
  ask_status --json | jq .daemon.calls
}

server_has_run() {
  (($(server_calls) > $1))
}

test_measures_and_verifies() {
  local json
  expect_error 'nothing listens' rpcrdmactl bench tcp://127.0.0.1
  start_server
  json=$(rpcrdmactl bench softrdma://127.0.0.1 -t 0.05 --json)
  expect_json "$json" '.data == "probe" and .transport == "softrdma"' \
    "$shapes == [[\"null\",0,1], [\"null\",0,64], [\"write\",4096,32], [\"read\",4096,32],
      [\"write\",1048576,8], [\"read\",1048576,8]]" \
    'all(.results[]; .calls >= .depth and .seconds >= 0.05 and (.calls / .seconds - .calls_per_second | fabs) < 1)' \
    'all(.results[2:][]; .verified and (.calls * .size / .seconds - .bytes_per_second | fabs) < 2)' \
    'all(.results[].latency_us; [.min, .p50, .p90, .p99, .p999, .max] | . == sort and .[0] > 0)' \
    "[.results[].calls] | add <= $(server_calls)"
  expect_json "$(rpcrdmactl bench "tcp://127.0.0.1$export_dir" -s 65537 -d 3 -t 0.01 --json)" \
    "$shapes == [[\"write\",65537,3], [\"read\",65537,3]]"
  expect_match 'the text' "$(rpcrdmactl bench softrdma://127.0.0.1 --op read -s 1M -t 0.01 --memreg pool)" \
    'memreg pool: data verified.*calls/s +MiB/s +p50.*read +1 MiB +8( +[0-9.]+){6}$'
  expect_equal 'what is in the export' "$(ls -A "$export_dir")" ''
}

test_an_unlisted_host_may_time_only_null_calls() {
  echo "$export_dir ::1(rw)" >exports
  start_server
  expect_json "$(rpcrdmactl bench tcp://127.0.0.1 -t 0.01 --json)" \
    '[.results[] | has("skipped")] == [false, false, true, true, true, true]'
  expect_error 'cannot read: .*hosts that it exports to' rpcrdmactl bench tcp://127.0.0.1 --op read
  expect_error 'refuses 127.0.0.1' rpcrdmactl bench "tcp://127.0.0.1$export_dir"
}

test_ends_when_interrupted_or_unanswered() {
  local bench
  start_server
  rpcrdmactl bench softrdma://127.0.0.1 --op write -t 600 --json >interrupted &
  bench=$!
  wait_until 'some calls' server_has_run 20
  kill -INT "$bench"
  ! wait "$bench" || fail 'an interrupted run passed'
  expect_json "$(<interrupted)" '.errno == -4 and .results == []'

  local calls
  calls=$(server_calls)
  rpcrdmactl bench softrdma://127.0.0.1 --op read -t 600 --timeout 2 --json >unanswered &
  bench=$!
  wait_until 'more calls' server_has_run $((calls + 100))
  crash_server
  ! wait "$bench" || fail 'a run without a server passed'
  expect_json "$(<unanswered)" '.errno == -110' '.problem | test("no reply")'
}

run_tests "$@"
