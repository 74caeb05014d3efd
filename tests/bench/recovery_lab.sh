#!/usr/bin/env bash
# How soon work resumes on Soft-RoCE once a cut cable is back: our pair of programs, and then the
# kernel's pair in the same guests. See docs/performance.md.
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

# ours [LABEL]
ours() {
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
  mount_ours 192.0.2.2 proto=rdma
  time_cuts "${1:-ours}"
  stop_our_server
}

linux() {
  use_devices rxe rxe
  on server make_export insecure
  on server start_linux_server
  mount_linux 192.0.2.2 proto=rdma
  time_cuts Linux
  on server stop_linux_server
}

# Once the server's neighbour entry has lapsed, nothing is sent until the kernel next asks for it.
ours_with_quick_arp() {
  local outages=(45 60)
  on client sysctl -q net.ipv4.neigh.eth0.retrans_time_ms=250
  ours 'ours, with ARP every 250 ms'
}

run_scenarios ours linux ours_with_quick_arp
