#!/usr/bin/env bash
# Locks hold between mounts, and against processes on the server.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/counter.sh
source "$(dirname "$0")/../counter.sh"

here=$mount_dir/file
there=$second_dir/file

# mount_two_nodes [OPTIONS]: the first, on softrdma, has the options. The second is on tcp.
mount_two_nodes() {
  [[ -n $server_pid ]] || start_server
  mkdir "$second_dir"
  : >"$export_dir/file"
  mount_export "proto=softrdma,silence=1${1:+,$1}"
  mount_export proto=tcp,silence=1 127.0.0.1 "$second_dir"
}

# outcomes METHOD FILE STEP...: on one line.
outcomes() {
  locker "$@" | grep -vE '^(range=.*|shared|exclusive): ok' | cut -d' ' -f2- | paste -sd,
}

# expect_outcomes EXPECTED METHOD FILE STEP...
expect_outcomes() {
  expect_equal "the outcome of \`locker ${*:2}\`" "$(outcomes "${@:2}")" "$1"
}

# start_holder METHOD FILE STEP...: returns at its first `stop`. It prints to logs/holder.
start_holder() {
  locker "$@" >logs/holder &
  holder=$!
  wait_until 'the holder to stop' is_stopped "$holder"
}

finish_holder() {
  kill -CONT "$holder"
  wait "$holder"
}

kill_holder() {
  kill -KILL "$holder"
  wait "$holder" 2>/dev/null || true
}

test_a_lock_excludes_others_until_its_holder_is_killed() {
  local method waiter
  mount_two_nodes
  for method in flock fcntl ofd; do
    start_holder "$method" "$here" lock "write=$method" stop
    expect_outcomes EAGAIN,EINTR "$method" "$here" try timed
    expect_outcomes EAGAIN,EINTR "$method" "$there" try timed
    locker "$method" "$there" read lock read >waiter &
    waiter=$!
    wait_until 'the waiter to read' grep -q read waiter
    kill_holder
    wait "$waiter"
    expect_match 'what the waiter saw' "$(tail -n 2 waiter | paste -sd,)" "^lock: ok,read: $method"
    rm waiter
  done
  unmount_export "$second_dir"
}

test_ranges_split_and_share() {
  mount_two_nodes vers=4.1
  start_holder fcntl "$here" range=0+30 lock range=10+10 unlock range=25+0 shared lock stop
  expect_outcomes 'exclusive 0+10,free,ok' fcntl "$there" range=5+10 test range=10+10 test try
  expect_outcomes 'shared 25+0,EAGAIN,ok' fcntl "$there" range=1000+1 test try shared try
  expect_outcomes 'exclusive 20+5' ofd "$here" range=15+8 shared test
  finish_holder
  unmount_export "$second_dir"
}

test_closing_any_descriptor_ends_only_a_processs_locks() {
  mount_two_nodes
  start_holder fcntl "$here" lock close-another stop
  expect_outcomes ok fcntl "$there" try
  finish_holder
  start_holder ofd "$here" lock close-another stop
  expect_outcomes EAGAIN fcntl "$there" try
  finish_holder
  unmount_export "$second_dir"
}

test_flock_takes_a_descriptor_of_any_mode() {
  local file
  mount_two_nodes
  exec {file}<"$here"
  flock --exclusive "$file"
  expect_outcomes EAGAIN flock "$there" shared try
  exec {file}<&- {file}>>"$here"
  flock --shared --nonblock "$file"
  expect_outcomes EAGAIN,ok flock "$there" try shared try
  exec {file}>&-
  unmount_export "$second_dir"
}

test_the_servers_own_processes_take_part() {
  mount_two_nodes
  start_holder fcntl "$here" lock stop
  expect_outcomes EAGAIN fcntl "$export_dir/file" try
  finish_holder
  start_holder fcntl "$export_dir/file" lock stop write=local
  expect_outcomes EAGAIN fcntl "$here" try
  locker fcntl "$here" read lock read >waiter &
  wait_until 'the waiter to read' grep -q read waiter
  finish_holder
  wait $!
  expect_equal 'what the waiter saw' "$(tail -n 1 waiter)" 'read: local'
  unmount_export "$second_dir"
}

test_local_locks_stay_on_their_mount() {
  local options flock_there fcntl_there method expected
  mount_two_nodes
  while read -r options flock_there fcntl_there; do
    unmount_export "$mount_dir"
    mount_export "proto=softrdma,$options"
    for method in flock fcntl; do
      [[ $method == flock ]] && expected=$flock_there || expected=$fcntl_there
      start_holder "$method" "$here" lock stop unlock
      expect_outcomes EAGAIN "$method" "$here" try
      expect_outcomes "$expected,ok" "$method" "$there" try unlock
      finish_holder
    done
  done <<'END'
vers=3,nolock ok ok
nolock ok ok
local_lock=flock ok EAGAIN
local_lock=posix EAGAIN ok
END
  unmount_export "$second_dir"
}

