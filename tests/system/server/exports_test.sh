#!/usr/bin/env bash
# The exports as an admin changes them and asks about them, while clients use them.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

# expect_answer STATUS CONDITION ARGUMENT...: of `rpcrdmactl exports`.
expect_answer() {
  local status=0 answer
  answer=$(rpcrdmactl exports --json "${@:3}") || status=$?
  expect_json "$answer" "$2"
  expect_equal "the exit status for $answer" "$status" "$1"
}

test_a_reload_is_all_or_nothing_and_binds_a_mount_at_once() {
  start_server
  mount_export proto=softrdma
  printf '%s\n' "$export_dir 127.0.0.1(ro)" '/run *(wr)' '/run * (rw)' >exports
  expect_answer 1 '.reloaded == false and (.errors | map(split(":")[1]) == ["2", "3"])' --reload
  touch "$mount_dir/first"

  export_with ro
  kill -HUP "$server_pid"
  await_record "$server_log" reloaded
  expect_error 'read-only' mkdir "$mount_dir/second"

  echo "$export_dir 127.0.0.2(rw)" >exports
  expect_equal 'the answer' "$(rpcrdmactl exports --reload)" reloaded
  expect_error 'permission denied' mkdir "$mount_dir/second"
  expect_json "$(log_records "$server_log" refused | tail -n 1)" '.reason == "not_listed"'

  mkdir exports.d
  echo "$export_dir 127.0.0.1(rw,no_root_squash)" >exports.d/more.exports
  rpcrdmactl exports --reload
  mkdir "$mount_dir/second"
}

test_are_listed_and_explained_to_those_who_may_ask() {
  local action
  mkdir etc
  cp /etc/{passwd,group,ld.so.cache} etc/
  printf '%s: files\n' passwd group hosts netgroup >etc/nsswitch.conf
  printf '%s\n' '127.0.0.1 localhost' '127.0.0.2 a.example.org' '127.0.0.3 gpu1' >etc/hosts
  echo 'gpu (gpu1,,)' >etc/netgroup
  mount --bind etc /etc
  printf '%s\n' "$export_dir @gpu(async)" "$export_dir *.example.org(rw)" >exports
  start_server
  expect_answer 0 '.exports[0] | .state == "served" and (.rules | map(.client) == ["*.example.org", "@gpu"])'
  expect_match 'the list' "$(rpcrdmactl exports)" "^$export_dir.*@gpu\(ro,async.* at $work/exports:1$"
  expect_answer 0 '.answers[0].rule.origin | endswith("exports:2")' --explain 127.0.0.2 "$export_dir/below"
  expect_match 'the answer' "$(rpcrdmactl exports --explain gpu1 "$export_dir")" '^127.0.0.3 may mount.*@gpu'
  expect_answer 1 '.answers[0].reason == "not_listed"' --explain 127.0.0.4 "$export_dir"
  expect_answer 1 '.answers[0].reason == "not_exported"' --explain 127.0.0.2 /etc
  expect_error 'cannot resolve' rpcrdmactl exports --explain nobody "$export_dir"
  expect_error 'absolute path' rpcrdmactl exports --explain "$export_dir" gpu1
  for action in --json --reload '--explain gpu1 /'; do
    # shellcheck disable=SC2086  # Several words.
    expect_error 'only root' as_user 1000 rpcrdmactl exports $action
  done
}

test_a_mountpoint_export_waits_for_its_file_system_and_so_do_its_clients() {
  local writer
  mkdir pool
  mount -t tmpfs tmpfs pool
  export_with rw,no_root_squash,mountpoint
  start_server
  expect_answer 1 '.exports[0].state == "not_mounted"'
  expect_error 'no exported directory' mount_export proto=tcp
  mount --bind pool "$export_dir"
  await_record "$server_log" exported
  mount_export proto=tcp

  stop_server
  umount "$export_dir"
  start_server
  mkdir "$mount_dir/made" &
  writer=$!
  wait_until 'the call to be told to retry' log_has "$server_log" refused 2
  mount --bind pool "$export_dir"
  wait "$writer"
  [[ -d pool/made ]] || fail 'the directory is not on the file system'

  umount --lazy "$export_dir"
  await_record "$server_log" export_waiting 3
  expect_equal 'what is under the mount' "$(ls "$export_dir")" ''
  mount --bind pool "$export_dir"
  await_record "$server_log" exported 3
}

# mount_inner_server DIRECTORY: a file system whose process a test can stop or kill.
mount_inner_server() {
  need_fuse
  mkdir "$1" inner
  rpcrdmad inner --listen tcp://127.0.0.1:12049 --state-dir inner.state --control inner.sock \
    --log-format json --log-file logs/inner.json &
  await_record logs/inner.json ready
  mount.rpcrdma "127.0.0.1:$work/inner" "$1" -o proto=tcp,port=12049,mountport=12049,noac
}

test_one_that_hangs_at_the_start_is_served_once_it_answers() {
  local stopped
  mount_inner_server hung
  stopped=$(mount_pid "$work/hung")
  kill -STOP "$stopped"
  wait_until 'the file system to stop' is_stopped "$stopped"

  echo "$work/hung 127.0.0.1(rw)" >>exports
  start_server
  mount_export proto=softrdma
  touch "$mount_dir/file"
  expect_answer 0 .reloaded --reload
  expect_answer 1 '.exports | map(.state) == ["served", "not_answering"]'
  kill -CONT "$stopped"
  await_record "$server_log" exported 2
  expect_answer 0 '.exports[1].state == "served"'
}

test_one_whose_file_system_has_died_stops_neither_a_start_nor_a_reload() {
  local pid
  mount_inner_server dead
  pid=$(mount_pid "$work/dead")
  kill_together "$pid" "$(keeper_pid "$work/dead")"
  wait_until 'the file system to die' is_gone "$pid"

  echo "$work/dead 127.0.0.1(rw)" >>exports
  start_server
  expect_answer 0 .reloaded --reload
  expect_answer 1 '.exports | map(.state) == ["served", "failed"]'
  umount --lazy dead
  await_record "$server_log" exported 2
}

run_tests "$@"
