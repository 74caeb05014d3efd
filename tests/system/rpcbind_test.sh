#!/usr/bin/env bash
# The server beside a private rpcbind. Every other test shows that it needs none.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/harness.sh"

rpcbind_answers() {
  rpcinfo -p 127.0.0.1 &>/dev/null
}

start_rpcbind() {
  need rpcbind rpcinfo
  mkdir /run/rpcbind
  rpcbind -f 2>logs/rpcbind &
  wait_until 'rpcbind to answer' rpcbind_answers
}

# registered_port PROGRAM: of its version 3 on TCP.
registered_port() {
  rpcinfo -p 127.0.0.1 | awk -v program="$1" '$1 == program && $2 == 3 && $3 == "tcp" { print $4 }'
}

is_registered() {
  [[ -n $(registered_port 100003) && -n $(registered_port 100005) ]]
}

test_clients_find_the_server_through_it() {
  need nfs-cat
  start_rpcbind
  echo hello >"$export_dir/file"
  launch_server --exports exports --listen tcp://127.0.0.1:12049
  wait_until 'NFS and MOUNT to be registered' is_registered
  expect_equal "NFS's port" "$(registered_port 100003)" 12049
  expect_equal "MOUNT's port" "$(registered_port 100005)" 12049
  expect_equal 'the file' "$(nfs-cat "nfs://127.0.0.1$export_dir/file")" hello
  stop_server TERM
  expect_equal 'what is left registered' "$(registered_port 100003)$(registered_port 100005)" ''
}

test_another_servers_entries_are_left_alone() {
  local first
  start_rpcbind
  launch_server --exports exports --listen tcp://127.0.0.1:12049
  first=$server_pid
  wait_until 'NFS and MOUNT to be registered' is_registered
  launch_server --exports exports --listen tcp://127.0.0.1:12050 --control "$work/second.sock"
  stop_server TERM
  server_pid=$first
  expect_equal "NFS's port" "$(registered_port 100003)" 12049
}

run_tests "$@"
