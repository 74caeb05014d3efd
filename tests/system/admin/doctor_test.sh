#!/usr/bin/env bash
# rpcrdmactl doctor and ping, with the faults that need no RDMA device. The lab has the others.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

# expect_healthy JSON_CONDITION DOCTOR_ARGUMENT...
expect_healthy() {
  local json
  json=$(rpcrdmactl doctor "${@:2}" --json) || fail "doctor found a fault: $json"
  expect_json "$json" '.ok and (has("cause") | not)' "$1"
}

# expect_cause CHECK CAUSE COMMAND...: doctor stops at that check, and has a remedy.
expect_cause() {
  local json status=0
  json=$("${@:3}" --json) || status=$?
  expect_json "$json" "(.ok | not) and .cause == \"$2\"" '.checks[:-1] | all(.status != "fail")' \
    ".checks[-1] | .check == \"$1\" and .status == \"fail\" and .remedy != null"
  expect_equal 'the exit status' "$status" 1
  jq -r '.checks[-1] | "\(.cause): \(.detail); \(.remedy)"' <<<"$json"
}

# expect_both CHECK CAUSE URL [OPTION...]: ping comes to the same conclusion.
expect_both() {
  expect_cause "$1" "$2" rpcrdmactl doctor "${@:3}"
  expect_json "$(rpcrdmactl ping "${@:3}" -c 1 --json 2>/dev/null || true)" ".cause == \"$2\"" '.errno < 0'
}

# A jq filter: the checks with that status.
with_status() {
  echo "[.checks[] | select(.status == \"$1\") | .check]"
}

test_a_healthy_server_passes_and_no_file_changes() {
  local before text no_rdma='"device","nodes","provider","port","card","gid","mtu","memlock","idle"'
  echo kept >"$export_dir/file"
  start_server
  before=$(find "$export_dir" -printf '%p %s %T@ %C@\n')
  expect_healthy "$(with_status skip) == [$no_rdma] and
    (.checks[-4:] | all(.status == \"ok\" and (.detail | test(\"verified\"))))" "softrdma://localhost$export_dir"
  expect_healthy "$(with_status skip) == [$no_rdma, \"export\"]" 'tcp://[::1]'
  text=$(rpcrdmactl doctor "softrdma://127.0.0.1$export_dir")
  echo "$text"
  expect_match 'the text' "$text" 'ok +large_read +.* to 1 MiB, verified.*No fault found'
  [[ $text != *$'\e'* ]] || fail 'there is colour in a pipe'
  expect_equal 'the export' "$(find "$export_dir" -printf '%p %s %T@ %C@\n')" "$before"

  mount -t tmpfs tmpfs /dev
  expect_healthy "$(with_status warn) == [\"fuse\"]" tcp://127.0.0.1
  umount /dev
}

test_a_machine_without_rdma() {
  mount -t tmpfs tmpfs /sys/class
  expect_cause device no_device rpcrdmactl doctor
  expect_both device no_device rdma://127.0.0.1
  mkdir -p /sys/class/infiniband/card0
  expect_cause nodes no_device_node rpcrdmactl doctor
  expect_match 'the text' "$(rpcrdmactl doctor || true)" 'fail +nodes .*remedy: .*modprobe.*Stopped at nodes'
}

test_a_server_that_cannot_be_reached() {
  start_server
  expect_both route name_lookup tcp://no-such-host
  expect_both connect nothing_listening softrdma://127.0.0.1:20050
  expect_both connect wrong_transport softrdma://127.0.0.1:2049
  expect_both rpc wrong_transport tcp://127.0.0.1:20049 --timeout 1
  block_port 20049 drop
  expect_both connect silent_path softrdma://127.0.0.1 --timeout 0.2
  unblock_ports
  ip route add table local unreachable 127.0.0.2
  expect_both route no_route tcp://127.0.0.2
}

test_a_frozen_server() {
  start_server
  freeze_server
  wait_until 'the server to stop' is_stopped "$server_pid"
  expect_both connect frozen_server softrdma://127.0.0.1 --timeout 1
  expect_both rpc frozen_server tcp://127.0.0.1 --timeout 1

  rpcrdmactl doctor softrdma://127.0.0.1 --timeout 600 >interrupted &
  wait_until 'doctor to be connecting' grep -q route interrupted
  kill -INT $!
  ! wait $! || fail 'an interrupted doctor passed'
  expect_match 'the text' "$(<interrupted)" 'Stopped at connect: interrupted'
  kill -CONT "$server_pid"
}

test_a_refused_client() {
  echo "$export_dir ::1(rw)" >exports
  start_server
  expect_match 'the finding' \
    "$(expect_cause export client_refused rpcrdmactl doctor "softrdma://127.0.0.1$export_dir")" \
    'refuses 127.0.0.1 .*for ::1; add 127.0.0.1'
  expect_cause export insecure_port as_user 1001 rpcrdmactl doctor "tcp://[::1]$export_dir"
  expect_cause export not_exported rpcrdmactl doctor "tcp://[::1]${export_dir}s"
  expect_cause export not_exported rpcrdmactl doctor "tcp://[::1]$export_dir/"$'absent\e[2J\xff'
  # A host that no export lists gets no bytes from the probe.
  expect_healthy '.checks[-4:] | all(.status == "skip")' softrdma://127.0.0.1
}

test_a_listed_subnet_is_not_blamed_for_a_port() {
  local row
  start_server
  for row in 127.0.0.0/31:insecure_port 127.0.0.0/255.0.0.0:insecure_port 127.0.0.2/31:client_refused; do
    echo "$export_dir ${row%:*}(rw)" >exports
    rpcrdmactl exports --reload
    expect_cause export "${row#*:}" as_user 1001 rpcrdmactl doctor "tcp://127.0.0.1$export_dir"
  done
}

test_a_name_service_that_never_answers() {
  need nft
  nft -f - <<<'table inet test { chain in { type filter hook input priority 0; udp dport 53 drop; }; }'
  echo 'hosts: dns' >nsswitch.conf
  printf '%s\n' 'nameserver 127.0.0.1' 'options timeout:30 attempts:5' >resolv.conf
  mount --bind resolv.conf /etc/resolv.conf
  expect_both route name_lookup tcp://nas.test --timeout 0.2
}

# ping_through REGEX COMMAND...: the command runs once calls are being answered.
ping_through() {
  rpcrdmactl ping tcp://127.0.0.1 -c 100000 -i 0.05 -W 1 >replies 2>complaint &
  local pinger=$!
  wait_until 'a reply' grep -q seq=1 replies
  "${@:2}"
  wait_until 'a second loss, which follows the verdict on the first' awk '/^no result/ { ++n } END { exit n < 2 }' replies
  kill -INT "$pinger"
  ! wait "$pinger" || fail 'ping passed'
  expect_match 'the complaint' "$(<complaint)" "$1"
  rm replies
}

test_ping_does_not_blame_the_server_for_a_cut_path() {
  start_server
  ping_through 'firewall' cut_link
  mend_link
  ping_through 'nothing listens' stop_server
}

# As when both ends use jumbo frames and a switch does not. This machine must not hear of the drops,
# so they happen on the way in.
test_a_path_that_drops_large_packets() {
  local direction
  need nft
  start_server
  for direction in write:dport read:sport; do
    nft -f - <<<"table inet test { chain in { type filter hook input priority 0;
      tcp ${direction#*:} 20049 meta length > 1500 drop; }; }"
    expect_cause "small_${direction%:*}" mtu_mismatch rpcrdmactl doctor softrdma://127.0.0.1 --timeout 2
    unblock_ports
  done
  crash_server
}

run_tests "$@"
