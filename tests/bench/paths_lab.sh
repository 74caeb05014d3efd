#!/usr/bin/env bash
# The pause when one of two cables is cut, or RoCE is blocked, on Soft-RoCE. See docs/performance.md.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/../lab/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$lab_source/tests/lab/nfs.sh"
# shellcheck source=tests/lab/paths.sh
source "$lab_source/tests/lab/paths.sh"
# shellcheck source=tests/bench/recovery_common.sh
source "$lab_source/tests/bench/recovery_common.sh"
# shellcheck source=tests/bench/paths_common.sh
source "$lab_source/tests/bench/paths_common.sh"

probe_logs=$lab_dir/client/logs

signal_probe() { on client signal_daemon "$1" "$2"; }
reset_paths() { on client rpcrdmactl reconnect "$mount_dir" >/dev/null; }

stop_probe() { expect_equal "the probe's exit status" "$(on client stop_daemon "$1")" 0; }

start_probe() {
  on client start_daemon "$1" recovery_probe "$mount_dir/$1"
  wait_until 'the first write' log_has "$probe_logs/$1.out" longest
}

# with_mount OPTIONS COMMAND...
with_mount() {
  prepare_two_paths
  start_our_server rdma://0.0.0.0 tcp://0.0.0.0
  mount_ours 192.0.2.2 "proto=rdma,$1"
  "${@:2}"
  unmount
  stop_our_server
}

cut_paths() {
  with_mount "vers=$1,$both_paths" time_losses "two paths, v$1" path_restored 2 \
    'cut_path 0' 'mend_path 0' 'cut_path 1' 'mend_path 1'
}

two_paths_on_v3() { cut_paths 3; }
two_paths_on_v4() { cut_paths 4.2; }

fallback_on_v4() {
  with_mount vers=4.2,fallback=tcp time_losses 'fallback, v4.2' fallback_ended 4 \
    'on server block_roce' 'on server unblock_roce'
}

run_scenarios two_paths_on_v3 two_paths_on_v4 fallback_on_v4
