#!/usr/bin/env bash
# rpcrdmactl against real daemons and mounts, healthy and not.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

# status_exiting STATUS ARGUMENT...: its output, if that is how it exits.
status_exiting() {
  local status=0
  ask_status "${@:2}" || status=$?
  expect_equal 'the exit status' "$status" "$1"
}

test_status_shows_the_daemon_and_every_mount() {
  local json text
  expect_error 'no daemon and no mount' rpcrdmactl status
  start_server
  mkdir 'second one'
  mount_export proto=softrdma
  mount_export proto=tcp,vers=3 127.0.0.1 "$work/second one"

  json=$(status_exiting 0 --json)
  expect_json "$json" ".daemon | .state == \"up\" and .pid == $server_pid and .calls > 0" \
    '.daemon.listeners | length == 4 and all(.listening)' \
    "[.mounts[].mountpoint] == [\"$mount_dir\", \"$work/second one\"]" \
    "all(.mounts[]; .state == \"up\" and .source == \"127.0.0.1:$export_dir\")" \
    '([.daemon.connections[].peer] | sort) == ([.mounts[].connections[].local] | sort)'
  expect_json "[$(jq '.mounts[0].connections[0]' <<<"$json"), $(await_record "$mount_log" connected)]" \
    'map({conn, peer, local, transport, device, memreg, ird, inline}) | .[0] == .[1]'

  text=$(status_exiting 0)
  echo "$text"
  expect_match 'the text' "$text" 'rpcrdmad is up.*listening +tcp://\[::1\]:2049'
  expect_match 'the text' "$text" "$mount_dir .* is up.*connected +softrdma +127.0.0.1:20049"
  expect_match 'the text' "$text" 'locks +server: they exclude other nodes.*locks +none: they fail with ENOLCK'

  ln -s 'second one' link
  expect_json "$(status_exiting 0 ./link/ --json)" '.daemon == null' \
    '[.mounts[].connections[].transport] == ["tcp"]'
  expect_error 'not an rpcrdma mount point' rpcrdmactl status "$export_dir"
  unmount_export "$work/second one"
}

test_status_answers_when_processes_are_frozen_or_dead() {
  local pid keeper waiter
  start_server
  mount_export proto=softrdma
  pid=$(mount_pid "$mount_dir")
  kill -STOP "$server_pid" "$pid"
  wait_until 'the server to stop' is_stopped "$server_pid"
  wait_until 'the mount to stop' is_stopped "$pid"
  expect_match 'the text' "$(timeout 20 rpcrdmactl status || true)" 'rpcrdmad is unresponsive'
  expect_json "$(status_exiting 1 --json)" '[.daemon, .mounts[]] | all(.state == "unresponsive")'
  expect_match 'the text' "$(status_exiting 1 mnt/.)" 'is unresponsive'
  kill -CONT "$server_pid" "$pid"

  crash_server
  stat "$mount_dir/absent" &>/dev/null &
  waiter=$!
  wait_until 'the mount to be down' mount_is '.state == "down" and .waiting > 0'
  wait_until 'a refusal' mount_is '.connections[0] | has("last_error") and has("outage_ms")'
  expect_match 'the text' "$(status_exiting 1)" 'rpcrdmad is down.* is down.*outage.*last error'
  start_server
  wait "$waiter" || true
  expect_json "$(status_exiting 0 --json)" '.mounts[0].connections[0].reconnects == 1'

  keeper=$(keeper_pid)
  kill -STOP "$keeper"
  kill -KILL "$pid"
  wait_until 'the worker to end' mount_is '.pid == null'
  expect_match 'the text' "$(status_exiting 1 "$mount_dir")" 'is down.*another is to take over'
  kill -KILL "$keeper"
  wait_until 'the keeper to end' is_gone "$keeper"
  expect_match 'the text' "$(status_exiting 1 "$mount_dir")" 'is down.*mount it again'
  expect_error 'no process listens' rpcrdmactl reconnect "$mount_dir"
  umount "$mount_dir"
  mount_export proto=softrdma
  mount_is '.state == "up"'
}

test_status_finds_the_data_of_a_lazily_unmounted_mount() {
  local pid writer
  touch "$export_dir/file"
  start_server
  mount_export proto=tcp
  pid=$(mount_pid "$mount_dir")
  waiter close "$mount_dir/file" &
  writer=$!
  wait_until 'the writer to be ready' is_stopped "$writer"
  stop_server
  kill -CONT "$writer"
  wait_until 'the data to be queued' mount_is '.unwritten_bytes == 4096'
  umount --lazy --no-canonicalize --internal-only "$mount_dir"
  expect_json "$(status_exiting 1 --json)" \
    "[.mounts[] | [.state, .mountpoint, .unwritten_bytes]] == [[\"draining\", \"$mount_dir\", 4096]]"
  start_server
  wait "$writer"
  wait_until 'the process of the mount to end' is_gone "$pid"
}

