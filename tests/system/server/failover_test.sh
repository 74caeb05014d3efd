#!/usr/bin/env bash
# Two servers in front of one directory, and an address that keepalived moves between them. Each has a
# network namespace of its own, and the configuration is that of docs/availability.md.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/workload.sh
source "$(dirname "$0")/../workload.sh"

guide=$(realpath "$(dirname "$0")/../../../docs/availability.md")
# Installing keepalived would start a service, so it is only unpacked: here, where there is a network.
programs=$("$(dirname "$0")/../../lab/prepare" keepalived) || skip 'keepalived could not be fetched'
PATH=$programs:$PATH

floating=192.0.2.10
workload_log=$work/logs/workload.json
declare -A daemon_of keepalived_of

make_network() {
  local node number=1
  keepalived --version &>/dev/null || skip "keepalived's libraries are not installed"
  ip link add name switch up type bridge || skip 'this machine has no bridges'
  ip address add 192.0.2.1/24 dev switch
  for node in one two; do
    ip netns add "$node"
    ip link add name "$node" up master switch type veth peer name eth0 netns "$node"
    ip -n "$node" address add "192.0.2.$((++number))/24" dev eth0
    ip -n "$node" link set eth0 up
    ip -n "$node" link set lo up
  done
  echo "$export_dir 192.0.2.0/24(rw,no_root_squash,fsid=17)" >exports
}

# start_daemon NODE STATE_DIRECTORY
start_daemon() {
  local starts
  starts=$(count_records "logs/$1.json" ready)
  nsenter --net="/run/netns/$1" rpcrdmad --exports exports --state-dir "$2" --control "$work/$1.sock" \
    --listen={softrdma,tcp}://0.0.0.0 --log-format json --log-file "logs/$1.json" 3>&- &
  daemon_of[$1]=$!
  await_record "logs/$1.json" ready $((starts + 1)) >/dev/null
}

# start_keepalived NODE [SED_SCRIPT]
start_keepalived() {
  # shellcheck disable=SC2016  # They are Markdown's backquotes.
  sed -n '/^global_defs/,/^```$/p' "$guide" |
    sed -e '$d' -e "s|/usr/bin/\(rpcrdmactl exports\)|$work/bin/\1 --control $work/$1.sock|; ${2-}" >"$1.conf"
  nsenter --net="/run/netns/$1" keepalived --use-file "$work/$1.conf" --vrrp --dont-fork --dont-respawn \
    --no-syslog --log-console --pid "$work/$1.pid" --vrrp_pid "$work/$1.vrrp.pid" &>"logs/$1.keepalived" &
  keepalived_of[$1]=$!
}

holds_address() {
  [[ $(ip -n "$1" address show dev eth0) == *" $floating/"* ]]
}

kill_daemon() {
  kill -KILL "${daemon_of[$1]}"
  wait "${daemon_of[$1]}" 2>/dev/null || true
  unset "daemon_of[$1]"
}

# lose_machine NODE: its clients get no word of it.
lose_machine() {
  ip link set "$1" nomaster
  kill_daemon "$1"
}

stop_all() {
  local pid
  unmount_export
  kill -TERM "${daemon_of[@]}" "${keepalived_of[@]}"
  for pid in "${daemon_of[@]}"; do
    wait "$pid"
  done
}

# work_through_two_takeovers VERSION[,OPTION] OUTCOME: that of a write under a lock from before them.
work_through_two_takeovers() {
  local workload holder
  make_network
  mkdir "$export_dir/work"
  start_daemon one one.state
  install -D -m 600 -t two.state one.state/key
  start_daemon two two.state
  start_keepalived one
  wait_until 'the first server to take the address' holds_address one
  start_keepalived two
  mount_export "proto=softrdma,vers=$1,silence=2" "$floating"
  verified_workload run "$mount_dir/work" model >"$workload_log" 2>&1 &
  workload=$!
  touch "$export_dir/locked"
  locker fcntl "$mount_dir/locked" lock stop write=late sync >logs/holder &
  holder=$!
  wait_until 'the lock to be held' is_stopped "$holder"
  exec 3>"$mount_dir/held"
  echo one >&3
  await_work

  kill_daemon one
  await_work
  holds_address two || fail 'work went on without the second server'
  echo two >&3
  start_daemon one one.state
  lose_machine two
  await_work
  echo three >&3
  exec 3>&-
  kill -CONT "$holder"
  wait "$holder"
  expect_equal 'what the holder met' "$(tail -n 1 logs/holder)" "sync: $2"

  kill -TERM "$workload"
  wait "$workload"
  verified_workload describe "$export_dir/work" >disk
  expect_model model disk
  expect_doubts_were_logged
  expect_equal 'the file that stayed open' "$(xargs <"$export_dir/held")" 'one two three'
  log_records "$mount_log" connected | jq -r 'select(.outage_ms) | "paused for \(.outage_ms) ms"'
  stop_all
}

# Version 3 has only locks that never leave their client.
test_v3_work_survives_takeovers() { work_through_two_takeovers 3,nolock ok; }
test_v4_work_survives_takeovers() { work_through_two_takeovers 4.2 EIO; }

# With one state directory, a daemon starts only once its machine has the address.
test_locks_survive_a_takeover_with_one_state_directory() {
  local holder unchecked='/^vrrp_script/,/^}/d; /track_script/,/}/d'
  make_network
  touch "$export_dir/held"
  start_keepalived one "$unchecked"
  wait_until 'the first server to take the address' holds_address one
  start_daemon one state
  start_keepalived two "$unchecked"
  mount_export proto=softrdma,vers=4.2,silence=2 "$floating"
  locker fcntl "$mount_dir/held" lock write=first sync stop write=later sync unlock >logs/holder &
  holder=$!
  wait_until 'the lock to be held' is_stopped "$holder"

  lose_machine one
  wait_until 'the second server to take the address' holds_address two
  # Another machine has another boot id, and so trusts only what was flushed.
  echo 00000000-0000-4000-8000-000000000000 >boot_id
  mount --bind boot_id /proc/sys/kernel/random/boot_id
  start_daemon two state
  expect_json "$(await_record logs/two.json grace_ended)" '.clients == 0'
  expect_equal "a local program's attempt" "$(locker fcntl "$export_dir/held" try)" 'try: EAGAIN'
  kill -CONT "$holder"
  wait "$holder"
  expect_equal 'what the holder met' "$(grep -vc ': ok$' logs/holder || true)" 0
  expect_match 'the file' "$(<"$export_dir/held")" later
  stop_all
}

run_tests "$@"
