#!/usr/bin/env bash
# How long a restart under load pauses work, on loopback. See docs/performance.md.
# As root: [VERSION=3] [RESTARTS=20] restart_pause.sh BUILD_DIRECTORY [NAME...]
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../system/harness.sh"
# shellcheck source=tests/bench/recovery_common.sh
source "$(dirname "$0")/recovery_common.sh"

probe_log=$work/logs/probe.json
version=${VERSION:-4.2}
disk=''

# The export and the state directory go on the disk of TMPDIR.
use_disk() {
  disk=$(mktemp -d)
  mkdir -m 700 state "$disk"/{export,state}
  mount --bind "$disk/export" "$export_dir"
  mount --bind "$disk/state" state
}

clean_up() { [[ -z $disk ]] || rm -rf "$disk"; }

# The cache keeps 4,096 replies of a connection, and 65,536 in all.
fill_reply_cache() {
  for _ in {1..17}; do
    dd if=/dev/zero of="$mount_dir/filler" bs=512 count=4096 oflag=direct status=none
    rpcrdmactl reconnect "$mount_dir" >/dev/null
  done
}

# time_restarts TRANSPORT SIGNAL [PREPARATION]: each figure is the longest gap between two of the
# probe's writes, from before the signal until the next server has answered.
time_restarts() {
  local restart probe load
  start_server
  mount_export "proto=$1,vers=$version"
  ${3:+"$3"}
  mkdir "$export_dir/work"
  verified_workload run "$mount_dir/work" model >logs/workload.json &
  load=$!
  recovery_probe "$mount_dir/probe" >"$probe_log" &
  probe=$!
  wait_until 'the first write' log_has "$probe_log" longest
  for ((restart = 1; restart <= ${RESTARTS:-20}; restart++)); do
    sleep 0.3
    kill -USR1 "$probe"
    wait_until 'a write' log_has "$probe_log" longest $((2 * restart))
    kill "-$2" "$server_pid"
    wait "$server_pid" 2>/dev/null || [[ $2 == KILL ]]
    start_server
    kill -USR1 "$probe"
    wait_until 'a write to the next server' log_has "$probe_log" longest $((2 * restart + 1))
  done
  kill -TERM "$probe" "$load"
  wait "$probe"
  wait "$load"
  log_records "$probe_log" longest | jq .ms >gaps
  awk 'NR % 2 == 0' gaps | summarize "vers=$version $*, between restarts" ms
  awk 'NR > 1 && NR % 2' gaps | summarize "vers=$version $*, at a restart" ms
  echo "$(count_records "$mount_log" in_doubt) calls in doubt"
}

test_softrdma() { time_restarts softrdma TERM; }
test_tcp() { time_restarts tcp TERM; }
test_killed() { time_restarts softrdma KILL; }
test_on_disk() { use_disk && time_restarts softrdma TERM; }
test_full_cache() { version=3 && time_restarts softrdma TERM fill_reply_cache; }

run_tests "$@"
