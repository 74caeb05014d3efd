#!/usr/bin/env bash
# One daemon hands over to the next, and its clients notice nothing but a pause.
# RPCRDMA_TEST_RESTARTS=100 makes a long run.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/host_workload.sh
source "$(dirname "$0")/../host_workload.sh"
# shellcheck source=tests/system/counter.sh
source "$(dirname "$0")/../counter.sh"

restarts=${RPCRDMA_TEST_RESTARTS:-5}

# restart_under_load [COMMAND...]: which runs after each restart.
restart_under_load() {
  local left
  for ((left = restarts; left > 0; left--)); do
    stop_server
    start_server
    await_work
    "$@"
  done
}

test_v3_work_goes_on_through_restarts() {
  start_server
  mount_export proto=softrdma,vers=3
  start_workload
  restart_under_load
  finish_workload
  expect_each_call_ran_once
  mount_is '.replayed > 0'
}

# hold_lock STEP...: a program locks `held` on the mount, and takes the steps once it is let go on.
hold_lock() {
  touch "$export_dir/held"
  locker fcntl "$mount_dir/held" lock stop "$@" >logs/holder &
  holder=$!
  wait_until 'the lock to be held' is_stopped "$holder"
}

# expect_holder_meets OUTCOMES
expect_holder_meets() {
  kill -CONT "$holder"
  wait "$holder"
  expect_equal 'what the holder met' "$(sed '1d; /^stop/d; s/.*: //' logs/holder | xargs)" "$1"
}

expect_lock_is_held() {
  expect_equal "a local program's attempt" "$(locker fcntl "$export_dir/held" try)" 'try: EAGAIN'
}

locks_still_work() {
  expect_lock_is_held
  await_additions here there
}

test_v4_work_and_locks_go_on_through_restarts() {
  local here there
  start_server
  mkdir "$second_dir"
  mount_export proto=softrdma,vers=4.2
  mount_export proto=tcp,vers=4.2 127.0.0.1 "$second_dir"
  hold_lock write=kept sync unlock
  printf '%10d' 0 >"$export_dir/counter"
  touch here there
  locker flock "$mount_dir/counter" count >here &
  here=$!
  locker fcntl "$second_dir/counter" count >there &
  there=$!
  start_workload
  restart_under_load locks_still_work
  finish_workload
  expect_each_call_ran_once
  kill -USR1 "$here" "$there"
  wait "$here"
  wait "$there"
  expect_exact_count "$(<"$export_dir/counter")" here there
  expect_holder_meets 'ok ok ok'
  # Until the first local attempt recalls it, the holder's delegation stands for its lock.
  expect_json "$(log_records "$server_log" clients_restored | jq -s .)" "length == $restarts" \
    'all(.clients == 2 and .locked_files + .delegations >= 1)' '.[1:] | all(.locked_files >= 1)'
  expect_equal 'the grace periods' "$(count_records "$server_log" grace_began)" 0
  unmount_export "$second_dir"
}

# lose_lock_to lock|delegation STEP...: what holds the lock, and the steps of a local program, which
# takes the lock between two servers.
lose_lock_to() {
  local options=proto=softrdma,vers=4.2
  [[ $1 == delegation ]] || options+=,delegations=0
  start_server
  mount_export "$options"
  hold_lock write=late sync
  stop_server
  locker fcntl "$export_dir/held" lock "${@:2}" >/dev/null &
  thief=$!
  wait_until 'the local program to have had the lock' is_stopped "$thief"
  start_server
  [[ $1 == delegation ]] ||
    expect_json "$(await_record "$server_log" lock_revoked)" ".inode == \"$(stat -c %i "$export_dir/held")\""
  ls "$mount_dir" >/dev/null
  await_record "$mount_log" lock_lost >/dev/null
  expect_holder_meets 'EIO EIO'
  kill -CONT "$thief"
  wait "$thief"
  expect_equal 'a new attempt' "$(locker fcntl "$mount_dir/held" lock read | xargs)" 'lock: ok read: local'
}

test_a_lock_that_is_taken_in_between_is_reported_lost() { lose_lock_to lock stop write=local; }
test_a_lock_that_is_used_in_between_is_reported_lost() { lose_lock_to lock write=local unlock stop; }
test_a_delegated_lock_that_is_taken_in_between_is_reported_lost() { lose_lock_to delegation stop write=local; }

