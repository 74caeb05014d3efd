#!/usr/bin/env bash
# The pause when one of two paths is cut, or a mount falls back, on loopback. See docs/performance.md.
# As root: paths_host.sh BUILD_DIRECTORY [NAME...]
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../system/harness.sh"
# shellcheck source=tests/system/paths.sh
source "$(dirname "$0")/../system/paths.sh"
# shellcheck source=tests/bench/recovery_common.sh
source "$(dirname "$0")/recovery_common.sh"
# shellcheck source=tests/bench/paths_common.sh
source "$(dirname "$0")/paths_common.sh"

probe_logs=$work/logs
declare -A probe_pids

signal_probe() { kill -s "$2" "${probe_pids[$1]}"; }
reset_paths() { rpcrdmactl reconnect "$mount_dir" >/dev/null; }

start_probe() {
  recovery_probe "$mount_dir/$1" >"$probe_logs/$1.out" &
  probe_pids[$1]=$!
  wait_until 'the first write' log_has "$probe_logs/$1.out" longest
}

stop_probe() {
  signal_probe "$1" TERM
  wait "${probe_pids[$1]}"
}

cut_paths() {
  start_server_on_two_paths 127.0.0.0/8
  mount_on_two_paths "vers=$1"
  time_losses "two paths, v$1" path_restored 3 'cut_path 0' mend_link 'cut_path 1' mend_link
}

fall_back() {
  start_server
  mount_export "proto=softrdma,vers=$1,fallback=tcp"
  time_losses "fallback, v$1" fallback_ended 6 block_softrdma mend_link
}

test_two_paths_on_v3() { cut_paths 3; }
test_two_paths_on_v4() { cut_paths 4.2; }
test_fallback_on_v3() { fall_back 3; }
test_fallback_on_v4() { fall_back 4.2; }

run_tests "$@"
