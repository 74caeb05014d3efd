#!/usr/bin/env bash
# How soon work resumes on Soft-RoCE once a cut cable is back: our pair of programs, and then the
# kernel's pair in the same guests. See docs/recovery.md.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/../lab/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$lab_source/tests/lab/nfs.sh"
# shellcheck source=tests/bench/recovery_common.sh
source "$lab_source/tests/bench/recovery_common.sh"

probe_log=$lab_dir/client/logs/probe.out

# time_cuts LABEL
time_cuts() {
  on client start_daemon probe recovery_probe "$mount_dir/probe"
  wait_until 'the first write' log_has "$probe_log" longest
  time_outages "$1" cut_cable mend_cable
  expect_equal "the probe's exit status" "$(on client stop_daemon probe)" 0
  unmount
}

ours() {
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
  mount_ours 192.0.2.2 proto=rdma
  time_cuts ours
  stop_our_server
}

linux() {
  use_devices rxe rxe
  on server make_export
  on server start_linux_server
  mount_linux 192.0.2.2 proto=rdma
  time_cuts Linux
  on server stop_linux_server
}

run_scenarios ours linux
