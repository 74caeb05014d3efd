#!/usr/bin/env bash
# Each way of registering memory, on real verbs, under heavy load and the usual lock limit of 8 MiB.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"

without_ipc_lock=(setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock)
limited=(prlimit --memlock=$((8 << 20)) "${without_ipc_lock[@]}")
starved=(prlimit --memlock=$((1 << 20)) "${without_ipc_lock[@]}")

# For 64 readers and 64 writers. Any 64 calls together want more than the limit allows.
mixed_lengths=1048577x12,1048576x12,262147x24,65537x32,12289x32,4097x32,1021x32,1x16
# Both sides of the most that a READ or WRITE carries inline (near 3930), of pages, and of rsize.
# For the whole range, set RPCRDMA_TEST_LENGTHS=0-8200.
edge_lengths=${RPCRDMA_TEST_LENGTHS:-0-4,3900-3970,4093-4099,8191-8193,1048575-1048577}

# start_server_under WRAPPER...
start_server_under() {
  on server make_export insecure
  on server start_daemon rpcrdmad "$@" rpcrdmad --exports /etc/exports --log-format json \
    --log-file "/lab/run${server_log#"$lab_dir"}" --listen={rdma,tcp}://192.0.2.2
  wait_until 'rpcrdmad to be ready' our_server_is_ready 1
}

# mount_under METHOD WRAPPER...
mount_under() {
  on client "${@:2}" mount.rpcrdma "192.0.2.2:$export_dir" "$mount_dir" \
    -o "proto=rdma,retry=0,memreg=$1,logfile=/lab/run${mount_log#"$lab_dir"}"
}

# carry NAME THREADS LENGTHS: what is written is checked in the server's directory, and what is read was
# put there behind the client's back.
carry() {
  on server direct_io "$2" "$3" "make:$export_dir/$1-down"
  on client direct_io "$2" "$3" "write:$mount_dir/$1-up" "read:$mount_dir/$1-down"
  on server direct_io "$2" "$3" "check:$export_dir/$1-up"
}

# status_of GUEST: of the one program of ours that runs there.
status_of() {
  on "$1" ask_status --json | jq -c '.daemon // .mounts[0]'
}

# is_idle GUEST: leaves what it saw in $status.
is_idle() {
  status=$(status_of "$1")
  [[ -n $status ]] && jq -e '(.waiting // 0) == 0 and .memory.in_use_bytes == 0 and
    all(.connections[]; .in_flight == 0 and all(.waits[]; .waiting == 0))' <<<"$status" >/dev/null
}

# expect_unbroken LOG: one connection carried it all, and no call failed.
expect_unbroken() {
  expect_json "$(jq -sc 'map(select(.transport == "rdma") | .event)' "$1")" \
    'map(select(IN("connected", "closed", "call_failed"))) == ["connected"]'
}

# expect_survived GUEST: our program there ran under the limit, and has given everything back.
# Whether it had to wait for memory depends on timing, so that is only shown; cards_test.sh forces it.
expect_survived() {
  local status pid
  wait_until "the $1 to be idle" is_idle "$1"
  echo "$1: $(jq -c '[.connections[].waits[] | {(.name): .total}] | add' <<<"$status")"
  expect_json "$status" '.memory.registered_bytes <= 8 * 1048576'

  pid=$(jq .pid <<<"$status")
  # CAP_IPC_LOCK is bit 14.
  expect_match 'its limit and capabilities' "$(on "$1" cat "/proc/$pid"/{limits,status})" \
    'Max locked memory +8388608 +8388608 .*CapPrm:.[0-9a-f]{12}[0-38-9ab][0-9a-f]{3}'
}

# expect_refusal REGEX COMMAND...
expect_refusal() {
  local said
  if said=$("${@:2}" 2>&1); then fail "\`${*:2}\` succeeded"; fi
  expect_match "what \`${*:2}\` said" "$said" "$1"
  expect_equal 'its count of lines' "$(wc -l <<<"$said")" 1
}

the_limit_binds() {
  use_devices rxe rxe
  on client pin_memory 9
  on client "${limited[@]}" pin_memory 7
  expect_refusal 'Cannot allocate memory' on client "${limited[@]}" pin_memory 9
}

# ours_to_ours METHOD
ours_to_ours() {
  use_devices rxe rxe
  start_server_under "${limited[@]}"
  mount_under "$1" "${limited[@]}"
  expect_connection "$mount_log" rdma ".memreg == \"$1\""
  carry mixed 64 "$mixed_lengths"
  carry edges 32 "$edge_lengths"
  expect_unbroken "$mount_log"
  expect_survived client
  expect_survived server
  unmount
  stop_our_server
}

windows_to_ours() { ours_to_ours windows; }
pool_to_ours() { ours_to_ours pool; }
register_to_ours() { ours_to_ours register; }

each_method_to_linux() {
  local method
  use_devices rxe rxe
  on server make_export
  on server start_linux_server
  for method in windows pool register; do
    rm -f "$mount_log"
    mount_under "$method" "${limited[@]}"
    expect_connection "$mount_log" rdma ".memreg == \"$method\""
    carry "$method" 64 "$mixed_lengths"
    expect_unbroken "$mount_log"
    expect_survived client
    unmount
  done
  on server stop_linux_server
}

linux_to_ours() {
  use_devices rxe rxe
  start_server_under "${limited[@]}"
  mount_linux 192.0.2.2 proto=rdma,mountproto=tcp,mountport=2049
  carry mixed 64 "$mixed_lengths"
  expect_unbroken "$server_log"
  expect_survived server
  unmount
  stop_our_server
}

writes_go_inline_if_the_servers_card_refuses_reads() {
  local sample=/usr/include/linux/nl80211.h
  use_devices rxe rxe
  start_server_under env LD_PRELOAD=/lab/build/bin/refuse_reads.so
  mount_under auto env
  carry direct 4 1048577,65537x3,4097x4,3584,3585,1
  on client cp "$sample" "$mount_dir/buffered"
  on server cmp "$sample" "$export_dir/buffered"
  expect_json "$(await_record "$mount_log" inline_writes)" '.size == 3584'
  expect_match "the server's log" "$(<"$server_log")" 'rxe0 refuses to post an RDMA Read'
  expect_json "$(status_of client)" '.connections[0].reconnects == 0'
  unmount
  stop_our_server
}

too_low_a_limit_is_explained() {
  local explanation='locked-memory limit is 1 MiB and RDMA needs 2560 KiB; .*ulimit -l.*LimitMEMLOCK='
  use_devices rxe rxe
  start_server_under "${starved[@]}"
  expect_refusal "$explanation" mount_under auto "${starved[@]}"
  expect_refusal "rejected.*; .*the server's log" mount_under auto "${limited[@]}"
  wait_until 'the server to say why' grep -qE "$explanation" "$server_log"
  stop_our_server
}

windows_on_siw_is_refused() {
  use_devices siw none
  expect_refusal 'siw0 has no type 2 memory windows; use memreg=auto' mount_under windows env
}

run_scenarios \
  the_limit_binds \
  windows_to_ours \
  pool_to_ours \
  register_to_ours \
  linux_to_ours \
  each_method_to_linux \
  writes_go_inline_if_the_servers_card_refuses_reads \
  too_low_a_limit_is_explained \
  windows_on_siw_is_refused
