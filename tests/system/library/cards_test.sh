#!/usr/bin/env bash
# The programs on the stand-in device, with each family's quirks. With RPCRDMA_CARDS_LONG=1, each
# family also runs the concurrency checker and idles for a minute.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/host_workload.sh
source "$(dirname "$0")/../host_workload.sh"
# shellcheck source=tests/standin/standin.sh
source "$(dirname "$0")/../../standin/standin.sh"

client=192.0.2.1
server=192.0.2.2
server_flags=()
mount_prefix=()

# The harness starts the programs by these names.
rpcrdmad() { standin_exec "$server_card" "$server" rpcrdmad "$@"; }
mount.rpcrdma() {
  "${mount_prefix[@]}" bash -c 'standin_exec "$@"' - "$client_card" "$client" mount.rpcrdma "$@"
}

start_server() {
  launch_server --exports "$work/exports" --listen rdma://0.0.0.0 "${server_flags[@]}"
}

# use_cards CLIENT_PROFILE [SERVER_PROFILE]
use_cards() {
  client_card=$1 server_card=${2:-$1}
  standin_start "$work/bin" "$work/fabric"
  standin add-host "$client"
  standin add-host "$server"
  echo "$export_dir *(rw,no_root_squash)" >"$work/exports"
  start_server
}

mount_card() {
  mount_export "proto=rdma${1:+,$1}" "${server%% *}" "${2:-$mount_dir}"
}

has_counted() {
  (($(standin_counter "$1" "$2") >= $3))
}

# await_more TARGET COUNTER COUNT
await_more() {
  wait_until "$3 more $2" has_counted "$1" "$2" $(($(standin_counter "$1" "$2") + $3))
}

expect_count() {
  expect_equal "the number of $2 records in ${1##*/}" "$(count_records "$1" "$2")" "$3"
}

# await_next FILE EVENT COMMAND...: runs it, and prints the first such record that follows.
await_next() {
  local before
  before=$(count_records "$1" "$2")
  "${@:3}"
  await_record "$1" "$2" $((before + 1))
}

run_the_checker_and_idle() {
  mkdir "$second_dir"
  mount_card '' "$second_dir"
  concurrency_checker --passes 1 --operations 25 "$mount_dir" "$second_dir" --server "$export_dir" \
    --allow leases |
    tail -n 1
  sleep 60
  expect_count "$mount_log" closed 0
  expect_count "$server_log" closed 0
  unmount_export "$second_dir"
}

# try_family PROFILE MEMREG LINK
try_family() {
  local cut_reason=timeout options=''
  # On iWARP nothing is probed, so it is `timeo` that notices a cut.
  [[ $3 != iWARP ]] || cut_reason=reply_timeout options=timeo=100
  use_cards "$1"
  mount_card "$options"
  expect_json "$(await_record "$mount_log" connected)" ".memreg == \"$2\"" ".link == \"$3\""
  [[ -z ${RPCRDMA_CARDS_LONG-} ]] || run_the_checker_and_idle
  # An idle connection is probed, except on iWARP, where the initiator writes only until it hears.
  [[ $3 == iWARP ]] || await_more "$client" zero_length_writes 2
  start_workload
  [[ -n ${RPCRDMA_CARDS_LONG-} ]] || expect_count "$mount_log" closed 0

  expect_json "$(await_next "$mount_log" closed standin cut "$client")" ".reason == \"$cut_reason\""
  standin restore "$client"
  await_work
  stop_server TERM
  start_server
  finish_workload
  expect_count "$mount_log" memreg_fallback 0
  expect_equal 'the device errors' "$(grep -h '"device_error"' "$mount_log" "$server_log" || true)" ''
}

test_mlx5() { try_family mlx5 windows 'RoCE v2'; }
test_mlx4() { try_family mlx4 windows InfiniBand; }
test_irdma() { try_family irdma pool 'RoCE v2'; }
test_bnxt_re() { try_family bnxt_re pool 'RoCE v2'; }
test_cxgb4() { try_family cxgb4 pool iWARP; }
test_hfi1() { try_family hfi1 pool InfiniBand; }
test_hns() { try_family hns pool 'RoCE v2'; }

copy_through_the_mount() {
  head -c 3M /dev/urandom >sample
  cp sample "$mount_dir/up"
  cp sample "$export_dir/down"
  cmp sample "$export_dir/up"
  cmp sample "$mount_dir/down"
}

test_a_successor_sends_queued_data_from_the_same_memory() {
  local writer
  use_cards mlx5
  mount_card
  head -c 16M /dev/urandom >sample
  # shellcheck disable=SC2016
  sh -c 'exec >"$1" && kill -STOP $$ && exec dd if=sample bs=1M status=none' - "$mount_dir/up" &
  writer=$!
  wait_until 'the file to be open' is_stopped "$writer"
  standin cut "$server"
  kill -CONT "$writer"
  wait_until 'the data to be queued' mount_is '.unwritten_bytes >= 16777216'
  kill -KILL "$(mount_pid)"
  await_record "$mount_log" took_over >/dev/null
  standin restore "$server"
  wait "$writer"
  cmp sample "$export_dir/up"
  mount_is '.memory.in_place > 0'
}

test_broadcom_is_never_asked_to_invalidate() {
  use_cards mlx5 bnxt_re
  mount_card
  copy_through_the_mount
  expect_equal 'the failed WRs' "$(standin_counter "$server" failed_wrs)" 0
  expect_count "$mount_log" closed 0
}

