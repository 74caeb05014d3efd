#!/usr/bin/env bash
# How soon work resumes on loopback, and what 1,000 reconnects cost. See docs/performance.md.
# As root: [CLOSES=50] [OUTAGES='1 2 ...'] recovery_host.sh BUILD_DIRECTORY [NAME...]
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
  for ((close = 1; close <= ${CLOSES:-50}; close++)); do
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

# speed write|read DIRECTORY: of one transfer of 64 MiB, in MiB/s.
speed() {
  local began=${EPOCHREALTIME/./} operands=(if="$2/large" of=/dev/null iflag=direct)
  [[ $1 == read ]] || operands=(if=/dev/zero of="$2/large" oflag=direct conv=notrunc)
  dd "${operands[@]}" bs=1M count=64 status=none
  echo $((64000000 / (${EPOCHREALTIME/./} - began)))
}

# compare_speed write|read: in turns with a mount and server that never reconnect, so that the
# machine's other work cancels out.
compare_speed() {
  local pairs
  pairs=$(for _ in {1..21}; do echo "$(speed "$1" "$mount_dir") $(speed "$1" "$second_dir")"; done)
  printf '%s %s MiB/s (%.2f of the control)' "$1" "$(sort -n <<<"$pairs" | awk 'NR == 11 { print $1 }')" \
    "$(awk '{ print $1 / $2 }' <<<"$pairs" | sort -g | sed -n 11p)"
}

# footprint PID
footprint() {
  local descriptors=("/proc/$1/fd"/*)
  echo "$(awk '/^VmRSS/ { print $2 }' "/proc/$1/status") KiB and ${#descriptors[@]} descriptors"
}

# measure LABEL
measure() {
  echo "$1: $(compare_speed write), $(compare_speed read)"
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
  start_server
  mount_export proto=softrdma
  start_second_pair proto=softrdma
  fill_reply_cache
  measure before
  reconnect_and_write 1000
  measure after
  stop_second_pair
}

run_tests "$@"
