#!/usr/bin/env bash
# What rpcrdmactl says of a card, on the stand-in device.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/standin/standin.sh
source "$(dirname "$0")/../../standin/standin.sh"

# The client is 192.0.2.1, and the server 192.0.2.2.
make_fabric() {
  standin_start "$(dirname "$(command -v rpcrdmactl)")" "$work/fabric"
  ip address add 192.0.2.1/32 dev lo
  ip route add 192.0.2.2/32 dev lo src 192.0.2.1
}

serve_on_a_card() {
  echo "$export_dir 192.0.2.1(rw,no_root_squash)" >"$work/exports"
  standin_exec mlx5 192.0.2.2 rpcrdmad --exports "$work/exports" --state-dir "$work/state" \
    --listen rdma://192.0.2.2 --log-format json --log-file "$server_log" &
  server_pid=$!
  await_record "$server_log" ready >/dev/null
}

# card_report PROFILE ARGUMENT...
card_report() {
  standin_run "$1" 192.0.2.1 rpcrdmactl doctor --card "${@:2}" --timeout 60 --json || true
}

test_a_sound_card_passes_every_check() {
  make_fabric
  expect_json "$(card_report mlx5)" .ok '.cards | length == 1' \
    '.cards[0] | .device == "mlx5_0" and .vendor == "NVIDIA" and .firmware == "22.39.1002" and
      .gigabits_per_second == 100 and .mtu == 1024 and .numa_node == 0 and .loopback' \
    '.cards[0].checks | length == 19 and all(.status == "ok")' \
    '.cards[0].checks | INDEX(.check) | .serve_steps.figures.create_qp_p50_us > 0 and
      .read_rate.figures.bytes_per_second > 0 and (.read_rate.detail | endswith("(loopback)"))'
  expect_json "$(card_report mlx5 mlx5_7)" '.cause == "no_device"'
}

test_plain_doctor_names_the_card_and_idles() {
  make_fabric
  serve_on_a_card
  # The stand-in has no files in /sys and /dev, where doctor looks first.
  expect_json "$(unshare --mount bash -ec '
    mount -t tmpfs tmpfs /sys/class; mount -t tmpfs tmpfs /dev; mknod /dev/null c 1 3
    mkdir -p /sys/class/infiniband/mlx5_0 /dev/infiniband; touch /dev/infiniband/uverbs0 /dev/infiniband/rdma_cm
    standin_exec mlx5 192.0.2.1 rpcrdmactl doctor rdma://192.0.2.2 --timeout 60 --json' || true)" .ok \
    '.checks | INDEX(.check) | .idle.status == "ok" and
      (.card.detail | test("NVIDIA.*firmware 22.39.1002.*100 Gb/s.*NUMA node 0"))'
}

test_a_server_that_refuses_the_probe_is_reported() {
  make_fabric
  serve_on_a_card
  standin refuse-zero-length-writes 192.0.2.2
  expect_json "$(card_report irdma rdma://192.0.2.2)" .ok \
    '[.cards[] | [.loopback, (.checks[] | select(.status != "ok") | .cause // .check)]] ==
      [[true, "windows", "invalidate"], [false, "windows", "invalidate", "probe_refused"]]'
}

test_status_and_the_log_show_the_link_and_the_gid() {
  local at_server='.link == "RoCE v2" and .gid == "::ffff:192.0.2.2"'
  need_fuse
  make_fabric
  serve_on_a_card
  standin_run mlx5 192.0.2.1 mount.rpcrdma "192.0.2.2:$export_dir" "$mount_dir" \
    -o "proto=rdma,logfile=$mount_log"
  expect_json "$(ask_status --json)" ".daemon.connections[-1] | $at_server" \
    '.mounts[0].connections[0] | .link == "RoCE v2" and .gid == "::ffff:192.0.2.1"'
  expect_match 'the text' "$(ask_status)" 'LINK +GID.*RoCE v2 +::ffff:192.0.2.1'
  expect_json "$(log_records "$server_log" connected | tail -1)" "$at_server"
}

run_tests "$@"