test_a_verb_that_fails_is_turned_off_with_one_record() {
  server_flags=(--remote-invalidation on)
  use_cards mlx5 bnxt_re
  # The server's self test finds it, beside a first client that gives it no key to invalidate.
  mkdir "$second_dir"
  mount_card memreg=pool "$second_dir"
  expect_json "$(await_record "$server_log" verb_disabled)" '.verb == "send_with_invalidate"'
  mount_card nconnect=4
  copy_through_the_mount
  expect_count "$server_log" verb_disabled 1
  expect_count "$mount_log" closed 0
  unmount_export "$second_dir"
}

test_chelsio_keeps_a_connection_that_has_had_no_reply() {
  use_cards cxgb4
  mount_card vers=3
  # With no call to send, the new connection hears nothing.
  await_more_after "$client" zero_length_writes 2 rpcrdmactl reconnect "$mount_dir"
  copy_through_the_mount
  expect_count "$mount_log" closed 1
}

# await_more_after TARGET COUNTER COUNT COMMAND...
await_more_after() {
  local before
  before=$(standin_counter "$1" "$2")
  ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 "${@:4}" >/dev/null
  wait_until "$3 more $2" has_counted "$1" "$2" $((before + $3))
}

test_a_server_that_refuses_the_probe_gets_null_calls() {
  use_cards mlx5
  standin refuse-zero-length-writes "$server"
  mount_card vers=3
  await_record "$mount_log" probe_refused >/dev/null
  await_record "$mount_log" connected 2 >/dev/null
  await_more "$client" sends 3
  expect_count "$mount_log" closed 1
  expect_json "$(await_next "$mount_log" closed standin cut "$client")" '.reason == "timeout"'
  standin restore "$client"
  copy_through_the_mount
  expect_count "$mount_log" probe_refused 1
}

test_no_slow_verb_runs_on_a_loop() {
  local host slow
  use_cards mlx5
  mount_card vers=3
  copy_through_the_mount
  await_more_after "$server" 'slow\..*destroy_qp' 1 rpcrdmactl reconnect "$mount_dir"
  copy_through_the_mount
  for host in "$client" "$server"; do
    has_counted "$host" 'slow\.rdma-.*' 10 || fail "no slow verb was counted on $host"
    # A completion channel is the kernel's alone. The one id is that of the self test's listener.
    slow=$(standin counters "$host" | grep '^slow\.' | grep -vE '^slow\.rdma-|create_comp_channel|destroy_id 1$' || true)
    expect_equal "the slow verbs on the loop of $host" "$slow" ''
  done
}

test_attempts_to_a_slow_server_back_off_and_are_no_device_error() {
  use_cards mlx5
  mount_card
  standin stop "$server_pid"
  await_more_after "$server" connect_requests 1 rpcrdmactl reconnect "$mount_dir"
  touch "$mount_dir/file" &
  await_more "$server" connect_requests 3
  kill -CONT "$server_pid"
  wait $!
  await_record "$server_log" connected 2 >/dev/null
  expect_equal "the server's warnings" "$(jq -c 'select(.level == "warn")' "$server_log")" ''
}

test_an_unanswered_iwarp_attempt_holds_up_no_shared_thread() {
  use_cards cxgb4
  mount_card
  standin stop "$server_pid"
  await_more_after "$server" connect_requests 1 rpcrdmactl reconnect "$mount_dir"
  touch "$mount_dir/file" &
  wait_until 'an attempt to be given up' has_counted "$client" 'slow\..*\.wait_for_connect' 1
  kill -CONT "$server_pid"
  wait $!
  expect_equal 'the waits on other threads' "$(standin counters "$client" | grep wait_for_connect | grep -v rdma-connect || true)" ''
}

test_a_lost_end_of_the_handshake_delays_no_call() {
  use_cards mlx5
  mount_card
  standin lose-rtu "$client"
  await_more_after "$server" qps_created 1 rpcrdmactl reconnect "$mount_dir"
  copy_through_the_mount
  expect_count "$mount_log" closed 1
}

test_a_port_that_goes_down_is_left_at_once() {
  client='192.0.2.1 198.51.100.1' server='192.0.2.2 198.51.100.2'
  use_cards mlx5
  mount_card remoteports=192.0.2.2~198.51.100.2,silence=600
  await_record "$mount_log" connected 2 >/dev/null
  start_workload
  expect_json "$(await_next "$mount_log" closed standin port-down 198.51.100.1)" '.errno == -100'
  finish_workload
}

test_queues_fit_the_usual_lock_limit() {
  ulimit -l 8192
  mount_prefix=(setpriv --bounding-set -ipc_lock)
  use_cards mlx5
  mount_card nconnect=16
  await_record "$mount_log" connected 16 >/dev/null
  start_workload
  finish_workload
  expect_count "$mount_log" closed 0
  expect_count "$mount_log" call_failed 0
}

descriptors_of() {
  local all=("/proc/$1/fd/"*)
  echo "${#all[@]}"
}

has_at_most_descriptors() {
  (($(descriptors_of "$1") <= $2))
}

test_a_device_that_is_reset_leaks_nothing() {
  local round usual
  use_cards mlx5
  mount_card silence=2,nconnect=4
  for round in 1 2 3; do
    await_next "$mount_log" closed standin remove "$server" >/dev/null
    standin plug "$server"
    copy_through_the_mount
    rm "$mount_dir"/{up,down}
    ((round > 1)) || usual=$(descriptors_of "$server_pid")
  done
  # The library keeps the context of a removed device, which on the stand-in has three descriptors.
  wait_until "the server's descriptors to be closed" has_at_most_descriptors "$server_pid" $((usual + 2 * 3))
}

run_tests "$@"