test_version_3_refuses_locks_that_were_not_asked_to_be_local() {
  local options by_flock by_fcntl
  start_server
  : >"$export_dir/file"
  while read -r options by_flock by_fcntl; do
    mount_export "proto=softrdma,$options"
    expect_outcomes "$by_flock" flock "$here" try
    expect_outcomes "$by_flock" flock "$here" lock
    expect_outcomes "$by_fcntl" fcntl "$here" try
    expect_outcomes "$by_fcntl" fcntl "$here" lock
    unmount_export
  done <<'END'
vers=3 ENOLCK ENOLCK
vers=3,local_lock=flock ok ENOLCK
vers=3,local_lock=posix ENOLCK ok
vers=3,nolock ok ok
END
}

# count_through_faults METHOD
count_through_faults() {
  local fault closes pid lockers=() outputs=(here here-mapped there there-mapped)
  mount_two_nodes
  printf '%10d' 0 >"$export_dir/file"
  touch "${outputs[@]}"
  for place in here there; do
    locker "$1" "${!place}" count >"$place" &
    lockers+=($!)
    locker "$1" "${!place}" count-mapped >"$place-mapped" &
    lockers+=($!)
  done
  await_additions "${outputs[@]}"
  closes=$(count_records "$mount_log" closed)
  cut_link
  wait_until 'both connections to close' log_has "$mount_log" closed $((closes + 2))
  mend_link
  await_additions "${outputs[@]}"
  for fault in {stop_server,crash_server}{,}; do
    "$fault"
    start_server
    await_additions "${outputs[@]}"
  done
  kill -USR1 "${lockers[@]}"
  for pid in "${lockers[@]}"; do
    wait "$pid"
  done
  expect_exact_count "$(<"$export_dir/file")" "${outputs[@]}"
  expect_equal 'the number of lost locks' "$(count_records "$mount_log" lock_lost)" 0
  unmount_export "$second_dir"
}

test_a_counter_under_flock_ends_exact() { count_through_faults flock; }
test_a_counter_under_fcntl_ends_exact() { count_through_faults fcntl; }

# Each lock on another byte invalidates the file again, while the holder is asking for its size.
test_a_holder_sees_the_size_whatever_its_neighbours_do() {
  local place lockers=() neighbours=()
  mount_two_nodes
  for place in here there; do
    : >"$place"
    locker fcntl "${!place}" range=0+1 count-by-size >"$place" &
    lockers+=($!)
    # shellcheck disable=SC2046  # A step for each word.
    locker fcntl "${!place}" range=1+1 shared $(printf 'try close-another %.0s' {1..1000}) >/dev/null &
    neighbours+=($!)
  done
  wait "${neighbours[@]}"
  await_additions here there
  kill -USR1 "${lockers[@]}"
  wait "${lockers[@]}"
  expect_exact_count "$(stat -c %s "$export_dir/file")" here there
  unmount_export "$second_dir"
}

test_a_held_lock_outlives_a_crash_of_the_server() {
  mount_two_nodes
  start_holder flock "$here" lock stop write=kept sync unlock
  crash_server
  start_server
  expect_outcomes EAGAIN flock "$there" try
  finish_holder
  expect_equal 'what the holder met' "$(grep -vc ': ok$' logs/holder || true)" 0
  expect_outcomes ok,kept flock "$there" try read
  unmount_export "$second_dir"
}

test_a_vanished_node_loses_its_lock_and_writes_nothing() {
  launch_server --exports exports --listen={softrdma,tcp}://127.0.0.1 --lease-time 5
  mount_two_nodes
  start_holder fcntl "$here" lock stop write=queued stop sync write=late read unlock
  block_port 20049 drop
  kill -CONT "$holder"
  wait_until 'a write to be queued' grep -q queued logs/holder
  wait_until 'the holder to stop again' is_stopped "$holder"
  expect_outcomes ok,ok,ok fcntl "$there" lock write=heir unlock
  unblock_ports
  expect_json "$(await_record "$mount_log" lock_lost)" ".process == $holder" \
    ".inode == \"$(stat -c %i "$export_dir/file")\""
  finish_holder
  expect_equal 'what the holder met' "$(tail -n 4 logs/holder | paste -sd,)" \
    'sync: EIO,write=late: EIO,read: EIO,unlock: EIO'
  expect_equal 'the file' "$(<"$export_dir/file")" heir
  expect_outcomes ok,heir fcntl "$here" lock read
  unmount_export "$second_dir"
}

test_a_mount_that_is_stopped_gives_up_its_locks() {
  local pid
  mount_two_nodes
  start_holder flock "$here" lock write=last stop
  : >waiter
  locker flock "$here" try lock >waiter &
  wait_until 'another to be refused' grep -q EAGAIN waiter
  pid=$(mount_pid)
  kill -TERM "$pid"
  wait $!
  expect_match 'what the waiter met' "$(tail -n 1 waiter)" 'lock: (ENOTCONN|ECONNABORTED)'
  wait_until 'the process of the mount to end' is_gone "$pid"
  expect_outcomes ok,last flock "$there" try read
  kill_holder
  unmount_export "$second_dir"
}

run_tests "$@"
