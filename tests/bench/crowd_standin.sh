#!/usr/bin/env bash
# Crowds on the stand-in device. The server's card has mlx5's set-up times. The clients stand for
# separate machines, so theirs have none, and they yield the processors. See docs/performance.md.
# As root: [CONNECTIONS=N] [BUSY=100] [BUDGET=512M] [LENGTH=N] [ROUNDS=3]
#   crowd_standin.sh BUILD_DIRECTORY [restart|arrival|memory]
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../system/harness.sh"
# shellcheck source=tests/standin/standin.sh
source "$(dirname "$0")/../standin/standin.sh"

server=192.0.2.1
url=rdma://$server$export_dir
rounds=${ROUNDS:-3}
clients_on_a_host=250
RPCRDMA_TEST_TIMEOUT=300

# The harness starts it by this name.
rpcrdmad() { standin_exec mlx5 "$server" rpcrdmad "$@"; }

start_server() {
  launch_server --exports "$work/exports" --listen "rdma://$server" "$@"
}

make_fabric() {
  ulimit -n "$(ulimit -Hn)"
  standin_start "$work/bin" "$work/fabric"
  echo "$export_dir 192.0.2.0/24(rw,no_root_squash,insecure)" >"$work/exports"
}

# has_said WORD COUNT FILE...
has_said() {
  local pid
  for pid in "${hosts[@]}"; do
    ! is_gone "$pid" || fail 'some clients have ended'
  done
  (($(cat "${@:3}" | grep -c "^$1" || true) >= $2))
}

# await_hosts WORD: until each host has said it in this roll.
await_hosts() {
  wait_until "every host to say '$1'" has_said "$1" $((${#hosts[@]} * (rolls > 0 ? rolls : 1))) logs/host.*
}

# start_hosts CLIENTS: they connect at the first roll.
start_hosts() {
  local left
  hosts=() rolls=0
  for ((left = $1; left > 0; left -= clients_on_a_host)); do
    : >"logs/host.${#hosts[@]}"
    standin_exec fast "192.0.2.$((10 + ${#hosts[@]}))" nice -n 10 crowd_bench roll "$url" \
      $((left < clients_on_a_host ? left : clients_on_a_host)) >>"logs/host.${#hosts[@]}" &
    hosts+=($!)
  done
  await_hosts ready
}

stop_hosts() {
  kill "${hosts[@]}"
  wait "${hosts[@]}" || true
  rm logs/host.*
}

# Every client makes a call.
call_roll() {
  rolls=$((rolls + 1))
  kill -USR1 "${hosts[@]}"
  await_hosts asked
}

# The first roll, a host at a time: more handshakes than two processors can make in 10 s all time out.
gather_in_turn() {
  local host
  rolls=1
  for host in "${!hosts[@]}"; do
    kill -USR1 "${hosts[host]}"
    wait_until "host $host to connect" has_said answered 1 "logs/host.$host"
  done
}

# answered_since DATE: the seconds from then to the last answer of the roll.
answered_since() {
  awk -v since="$(date -d "$1" +%s%3N)" '$1 == "answered" && $2 > last { last = $2 }
    END { printf "%.2f s", (last - since) / 1000 }' logs/host.*
}

# The server is away for long enough that the clients have backed off as far as they will.
test_restart() {
  local round count=${CONNECTIONS:-1000}
  make_fabric
  start_server
  start_hosts "$count"
  call_roll
  await_hosts answered
  for ((round = 0; round < rounds; round++)); do
    stop_server TERM
    call_roll
    sleep "${LENGTH:-3}"
    start_server
    await_hosts answered
    echo "all $count are back $(answered_since "$(log_records "$server_log" ready | tail -1 | jq -r .ts)")" \
      'after the server is ready'
  done
  stop_hosts
}

# waits_so_far: of the connected client, since this was last asked.
waits_so_far() {
  local before
  before=$(wc -l <logs/waits)
  kill -USR1 "$witness"
  wait_until 'the connected client to report' has_said '' $((before + 1)) logs/waits
  tail -1 logs/waits
}

test_arrival() {
  local round began count=${CONNECTIONS:-1000}
  make_fabric
  for ((round = 0; round < rounds; round++)); do
    start_server
    start_hosts "$count"
    : >logs/waits
    standin_exec fast 192.0.2.2 crowd_bench waits "$url" >>logs/waits &
    witness=$!
    wait_until 'the first client to connect' has_said ready 1 logs/waits
    sleep 0.5
    echo "alone, a client $(waits_so_far)"
    began=$(date -Ins)
    call_roll
    await_hosts answered
    echo "while $count others connected in $(answered_since "$began"), it $(waits_so_far)"
    kill "$witness"
    stop_hosts
    stop_server TERM
  done
}

# In MiB. Shared memory is left out, since that is the stand-in's fabric.
resident() {
  awk '/^Rss(Anon|File):/ { sum += $2 } END { printf "%.0f", sum / 1024 }' "/proc/$server_pid/status"
}

# In MiB. What is pinned and not registered is queues, which the stand-in counts and does not allocate.
queues() {
  local registered
  registered=$(ask_status --json | jq -e .daemon.memory.registered_bytes)
  echo $((($(standin_counter "$server" pinned_bytes) - registered) >> 20))
}

# show_memory WHEN RESIDENT QUEUES
show_memory() {
  echo "$1: $2 MiB resident and $3 MiB of queues make $(($2 + $3)) MiB"
}

test_memory() {
  local file load now pinned peak=0 count=${CONNECTIONS:-10000} busy=${BUSY:-100}
  local idle=$((count - 2 * busy))
  make_fabric
  for ((file = 0; file < busy; file++)); do
    head -c 1M /dev/zero >"$export_dir/$file"
  done
  # Each host has one connection more for a moment, to mount.
  start_server --max-connections $((count + 100)) --memory-budget "${BUDGET:-512M}"
  ! log_has "$server_log" connections_limited ||
    fail "$(log_records "$server_log" connections_limited | jq -r .msg)"
  start_hosts "$idle"
  gather_in_turn
  pinned=$(queues)
  show_memory "$idle idle connections" "$(resident)" "$pinned"
  standin_exec fast 192.0.2.2 crowd_bench load "$url" "$server_pid" $((2 * busy)) "$busy" "${LENGTH:-2}" >logs/load &
  load=$!
  until is_gone "$load"; do
    now=$(resident)
    peak=$((now > peak ? now : peak))
    sleep 0.2
  done
  wait "$load"
  sed -n 's/; peak .*//p' logs/load
  # Queues are of one size, and the pool is seldom still for long enough to tell them apart again.
  show_memory "$count connections at the peak" "$peak" $((pinned * count / idle))
  call_roll
  await_hosts answered
  echo "the other $idle are answered, and" \
    "$(tail -qn1 logs/host.* | awk '{ sum += $3 } END { print sum }') had to reconnect"
  stop_hosts
}

run_tests "$@"
