#!/usr/bin/env bash
# On real verbs, with two cables and two devices in each guest: paths fail under verified work, and
# RoCE alone is blocked.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"
# shellcheck source=tests/lab/paths.sh
source "$(dirname "$0")/paths.sh"
# shellcheck source=tests/lab/workload.sh
source "$(dirname "$0")/workload.sh"

mount_status() {
  { on client ask_status "$mount_dir" --json || true; } | jq -c '.mounts[0]'
}

mount_is() {
  [[ $(mount_status | jq "$1") == true ]]
}

# await_traffic INDEX: that path is trusted, and answers further calls.
await_traffic() {
  local before
  wait_until "path $1 to be trusted" mount_is ".connections[$1] | .state == \"connected\" and .use == \"active\""
  before=$(mount_status | jq ".connections[$1].answered // 0")
  wait_until "calls on path $1" mount_is ".connections[$1].answered > $before + 10"
}

# lose_path INDEX: the work goes on while its cable is still cut.
lose_path() {
  cut_path "$1"
  wait_until "path $1 to close" mount_is ".connections[$1].state == \"connecting\""
  await_work
  mend_path "$1"
  await_traffic "$1"
}

either_path_may_be_cut() {
  local version
  for version in 3 4.2; do
    prepare_two_paths
    start_our_server rdma://0.0.0.0
    mount_ours 192.0.2.2 "proto=rdma,vers=$version,silence=3,$both_paths"
    start_workload
    await_traffic 1
    expect_json "$(mount_status)" '[.connections[].device] == ["rxe0", "rxe1"]'
    [[ $version == 3 ]] || lose_path 0
    lose_path 1
    finish_workload
    expect_each_call_ran_once
    unmount
    stop_our_server
  done
}

# Runs on the client. It keeps the file open and locked, and appends what it is told.
hold_file() {
  mkfifo /run/held.in
  # shellcheck disable=SC2016  # The daemon's shell expands them.
  start_daemon holder bash -c 'exec 3>>"$1" 4<>/run/held.in && flock 3 &&
    while read -ru 4 word && [[ $word != end ]]; do echo "$word" >&3 && sync "$1" || exit; done' - "$1"
}

# use_held_file WORD: the word reaches the server through the old descriptor, and the lock still
# excludes another mount.
use_held_file() {
  on client sh -c "echo $1 >/run/held.in"
  wait_until "'$1' to reach the server" on server grep -qs "$1" "$export_dir/held"
  on client sh -c 'flock --nonblock --conflict-exit-code 75 /srv/other/held true; [ $? = 75 ]' ||
    fail "the lock does not hold: $1"
}

blocking_roce_moves_the_mount_to_tcp_and_back() {
  prepare_two_paths
  start_our_server rdma://192.0.2.2 tcp://192.0.2.2
  mount_ours 192.0.2.2 proto=rdma,vers=4.2,silence=3,fallback=tcp
  on client mount --mkdir -t rpcrdma -o proto=tcp,vers=4.2 "192.0.2.2:$export_dir" /srv/other
  on client hold_file "$mount_dir/held"
  start_workload
  use_held_file before

  on_both block_roce
  wait_until 'the move to tcp' mount_is .on_fallback
  await_work
  use_held_file during
  on_both unblock_roce
  await_traffic 0
  use_held_file after
  expect_json "$(last_record "$mount_log" fallback_began)" '.transport == "tcp"'
  expect_json "$(last_record "$mount_log" fallback_ended)" '.transport == "rdma"'

  on client sh -c 'echo end >/run/held.in && rm /run/held.in'
  expect_equal "the holder's exit status" "$(on client await_daemon holder)" 0
  on client flock /srv/other/held true
  on client umount /srv/other
  finish_workload
  expect_each_call_ran_once
  unmount
  stop_our_server
}

# Its cache would not know a call that came by another path, so the work waits for the cut one.
calls_in_doubt_keep_their_path_to_linux() {
  prepare_two_paths
  on server start_linux_server
  mount_ours 192.0.2.2 "proto=rdma,vers=3,silence=3,$both_paths"
  start_workload
  await_traffic 1
  cut_path 1
  wait_until 'the path to close' mount_is '.connections[1].state == "connecting"'
  on client cp /etc/hosts "$mount_dir/meanwhile"
  on server cmp /etc/hosts "$export_dir/meanwhile"
  mend_path 1
  await_work
  finish_workload
  expect_each_call_ran_once
  unmount
  on server stop_linux_server
}

run_scenarios either_path_may_be_cut blocking_roce_moves_the_mount_to_tcp_and_back \
  calls_in_doubt_keep_their_path_to_linux
