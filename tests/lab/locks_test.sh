#!/usr/bin/env bash
# Locks and delegations between two of our mounts, Linux's NFSv4.2 client and the server's own processes, on
# Soft-RoCE. Each mount is a client of its own to the server, though all are on one guest.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"
# shellcheck source=tests/system/counter.sh
source "$(dirname "$0")/../system/counter.sh"

first=/srv/first second=/srv/second linux=/srv/linux
outputs=$lab_dir/client/logs

# set_up LEASE_SECONDS
set_up() {
  lease=$1
  use_devices rxe rxe
  on server make_export insecure
  serve
  mount_all
}

mount_all() {
  local ours=proto=rdma,vers=4.2,logfile=/lab/run${mount_log#"$lab_dir"} share=192.0.2.2:$export_dir
  on client sh -ec "modprobe --all nfsv4 rpcrdma
    mount --mkdir -t rpcrdma -o $ours $share $first
    mount --mkdir -t rpcrdma -o $ours $share $second
    mount --mkdir -t nfs -o vers=4.2,proto=rdma,retry=0 $share $linux"
}

serve() {
  start_our_server rdma://192.0.2.2 "--lease-time=$lease"
}

tear_down() {
  on client umount "$first" "$second" "$linux"
  stop_our_server
}

# start_locker GUEST NAME METHOD FILE STEP...
start_locker() {
  : >"$lab_dir/$1/logs/$2.out"
  on "$1" start_daemon "$2" locker "${@:3}"
}

# await_line GUEST NAME LINE
await_line() {
  wait_until "$2 to say '$3'" grep -qx "$3" "$lab_dir/$1/logs/$2.out"
}

# resume GUEST NAME: a locker that has come, or is coming, to a `stop`. Returns when it has ended.
resume() {
  on "$1" continue_stopped "$2"
  on "$1" await_daemon "$2" >/dev/null
}

continue_stopped() {
  wait_until "$1 to stop" grep -q ') T ' "/proc/$(<"/run/daemons/$1.pid")/stat"
  signal_daemon "$1" CONT
}

finish_counters() {
  local name
  for name in "$@"; do
    signal_daemon "$name" USR1
  done
  for name in "$@"; do
    await_daemon "$name" >/dev/null
  done
}

counters_end_exact_through_a_cut_link_and_a_restart() {
  local method place
  set_up 600
  for method in flock fcntl; do
    for place in first second linux; do
      start_locker client "$method-$place" "$method" "${!place}/$method" count
    done
  done
  await_additions "$outputs"/{flock,fcntl}-*.out
  cut_cable
  await_record "$mount_log" closed 2 >/dev/null
  mend_cable
  await_additions "$outputs"/{flock,fcntl}-*.out
  on server stop_daemon rpcrdmad KILL >/dev/null
  serve
  await_additions "$outputs"/{flock,fcntl}-*.out
  on client finish_counters {flock,fcntl}-{first,second,linux}
  for method in flock fcntl; do
    expect_exact_count "$(on server cat "$export_dir/$method")" "$outputs/$method"-*.out
  done
  tear_down
}

# hand_over GUEST DIRECTORY GUEST DIRECTORY: the first holds a lock until it is killed, and the second
# waits for it. The lease is far longer than the test's timeout.
hand_over() {
  start_locker "$1" holder fcntl "$2/file" lock stop
  await_line "$1" holder 'lock: ok'
  start_locker "$3" heir fcntl "$4/file" try lock
  await_line "$3" heir 'try: EAGAIN'
  on "$1" stop_daemon holder KILL >/dev/null
  await_line "$3" heir 'lock: ok'
  on "$3" await_daemon heir >/dev/null
}

a_killed_holder_frees_its_lock() {
  set_up 600
  hand_over client "$first" client "$linux"
  hand_over client "$linux" client "$first"
  hand_over client "$first" server "$export_dir"
  hand_over server "$export_dir" client "$second"
  tear_down
}

# Prints how many milliseconds it took, by the guest's clock.
time_an_open_and_io() {
  local start=${EPOCHREALTIME/./}
  echo written >"$1/new"
  [[ $(<"$1/old") == old ]]
  echo $(((${EPOCHREALTIME/./} - start) / 1000))
}

# The idle client will not notice the restart until it next renews its lease, or is used.
only_new_locks_wait_for_an_idle_client() {
  local took
  set_up 600
  on server sh -c "echo old >$export_dir/old"
  start_locker client idle flock "$linux/held" lock stop write=kept sync
  await_line client idle 'lock: ok'
  on server stop_daemon rpcrdmad KILL >/dev/null
  serve
  took=$(on client time_an_open_and_io "$first")
  echo "after the restart, two opens, a write and a read took $took ms"
  start_locker client newcomer flock "$first/other" timed lock
  await_line client newcomer 'timed: EINTR'
  log_has "$server_log" grace_began
  ! log_has "$server_log" grace_ended || fail 'the grace period was over, so this proves nothing'

  on client continue_stopped idle
  await_line client idle 'sync: ok'
  await_line client newcomer 'lock: ok'
  expect_json "$(await_record "$server_log" grace_ended)" '.clients == 0'
  on client await_daemon idle >/dev/null
  on client await_daemon newcomer >/dev/null
  tear_down
}

a_vanished_node_loses_its_locks_after_its_lease() {
  local place
  set_up 15
  for place in first linux; do
    start_locker client "$place" fcntl "${!place}/$place" lock stop write=late sync
    await_line client "$place" 'lock: ok'
  done
  start_locker server heir-first fcntl "$export_dir/first" try lock write=heir
  start_locker server heir-linux fcntl "$export_dir/linux" try lock write=heir
  await_line server heir-first 'try: EAGAIN'
  await_line server heir-linux 'try: EAGAIN'
  cut_cable
  await_line server heir-first 'write=heir: ok'
  await_line server heir-linux 'write=heir: ok'
  await_record "$server_log" lease_expired >/dev/null
  mend_cable
  for place in first linux; do
    resume client "$place"
    expect_match "what the holder on $place met" "$(<"$outputs/$place.out")" ': EIO'
    expect_equal "the file $place" "$(on server cat "$export_dir/$place")" heir
  done
  log_has "$mount_log" lock_lost
  tear_down
}

calls_of_first() {
  on client ask_status "$first" --json | jq -c '.mounts[0] | {delegations} + (.operations | map_values(.calls))'
}

reads_with_all_delegated() {
  on client "$@" >/dev/null
  [[ $(calls_of_first | jq .delegations) == 8 ]]
}

# use_delegations sure|unsure: the first mount works with no call, until Linux's client or a program on
# the server wants a file. Linux's server is unsure to grant: for a minute after a recall it refuses
# any file whose handle hashes alike.
use_delegations() {
  local before read_all=(sh -c "cat $first/set/*")
  on server sh -c "mkdir $export_dir/set && cd $export_dir/set && seq 8 | split -l 1 -d && touch ."
  wait_until 'a delegation of each file' reads_with_all_delegated "${read_all[@]}"
  before=$(calls_of_first)
  expect_equal 'the files' "$(on client "${read_all[@]}")" "$(seq 8)"
  expect_json "$(calls_of_first)" ".OPEN == $(jq .OPEN <<<"$before")" '.READ == null'
  on client sh -c "echo linux >$linux/set/x00 && echo renamed >$linux/new && mv $linux/new $linux/set/x01"
  on server sh -c "echo server >$export_dir/set/x02"
  expect_equal 'the changed files' "$(on client cat "$first"/set/x0{0..3})" $'linux\nrenamed\nserver\n4'
  on client rm -r "$first/set"

  start_locker client holder fcntl "$first/locked" lock write=held stop
  await_line client holder 'write=held: ok'
  [[ $1 != sure ]] || expect_json "$(calls_of_first)" '.LOCK == null'
  start_locker client heir fcntl "$linux/locked" try lock
  await_line client heir 'try: EAGAIN'
  resume client holder
  on client await_daemon heir >/dev/null

  # Asking the holder for a file's attributes must not move its time.
  on client sh -c "exec 3<>$first/dated && echo data >&3 && touch -d @1000 - >&3 && stat $linux/dated" >/dev/null
  expect_equal 'the time' "$(on server stat -c %Y "$export_dir/dated")" 1000
  expect_equal 'the lost locks' "$(count_records "$mount_log" lock_lost)" 0
}

delegations_of_our_server_are_recalled() {
  set_up 600
  use_delegations sure
  tear_down
}

delegations_of_linux_are_recalled() {
  use_devices rxe rxe
  on server make_export
  serve_by_linux
  mount_all
  use_delegations unsure
  on client umount "$first" "$second" "$linux"
  expect_equal 'the delegations that are left' "$(on server sh -c 'grep DELEG /proc/locks || true')" ''
  on server stop_linux_server
}

run_scenarios delegations_of_our_server_are_recalled delegations_of_linux_are_recalled counters_end_exact_through_a_cut_link_and_a_restart a_killed_holder_frees_its_lock \
  only_new_locks_wait_for_an_idle_client a_vanished_node_loses_its_locks_after_its_lease