test_after_a_damaged_handover_clients_reclaim() {
  start_server
  mount_export proto=softrdma,vers=4.2
  hold_lock write=kept sync unlock
  stop_server
  truncate --size=-1 state/handover
  start_server
  expect_json "$(await_record "$server_log" handover_ignored)" '.level == "warn"' '.msg | test("is damaged")'
  ls "$mount_dir" >/dev/null
  await_record "$server_log" grace_ended >/dev/null
  expect_lock_is_held
  expect_holder_meets 'ok ok ok'
}

has_changed() {
  local status=0
  cmp -s <(cat "$1"*) "$2" || status=$?
  ((status == 1))
}

# lose_a_reply VERSION: a file is removed, and the reply is lost. Then its name is used again, so that
# a second run would succeed, and remove another file.
lose_a_reply() {
  local journal=state/replies
  touch "$export_dir/name"
  start_server
  mount_export "proto=softrdma,vers=$1,actimeo=600,silence=1"
  stat "$mount_dir"/{.,name} >/dev/null
  [[ $1 == 3 ]] || journal=state/slots
  cat "$journal"* >journal.before
  cut_link sport
  unlink "$mount_dir/name" &
  remover=$!
  wait_until 'the call to run' test ! -e "$export_dir/name"
  wait_until 'its reply to be recorded' has_changed "$journal" journal.before
  touch "$export_dir/name"
}

# resend_and_expect NAMES: those that are left.
resend_and_expect() {
  await_record "$mount_log" closed >/dev/null
  start_server
  mend_link
  wait "$remover"
  expect_equal 'what is left' "$(ls "$export_dir")" "$1"
}

test_a_v3_reply_outlives_a_killed_server() {
  lose_a_reply 3
  crash_server
  resend_and_expect name
  expect_json "$(await_record "$server_log" replies_restored)" '.replies == 1'
}

test_a_v4_reply_outlives_a_stopped_server() {
  lose_a_reply 4.2
  stop_server
  resend_and_expect name
}

test_a_v4_reply_outlives_a_killed_server() {
  lose_a_reply 4.2
  crash_server
  resend_and_expect name
}

has_client_record() {
  compgen -G 'state/clients/????????????????' >/dev/null
}

test_a_record_that_could_not_be_saved_is_saved_later() {
  mkdir state
  mount -t tmpfs -o size=256k,mode=700 tmpfs state
  start_server
  mount_export proto=softrdma,vers=4.2
  cat /dev/zero >state/filler 2>/dev/null || true
  hold_lock write=kept sync unlock
  await_record "$server_log" records_failed >/dev/null
  rm state/filler
  wait_until 'the record' has_client_record
  crash_server
  start_server
  expect_holder_meets 'ok ok ok'
}

test_no_reply_outlives_the_machine() {
  lose_a_reply 3
  crash_server
  echo 00000000-0000-4000-8000-000000000000 >boot_id
  mount --bind boot_id /proc/sys/kernel/random/boot_id
  resend_and_expect ''
  expect_json "$(log_records "$server_log" handover_ignored | grep /replies)" '.level == "info"'
}

test_a_full_state_disk_stops_no_call() {
  mkdir state
  mount -t tmpfs -o size=256k,mode=700 tmpfs state
  start_server
  mount_export proto=softrdma,vers=3
  cat /dev/zero >state/filler 2>/dev/null || true
  mkdir "$mount_dir"/{1..20}
  expect_json "$(await_record "$server_log" handover_failed)" '.msg | test("No space")'
  stop_server
  start_server
  rmdir "$mount_dir"/{1..20}
}

test_a_frozen_state_disk_holds_only_one_call() {
  local first second
  need mkfs.ext4 fsfreeze
  mkdir state
  truncate --size=8M disk.img
  mkfs.ext4 -q disk.img
  mount -o loop disk.img state || skip 'there are no loop devices'
  mkdir "$export_dir"/{one,two,three}
  start_server
  mount_export proto=softrdma,vers=3
  clean_up() { fsfreeze --unfreeze "$work/state" 2>/dev/null || true; }
  fsfreeze --freeze state
  mkdir "$mount_dir/one/held" &
  first=$!
  mkdir "$mount_dir/two/held" &
  second=$!
  expect_json "$(await_record "$server_log" handover_failed)" '.msg | test("does not answer")'
  mkdir "$mount_dir"/three/{1..20}
  clean_up
  wait "$first"
  wait "$second"
}

run_tests "$@"
