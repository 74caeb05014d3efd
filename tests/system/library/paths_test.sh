#!/usr/bin/env bash
# Mounts with several connections, and with a fallback, lose paths under verified work.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/paths.sh
source "$(dirname "$0")/../paths.sh"
# shellcheck source=tests/system/host_workload.sh
source "$(dirname "$0")/../host_workload.sh"

# await_traffic INDEX: that path answers further calls.
await_traffic() {
  local before
  before=$(mount_answers_with ".connections[$1].answered")
  wait_until "calls on path $1" mount_is ".connections[$1] | .answered > $before + 20"
}

# expect_metric NAME VALUE
expect_metric() {
  wait_until "$1 to be $2" metrics_match "rpcrdma_mount_$1\{[^}]*\} $2"$'\n' "$mount_dir"
}

# lose_each_path VERSION: the work goes on while the path is still cut.
lose_each_path() {
  local path
  start_server_on_two_paths
  mount_on_two_paths "vers=$1,silence=1"
  start_workload
  expect_json "$(mount_answers_with .)" '[.connections[].local | sub(":.*"; "")] == ["127.0.1.1", "127.0.2.1"]'
  for path in 0 1; do
    await_traffic "$path"
    cut_path "$path"
    wait_until 'the path to close' mount_is ".connections[$path].state == \"connecting\""
    await_work
    expect_json "$(mount_answers_with .)" '.state == "degraded"' ".connections[$path].use == \"probation\""
    expect_metric paths_down 1
    expect_metric outage_seconds 0
    mend_link
    await_traffic "$path"
  done
  finish_workload
  expect_each_call_ran_once
  expect_json "$(mount_answers_with .)" '.state == "up"' '.replayed > 0'
  expect_json "$(rpcrdmactl logs "$mount_dir" --outages --json | jq -s .)" \
    'map(.outage) | contains(["path 1", "path 2"])' 'all(.ended)'
}

test_either_path_may_be_cut_on_v3() { lose_each_path 3; }
test_either_path_may_be_cut_on_v4() { lose_each_path 4.2; }

# fall_back_and_return VERSION
fall_back_and_return() {
  start_server_on_two_paths
  mount_export "proto=softrdma,vers=$1,silence=1,fallback=tcp"
  mkdir "$second_dir"
  mount.rpcrdma "127.0.0.1:$export_dir" "$second_dir" -o "proto=tcp,vers=$1"
  exec {held}>"$mount_dir/held"
  [[ $1 == 3 ]] || flock "$held"
  start_workload
  block_softrdma
  expect_json "$(await_record "$mount_log" fallback_began)" '.transport == "tcp"' '.level == "warn"'
  await_work
  expect_json "$(mount_answers_with .)" .on_fallback '.state == "degraded"'
  expect_match 'the status' "$(ask_status "$mount_dir" || true)" 'its calls go by tcp'
  expect_metric on_fallback 1
  echo 'on tcp' >&"$held"
  mend_link
  expect_json "$(await_record "$mount_log" fallback_ended)" '.transport == "softrdma"' '.outage == "rdma"'
  await_traffic 0
  wait_until 'tcp to close' mount_is '.connections[1] | .state == "idle" and .use == "standby"'
  finish_workload
  expect_each_call_ran_once
  expect_metric on_fallback 0
  expect_metric fallbacks_total "$(count_records "$mount_log" fallback_began)"
  [[ $1 == 3 ]] || ! flock --nonblock "$second_dir/held" true || fail 'the lock was lost'
  echo 'and back' >&"$held"
  exec {held}>&-
  [[ $1 == 3 ]] || flock "$second_dir/held" true
  unmount_export "$second_dir"
  expect_equal 'the open file' "$(xargs <"$export_dir/held")" 'on tcp and back'
}

test_a_mount_falls_back_and_returns_on_v3() { fall_back_and_return 3; }
test_a_mount_falls_back_and_returns_on_v4() { fall_back_and_return 4.2; }

test_a_mount_starts_on_its_fallback() {
  launch_server --exports exports --listen=tcp://127.0.0.1
  mount_export silence=1,fallback=tcp
  echo early >"$mount_dir/file"
  expect_json "$(mount_answers_with .)" .on_fallback
  stop_server
  start_server
  await_record "$mount_log" fallback_ended >/dev/null
  expect_equal 'the file' "$(<"$mount_dir/file")" early
}

test_connections_spread_over_the_addresses_of_a_name() {
  printf '%s twice\n' "${path_hosts[@]}" >>hosts
  echo 'multi on' >host.conf
  [[ ! -e /etc/host.conf ]] || mount --bind host.conf /etc/host.conf
  start_server_on_two_paths
  mount_export proto=softrdma,nconnect=4 twice
  start_workload
  wait_until 'calls on all four' mount_is '.connections | length == 4 and all(.answered > 20)'
  expect_json "$(mount_answers_with .)" '.connections | group_by(.peer) | map(length) == [2, 2]'
  finish_workload
  expect_each_call_ran_once
}

# expect_second_path_refused EXPORTS_CLIENTS
expect_second_path_refused() {
  start_server_on_two_paths "$1"
  cut_path 1
  mount_on_two_paths vers=3
  mend_link
  start_workload
  expect_json "$(await_record "$mount_log" closed)" '.reason == "rejected"' '.msg | test("exports to 127.0.2.1")'
  await_work
  finish_workload
  expect_each_call_ran_once
}

test_a_path_that_the_export_refuses_is_not_used() { expect_second_path_refused 127.0.1.1; }
test_a_path_with_fewer_rights_is_not_used() { expect_second_path_refused '127.0.2.1(ro) 127.0.1.1'; }

# server_is CONDITION
server_is() {
  [[ $({ ask_status --json || true; } | jq ".daemon | $1") == true ]]
}

descriptors_of() {
  local open=("/proc/$1/fd"/*)
  echo "${#open[@]}"
}

# STORMS=N in the environment makes a measurement of it.
test_a_reconnect_storm_of_64_clients_settles() {
  local round client writers budget=$((16 << 20))
  launch_server --exports exports --listen=softrdma://127.0.0.1 --memory-budget=$budget
  head -c 1048576 /dev/urandom >sample
  for client in {1..64}; do
    mkdir "mnt.$client"
    mount_export proto=softrdma,nconnect=2 127.0.0.1 "mnt.$client"
  done
  wait_until 'every connection' server_is '.connections | length == 128'
  for ((round = 1; round <= ${STORMS:-3}; round++)); do
    writers=()
    filter_packets 'tcp dport 20049 reject with tcp reset'
    for client in {1..64}; do
      cp sample "mnt.$client/$client.$((round % 3))" &
      writers+=($!)
    done
    wait_until 'every client to lose a path' log_has "$mount_log" closed $((round * 64))
    mend_link
    for client in "${writers[@]}"; do wait "$client"; done
    server_is ".memory.registered_bytes <= $budget"
    echo "round $round: $(grep VmRSS "/proc/$server_pid/status"), $(descriptors_of "$server_pid") descriptors"
  done
  wait_until 'the storm to settle' server_is '(.connections | length == 128) and .memory.in_use_bytes == 0'
  expect_equal 'the files' "$(cksum "$export_dir"/* | cut -d' ' -f1,2 | uniq -c | xargs)" "192 $(cksum <sample)"
  umount mnt.*
  wait_until 'the clients to leave' server_is '.connections == []'
}

run_tests "$@"
