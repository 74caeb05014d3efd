#!/usr/bin/env bash
# The cost of each registration method, and of an idle connection, on Soft-RoCE in the lab.
# Its command line is: [TRIAL_SECONDS=2] [CONNECTIONS=100] memreg_rxe.sh BUILD_DIRECTORY [calls] [idle]
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/../lab/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/../lab/nfs.sh"
# shellcheck source=tests/bench/memreg_footprint.sh
source "$(dirname "$0")/memreg_footprint.sh"

url=rdma://192.0.2.2

# start_bench GUEST ARGUMENT...
start_bench() {
  on "$1" start_daemon bench memreg_bench "${@:2}"
  wait_until 'the benchmark to be ready' grep -qs ready "$lab_dir/$1/logs/bench.out"
}

calls() {
  use_devices rxe rxe
  start_bench server serve "$url"
  on client memreg_bench calls "$url" "${TRIAL_SECONDS:-2}"
  on server stop_daemon bench >/dev/null
}

idle() {
  local count=${CONNECTIONS:-100} before
  use_devices rxe rxe
  on server make_export
  start_our_server "$url"
  before=$(on server footprint)
  start_bench client idle "$url" "$count"
  report_growth "$count" "$before" "$(on server footprint)"
  on client stop_daemon bench >/dev/null
  stop_our_server
}

run_scenarios calls idle
