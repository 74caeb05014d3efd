#!/usr/bin/env bash
# The server beside a private rpcbind. Every other test shows that it needs none.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

# Installing rpcbind would start a service, so it is only unpacked: here, where there is a network.
programs=$("$(dirname "$0")/../../lab/prepare" rpcbind) || skip 'rpcbind could not be fetched'
PATH=$programs:$PATH

rpcbind_answers() {
  rpcinfo -p 127.0.0.1 &>/dev/null
}

start_rpcbind() {
  { grep -v '^_rpc:' /etc/passwd && echo '_rpc:x:111:65534::/run/rpcbind:/bin/false'; } >passwd
  mount --bind passwd /etc/passwd
  mkdir /run/rpcbind
  rpcbind -f 2>logs/rpcbind &
  rpcbind_pid=$!
  wait_until 'rpcbind to answer' rpcbind_answers
}

# expect_registered DESCRIPTION [PROGRAM NETID PORT]...: all that rpcbind knows of NFS and MOUNT.
expect_registered() {
  local table
  table=$(rpcinfo | awk '$1 == 100003 || $1 == 100005 || $1 == 100227 {
    parts = split($4, address, ".")
    print ($1 == 100003 ? "nfs" $2 : $1 == 100005 ? "mount" : "acl"), $3, address[parts - 1] * 256 + address[parts]
  }' | sort | xargs)
  expect_equal "rpcbind's table $1" "$table" "${*:2}"
}

last_notice() {
  log_records "$server_log" rpcbind | tail -n 1
}

test_clients_find_the_server_through_it() {
  need nfs-cat
  start_rpcbind
  echo hello >"$export_dir/file"
  launch_server --exports exports --listen tcp://127.0.0.1:12049 --listen softrdma://127.0.0.1
  expect_registered 'while it serves' acl rdma 20049 acl tcp 12049 mount tcp 12049 nfs3 rdma 20049 nfs3 tcp 12049 \
    nfs4 rdma 20049 nfs4 tcp 12049
  expect_equal 'the file' "$(nfs-cat "nfs://127.0.0.1$export_dir/file")" hello
  stop_server TERM
  expect_registered 'after a stop'
}

test_a_live_servers_entries_are_left_alone() {
  local first
  start_rpcbind
  launch_server --exports exports --listen tcp://127.0.0.1:12049
  first=$server_pid
  rpcrdmad --exports exports --listen tcp://127.0.0.1:12050 --state-dir second \
    --control second.sock --log-format json --log-file logs/second.json &
  server_pid=$!
  await_record logs/second.json ready
  expect_json "$(await_record logs/second.json rpcbind)" '.msg | test("another NFS server")'
  stop_server TERM
  server_pid=$first
  expect_registered 'after a second server' acl tcp 12049 mount tcp 12049 nfs3 tcp 12049 nfs4 tcp 12049
}

test_a_dead_servers_entries_are_replaced() {
  local port
  start_rpcbind
  launch_server --exports exports --listen={softrdma,tcp}://127.0.0.1
  for port in 2049 2051; do
    crash_server
    launch_server --exports exports --listen "tcp://127.0.0.1:$port"
    expect_registered 'after a crash' acl tcp "$port" mount tcp "$port" nfs3 tcp "$port" nfs4 tcp "$port"
  done
}

test_a_frozen_one_holds_up_neither_stop_nor_start() {
  start_rpcbind
  launch_server --exports exports --listen tcp://127.0.0.1
  kill -STOP "$rpcbind_pid"
  stop_server TERM
  launch_server --exports exports --listen tcp://127.0.0.1
  expect_json "$(last_notice)" '.msg | test("does not answer")'
}

run_tests "$@"