test_status_names_a_listener_that_waits() {
  launch_server --exports exports --listen={rdma,tcp}://127.0.0.1 --control "$work/other.sock"
  expect_json "$(status_exiting 1 --control other.sock --json)" '.daemon.state == "degraded"' \
    '.daemon.listeners[0] | (.listening | not) and (.problem | test("device"))'
  expect_match 'the text' "$(status_exiting 1 --control absent.sock)" 'is down.*absent.sock'
}

test_status_misses_default_rdma_only_once_there_is_a_device() {
  local waiting='[.daemon.listeners[] | select(.listening | not)]'
  mount -t tmpfs tmpfs /sys/class
  launch_server --exports exports
  expect_json "$(status_exiting 0 --json)" '.daemon.state == "up"' \
    "$waiting | length == 2 and all(.optional and (.url | startswith(\"rdma:\")))"
  expect_match 'the text' "$(status_exiting 0)" 'is up.*standing by +rdma://0.0.0.0:20049: .*no RDMA device'

  mkdir -p /sys/class/infiniband/unusable0
  expect_json "$(status_exiting 1 --json)" '.daemon.state == "degraded"' "$waiting | any(.optional) | not"
  rmdir /sys/class/infiniband/unusable0
  expect_json "$(status_exiting 1 --json)" '.daemon.state == "degraded"'
}

test_only_the_owner_may_reconnect() {
  start_server
  mount_export proto=softrdma
  wait_until "another user's status" as_user 1001 rpcrdmactl status >/dev/null
  expect_error 'only root' as_user 1001 rpcrdmactl reconnect "$mount_dir"
  mount_is '.connections[0].reconnects == 0'

  rpcrdmactl reconnect "$mount_dir"
  expect_json "$(await_record "$mount_log" closed)" '.reason == "requested"'
  await_record "$mount_log" connected 2
  echo after >"$mount_dir/file"
  expect_equal 'the file' "$(<"$export_dir/file")" after
}

test_ping() {
  local text pinger
  start_server
  text=$(rpcrdmactl ping softrdma://127.0.0.1 -i 0.01)
  echo "$text"
  expect_equal 'the number of replies' "$(grep -c '^reply from 127.0.0.1:20049: seq=' <<<"$text")" 4
  expect_match 'the summary' "$text" '4 sent, 4 received, 0% loss.*rtt min/avg/max/mdev = [0-9./]+ ms'
  expect_json "$(rpcrdmactl ping 'tcp://[::1]' -c 50 -i 0 --json)" '.peer == "[::1]:2049"' \
    '.sent == 50 and .received == 50' '0 < .min_ms and .min_ms <= .avg_ms and .avg_ms <= .max_ms'

  rpcrdmactl ping tcp://127.0.0.1 -c 2 -i 600 >interrupted &
  pinger=$!
  wait_until 'the first reply' grep -q seq=1 interrupted
  kill -INT "$pinger"
  wait "$pinger"
  expect_match 'the summary' "$(<interrupted)" '1 sent, 1 received'
}

test_ping_tells_failures_apart() {
  start_server
  expect_error 'resolve.*no-such-host' rpcrdmactl ping tcp://no-such-host
  expect_error 'RDMA device' rpcrdmactl ping rdma://127.0.0.1
  expect_error 'refused|listen' rpcrdmactl ping softrdma://127.0.0.1:20050
  expect_json "$(rpcrdmactl ping tcp://127.0.0.1:2050 --json || true)" '.errno == -111' \
    '.received == 0'
  freeze_server
  expect_error frozen rpcrdmactl ping tcp://127.0.0.1 -c 1
  kill -CONT "$server_pid"
}

# Each row is what the one line of the error must match, and then the arguments.
test_wrong_command_lines() {
  local pattern line arguments
  while IFS='|' read -r pattern line; do
    read -ra arguments <<<"$line"
    expect_error "$pattern" rpcrdmactl "${arguments[@]}" </dev/null
  done <<'END'
bad interval|status --interval 0
bad time|logs --since yesterday
bad time|logs --since 9999-01-01
bad peer|logs --peer node7
warn or error|logs --level loud
not both|logs --outages --level warn
softrdma://|ping 127.0.0.1
bad count|ping tcp://127.0.0.1 -c 0
bad interval|ping tcp://127.0.0.1 -i soon
softrdma://|doctor server:/export
bad timeout|doctor tcp://127.0.0.1 --timeout 0
bad memreg|doctor tcp://127.0.0.1 --memreg fast
bad size|bench tcp://127.0.0.1 -s 2M
bad depth|bench tcp://127.0.0.1 -d 0
bad duration|bench tcp://127.0.0.1 -t soon
bad op|bench tcp://127.0.0.1 --op getattr
no size|bench tcp://127.0.0.1 --op null -s 1
bad metrics address|metrics --listen 9521
END
}

run_tests "$@"
