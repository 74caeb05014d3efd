#!/usr/bin/env bash
# How much verified work our mount and Linux's client each finish on a Soft-RoCE link that loses
# packets or flaps. They take turns on rpcrdmad, and Linux's client has one on its own server.
# See docs/performance.md.
# [LENGTH=20] [ROUNDS=2] loss_lab.sh BUILD_DIRECTORY [SCENARIO...]
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/../lab/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$lab_source/tests/lab/nfs.sh"
# shellcheck source=tests/lab/workload.sh
source "$lab_source/tests/lab/workload.sh"

length=${LENGTH:-20}

# lose PERCENT: of RoCE's packets, in each direction, for the length of a turn.
lose() {
  on_both lose_roce "$1"
  sleep "$length"
  on_both unblock_roce
}

# The link is down for half a second in every two.
flap() {
  local end=$((SECONDS + length))
  while ((SECONDS < end)); do
    cut_cable
    sleep 0.5
    mend_cable
    sleep 1.5
  done
}

mount_kernel() { mount_linux "$@"; }

# take_turn ours|linux|kernel FAULT...: adds the rounds that it finished to `rounds`.
take_turn() {
  local before
  "mount_$1" 192.0.2.2 vers=4.2,proto=rdma
  start_workload
  before=$(count_records "$workload_log" round)
  "${@:2}"
  rounds[$1]+=" $(($(count_records "$workload_log" round) - before))"
  finish_workload >/dev/null
  unmount
}

# move_data ours|linux|kernel FAULT...: direct I/O puts the same bytes on the wire for both clients, which
# the workload above does not. It adds the MiB that were written and read back to `moved`.
move_data() {
  local before log=$lab_dir/client/logs/mover.out
  "mount_$1" 192.0.2.2 vers=4.2,proto=rdma
  rm -f "$log"
  on client start_daemon mover bash -c "set -e; head -c 1M /dev/urandom >/run/sample; trap 'ended=1' TERM
    while [[ ! -v ended ]]; do
      dd if=/run/sample of=$mount_dir/data bs=256K oflag=direct conv=notrunc status=none
      dd if=$mount_dir/data bs=256K iflag=direct status=none | cmp - /run/sample
      echo moved
    done"
  wait_until 'the first round' grep -qs moved "$log"
  before=$(grep -c moved "$log")
  "${@:2}"
  moved[$1]+=" $(($(grep -c moved "$log") - before))"
  expect_equal "the mover's exit status" "$(on client stop_daemon mover)" 0
  unmount
}

# compare FAULT...
compare() {
  local -A rounds=() moved=()
  local turn
  use_devices rxe rxe
  on server make_export insecure
  start_our_server rdma://192.0.2.2
  for ((turn = 0; turn < ${ROUNDS:-2}; turn++)); do
    take_turn ours "$@"
    take_turn linux "$@"
    move_data ours "$@"
    move_data linux "$@"
  done
  stop_our_server
  serve_by_linux
  for ((turn = 0; turn < ${ROUNDS:-2}; turn++)); do
    take_turn kernel "$@"
    move_data kernel "$@"
  done
  on server stop_linux_server
  echo "$* for $length s, as our pair / Linux's client on our server / Linux's pair:"
  echo "  rounds${rounds[ours]} /${rounds[linux]} /${rounds[kernel]}"
  echo "  MiB${moved[ours]} /${moved[linux]} /${moved[kernel]}"
}

no_loss() { compare sleep "$length"; }
one_percent() { compare lose 1; }
five_percent() { compare lose 5; }
flapping() { compare flap; }

run_scenarios no_loss one_percent five_percent flapping
