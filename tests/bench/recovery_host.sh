#!/usr/bin/env bash
# How soon work resumes on loopback, and what 1,000 reconnects cost. See docs/recovery.md.
# As root: recovery_host.sh BUILD_FOLDER [NAME...]
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../system/harness.sh"
# shellcheck source=tests/bench/recovery_common.sh
source "$(dirname "$0")/recovery_common.sh"

probe_log=$work/logs/probe.json

# with_probe TRANSPORT COMMAND...
with_probe() {
  start_server
  mount_export "proto=$1"
  recovery_probe "$mount_dir/probe" >"$probe_log" &
  probe_pid=$!
  wait_until 'the first write' log_has "$probe_log" longest
  "${@:2}"
  kill -TERM "$probe_pid"
  wait "$probe_pid"
}

# time_closes LABEL: the server's end of the socket is closed under it.
time_closes() {
  local close
  for close in {1..50}; do
    kill -USR1 "$probe_pid"
    ss --kill --tcp state established 'sport = 2049 or sport = 20049' >/dev/null
    wait_until 'a new connection' log_has "$mount_log" connected $((close + 1))
    kill -USR1 "$probe_pid"
    wait_until 'a write on it' log_has "$probe_log" longest $((2 * close + 1))
  done
  log_records "$probe_log" longest | jq .ms | awk 'NR > 1 && NR % 2' | summarize "$1, plain close" ms
}

test_close_on_softrdma() { with_probe softrdma time_closes softrdma; }
test_close_on_tcp() { with_probe tcp time_closes tcp; }
test_cut_on_softrdma() { with_probe softrdma time_outages softrdma cut_link mend_link; }
test_cut_on_tcp() { with_probe tcp time_outages tcp cut_link mend_link; }

# throughput DD_OPERAND...: the median of nine transfers of 256 MiB, in MiB/s.
throughput() {
  local began
  for _ in {1..9}; do
    began=${EPOCHREALTIME/./}
    dd "$@" bs=1M count=256 status=none
    echo $((256000000 / (${EPOCHREALTIME/./} - began)))
  done | sort -n | sed -n 5p
}

# footprint PID
footprint() {
  local descriptors=("/proc/$1/fd"/*)
  echo "$(awk '/^VmRSS/ { print $2 }' "/proc/$1/status") KiB and ${#descriptors[@]} descriptors"
}

# measure LABEL
measure() {
  echo "$1: write $(throughput if=/dev/zero of="$mount_dir/large" oflag=direct conv=notrunc) MiB/s," \
    "read $(throughput if="$mount_dir/large" of=/dev/null iflag=direct) MiB/s"
  sleep 12 # Pools shrink to what the last two periods of 5 s needed.
  echo "$1: rpcrdmad $(footprint "$server_pid"), mount.rpcrdma $(footprint "$(mount_pid)")"
}

# The cache grows with every WRITE until it is full, which would pass for a leak.
fill_reply_cache() {
  for _ in {1..20}; do
    rpcrdmactl reconnect "$mount_dir" >/dev/null
    dd if=/dev/zero of="$mount_dir/small" bs=512 count=4096 oflag=direct conv=notrunc status=none
  done
}

test_a_thousand_reconnects() {
  local round
  start_server
  mount_export proto=softrdma
  fill_reply_cache
  measure 'at first'
  for round in 1 2 3; do
    reconnect_and_write 1000
    measure "after ${round},000"
  done
}

run_tests "$@"
