#!/usr/bin/env bash
# rpcrdmactl doctor names each fault of a real RDMA set-up, and passes a sound one.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"

url=rdma://192.0.2.2$export_dir
all_verified='.checks[-4:] | all(.status == "ok" and (.detail | test("verified")))'

show_checks() {
  jq -r "$2"' | "  \(.status) \(.check): \([.cause, .detail, .remedy] | map(values) | join("; "))"' <<<"$1"
}

# expect_healthy URL CONDITION...
expect_healthy() {
  local json
  json=$(on client rpcrdmactl doctor "$1" --timeout 60 --json) || fail "doctor found a fault: $json"
  show_checks "$json" '.checks[]'
  expect_json "$json" .ok "${@:2}"
}

# expect_cause CHECK_REGEX CAUSE COMMAND...
expect_cause() {
  local json status=0
  json=$(on client "${@:3}" --json) || status=$?
  expect_json "$json" ".cause == \"$2\"" ".checks[-1] | (.check | test(\"^$1$\")) and .remedy != null"
  expect_equal 'the exit status' "$status" 1
  show_checks "$json" '.checks[-1]'
}

# hiding DIRECTORY COMMAND...: runs on a guest, where only the command sees the directory as empty.
hiding() {
  # shellcheck disable=SC2016  # The inner shell expands them.
  unshare --mount sh -c 'mount -t tmpfs tmpfs "$0" && exec "$@"' "$@"
}

serve_ours() {
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
}

our_server_passes_until_it_is_frozen_or_refuses() {
  serve_ours
  expect_healthy "$url" '.checks | length == 18 and all(.status == "ok")' "$all_verified" \
    '.checks[] | select(.check == "gid") | .detail == "192.0.2.1 on rxe0/1, RoCE v2"'
  expect_cause connect nothing_listening rpcrdmactl doctor rdma://192.0.2.2:20050

  on server signal_daemon rpcrdmad STOP
  expect_cause connect frozen_server rpcrdmactl doctor "$url" --timeout 4
  on server signal_daemon rpcrdmad CONT
  cut_cable
  expect_cause connect silent_path rpcrdmactl doctor "$url" --timeout 1
  mend_cable

  on server sed -i 's/ 192.0.2.1([^)]*)//' /etc/exports
  on server rpcrdmactl exports --reload
  expect_cause export client_refused rpcrdmactl doctor "$url"
  stop_our_server
}

the_card_passes_alone_and_against_our_server() {
  local json
  serve_ours
  json=$(on client rpcrdmactl doctor --card "$url" --timeout 30 --json) || fail "doctor found a fault: $json"
  show_checks "$json" '.cards[].checks[]'
  expect_json "$json" '[.cards[].loopback] == [true, false]' \
    '.cards | all(.device == "rxe0" and .vendor == "Soft-RoCE")' \
    '.cards[0].checks | map(select(.status != "ok") | .check) == ["windows", "invalidate"]' \
    '.cards[0].checks[0].detail | test("RoCE v2, GID .*192.0.2.1")'
  stop_our_server
}

faults_of_the_client_are_named() {
  use_devices none rxe
  expect_cause device no_device rpcrdmactl doctor "$url"
  on client use_device rxe
  expect_cause nodes no_device_node hiding /dev/infiniband rpcrdmactl doctor "$url"
  expect_cause provider no_provider hiding /etc/libibverbs.d rpcrdmactl doctor "$url"
  expect_cause memlock lock_limit prlimit --memlock=65536 \
    setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock rpcrdmactl doctor "$url"

  on client sh -ec 'modprobe dummy numdummies=0; ip link add plain0 up type dummy
    ip address add 192.0.2.101/32 dev plain0; ip route add 192.0.2.2/32 dev plain0'
  expect_cause route route_without_rdma rpcrdmactl doctor "$url"
  # The port that the route uses is judged, though another is active.
  on client sh -ec 'rdma link add rxe1 type rxe netdev plain0; ip link set plain0 carrier off'
  expect_cause port port_down rpcrdmactl doctor "$url"
  on client sh -ec 'rdma link delete rxe1; ip link delete plain0'

  on client sh -ec 'sysctl -qw net.ipv6.conf.eth0.keep_addr_on_down=1; ip link set eth0 down'
  expect_cause port port_down rpcrdmactl doctor "$url"
  on client ip link set eth0 up
}

a_mismatched_mtu_is_named() {
  serve_ours
  on server ip link set eth0 mtu 1500
  # Which direction fails first depends on whether the card takes in frames over its MTU.
  expect_cause 'small_(write|read)' mtu_mismatch rpcrdmactl doctor "$url" --timeout 5
  on server ip link set eth0 mtu 9000
  stop_our_server
}

a_server_whose_rdma_reads_fail_is_named() {
  use_devices rxe rxe
  on server make_export
  on server start_daemon rpcrdmad env LD_PRELOAD=/lab/build/bin/refuse_reads.so rpcrdmad \
    --exports /etc/exports --listen rdma://192.0.2.2 --log-format json --log-file "/lab/run${server_log#"$lab_dir"}"
  wait_until 'rpcrdmad to be ready' our_server_is_ready 1
  expect_cause large_write rdma_read_fails rpcrdmactl doctor "$url"
  stop_our_server
}

iwarp_passes() {
  use_devices siw none
  on server make_export insecure
  start_our_server softrdma://192.0.2.2
  expect_healthy "$url" '.checks | all(.status == "ok")' "$all_verified"
  stop_our_server
}

the_kernels_server_passes_by_standard_calls() {
  use_devices rxe rxe
  on server make_export
  on server sh -c "mkdir /srv/closed; head -c 1100000 /dev/zero >/srv/closed/data
    echo '/srv/closed 192.0.2.1(ro,no_subtree_check,fsid=2)' >>/etc/exports
    mkdir /srv/other; echo '/srv/other 2001:db8::1(ro,no_subtree_check,fsid=3)' >>/etc/exports"
  on server start_linux_server
  expect_healthy "$url" '.checks | all(.status == "ok")' "$all_verified"
  expect_healthy rdma://192.0.2.2/srv/closed \
    '.checks[-4:] | all(.status == "ok" and (.detail | test("not compared.*Read-only")))'
  expect_cause export client_refused rpcrdmactl doctor rdma://192.0.2.2/srv/other
  expect_json "$(on client rpcrdmactl bench "$url" -s 64K -t 0.2 --timeout 60 --json)" \
    '.data == "scratch_file"' '[.results[] | .verified and .calls > 0] == [true, true]'
  expect_equal 'what is left in the export' "$(on server ls -A "$export_dir")" ''
  on server stop_linux_server
}

run_scenarios our_server_passes_until_it_is_frozen_or_refuses a_mismatched_mtu_is_named \
  a_server_whose_rdma_reads_fail_is_named the_kernels_server_passes_by_standard_calls \
  the_card_passes_alone_and_against_our_server iwarp_passes faults_of_the_client_are_named
