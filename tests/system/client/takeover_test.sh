#!/usr/bin/env bash
# A mount outlives its worker and its keeper, and is upgraded while in use. docs/dev/testing.md tells
# how to make the first test long.
# shellcheck disable=SC2119  # No scenario here has arguments.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/scenario.sh
source "$(dirname "$0")/../scenario.sh"

replace_workers=$(realpath "$(dirname "$0")/../programs/replace_workers.py")
read -ra extra_options <<<"${RPCRDMA_CHECKER_OPTIONS-}"

# The checker uses the mount as a container would: through a bind mount in another namespace.
# Also on version 3.
test_kills_and_upgrades_break_no_promise() {
  local checker status=0 options=(--allow leases) own_options=()
  need python3
  two_mounts "${RPCRDMA_MOUNT_OPTIONS-}"
  [[ -z $version_option ]] || options=(--avoid locks --allow stale-reads) own_options=(--no-locks)
  mkdir bound
  # shellcheck disable=SC2016
  unshare --mount sh -c 'mount --bind "$1" bound && shift && exec "$@"' - "$mount_dir" \
    concurrency_checker "$work/bound" "$second_dir" --server "$export_dir" --passes 0 --operations 10 \
    --workloads mixed --processes 1 --bystanders 1 "${options[@]}" "${extra_options[@]}" \
    >logs/checker.out 2>&1 &
  checker=$!
  wait_until 'the checker to begin' grep -q '^phase ' logs/checker.out
  "$replace_workers" "$mount_dir" "$second_dir" --kills "${RPCRDMA_KILLS:-8}" \
    --upgrades "${RPCRDMA_UPGRADES:-2}" "${own_options[@]}"
  kill -TERM "$checker" || true
  wait "$checker" || status=$?
  grep -v '^phase ' logs/checker.out
  expect_equal "the checker's exit status" "$status" 0
  expect_equal 'what went wrong' \
    "$(sed -En '/"(lock_lost|write_failed|in_doubt)"|signal [^9]|exited with/p' "$mount_log")" ''
  unmount_export "$second_dir"
}

# Also on version 3.
test_a_successor_keeps_queued_data_while_the_server_is_away() {
  start_server
  mount_export proto=softrdma
  scenario <<'EOF'
data = bytearray(os.urandom(5 << 20))
file = os.open(here, os.O_RDWR | os.O_CREAT)
freeze_server()
os.write(file, data)
for offset in 1, 700000, 3 << 20:
    data[offset:offset + 900000] = piece = os.urandom(900000)
    os.pwrite(file, piece, offset)
for _ in range(3):
    before = status()['pid']
    os.kill(before, signal.SIGKILL)
    wait_until('a successor', lambda: status().get('pid', before) != before)
    expect('whether all is queued', status()['unwritten_bytes'] >= len(data), True)
os.kill(server, signal.SIGCONT)
os.close(file)
expect('whether the file is whole', get(disk) == data, True)
EOF
}

test_streams_of_middling_writes_outlive_workers() {
  start_server
  mount_export proto=softrdma
  scenario "${RPCRDMA_KILLS:-8}" <<'EOF'
data, done, wrong = os.urandom(6 << 20), threading.Event(), []

def write(name, size):
    while not done.is_set():
        file = os.open(here + name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        for offset in range(0, len(data), size):
            os.write(file, data[offset:offset + size])
        os.close(file)
        if get(disk + name) != data:
            wrong.append(name)

writers = [threading.Thread(target=write, args=way, daemon=True) for way in (('a', 128 << 10), ('b', 50001))]
for writer in writers:
    writer.start()
for _ in range(int(sys.argv[1])):
    before = status()['pid']
    wait_until('more calls', lambda: status().get('calls', 0) > 10)
    os.kill(before, signal.SIGKILL)
    wait_until('a successor', lambda: status().get('pid', before) != before)
expect('whether each still writes', [writer.is_alive() for writer in writers], [True, True])
done.set()
for writer in writers:
    writer.join()
expect('the files that were wrong', wrong, [])
EOF
}

# The server runs each call while the mount is stopped, so the worker dies with the reply unread.
# Also on version 3.
test_a_call_that_has_run_does_not_run_again() {
  start_server
  mount_export proto=tcp,actimeo=600,delegations=0 # A stopped mount would return none.
  scenario <<'EOF'
def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until('it to stop', lambda: b') T ' in get(f'/proc/{pid}/stat'))

def has_unread_bytes(column):
    rows = [line.split() for line in get('/proc/net/tcp').decode().splitlines()]
    return any(row[column].endswith(f':{2049:04X}') and int(row[4][9:], 16) for row in rows)

def lose_the_reply(call, has_run, meanwhile):
    errors = []
    worker = status()['pid']
    caller = threading.Thread(target=lambda: errors.append(error_of(call)))
    stop(worker)
    caller.start()
    while not has_run():  # Other calls may come first.
        stop(server)
        os.kill(worker, signal.SIGCONT)
        wait_until('a call', lambda: has_unread_bytes(1))
        stop(worker)
        os.kill(server, signal.SIGCONT)
        wait_until('its reply', lambda: has_unread_bytes(2))
    meanwhile()
    os.kill(worker, signal.SIGKILL)
    caller.join()
    expect('its error', errors, [None])

def remove_a_file_that_is_made_again():
    lose_the_reply(lambda: os.unlink(here), lambda: not os.path.exists(disk), lambda: put(disk, b'new'))
    expect("another client's file", get(disk), b'new')

def truncate_a_file_that_is_written_again():
    file = os.open(here, os.O_WRONLY)
    lose_the_reply(lambda: os.ftruncate(file, 0), lambda: not get(disk), lambda: put(disk, b'newer'))
    expect("another client's data", get(disk), b'newer')

os.mknod(here)
wait_until('its close', lambda: status()['waiting'] == 0)
remove_a_file_that_is_made_again()
truncate_a_file_that_is_written_again()
EOF
}

test_a_wait_for_a_lock_outlives_the_worker_and_still_ends_at_a_signal() {
  local waiter
  two_mounts
  exec {held}<>"$second_dir/file"
  flock "$held"
  flock "$mount_dir/file" true {held}<&- &
  waiter=$!
  wait_until 'the lock to be refused' mount_is '.operations.LOCK.calls > 0'
  kill -KILL "$(mount_pid)"
  await_record "$mount_log" took_over >/dev/null
  wait_until 'the successor to ask' mount_is '.operations.LOCK.calls > 1'
  kill -TERM "$waiter"
  wait "$waiter" || expect_equal "the waiter's status" $? 143
  exec {held}<&-
  flock --nonblock "$second_dir/file" true
  unmount_export "$second_dir"
}

test_a_crash_loop_backs_off_and_keeps_the_data() {
  local count pid
  start_server
  mount_export proto=softrdma
  touch "$mount_dir/file"
  waiter close "$mount_dir/file" &
  pid=$!
  wait_until 'the writer to be ready' is_stopped "$pid"
  crash_server
  kill -CONT "$pid"
  wait_until 'the data to be queued' mount_is '.unwritten_bytes == 4096'
  for count in 1 2 3 4 5; do
    kill -USR1 "$(mount_pid)"
    await_record "$mount_log" took_over "$count" >/dev/null
  done
  expect_json "$(await_record "$mount_log" worker_died 5)" '.msg | test("signal 10")'
  expect_json "$(log_records "$mount_log" worker_died | jq -s .)" 'any(.pause_ms > 0)'
  start_server
  wait "$pid"
  expect_equal 'the size' "$(stat -c %s "$export_dir/file")" 4096
}

# Mounts from a copy of the program, which a test may replace.
mount_a_copy() {
  start_server
  mkdir -p installed/bin
  ln -s ../lib installed/lib
  install_program bin/mount.rpcrdma
  installed/bin/mount.rpcrdma "127.0.0.1:$export_dir" "$mount_dir" -o proto=tcp,logfile=logs/mount.json
  echo hello >"$mount_dir/file"
  exec {held}<"$mount_dir/file"
}

install_program() {
  install "$1" installed/new
  mv installed/new installed/bin/mount.rpcrdma
}

expect_open_file() {
  expect_equal 'the open file' "$(cat <&"$held")" hello
  exec {held}<&-
}

runs_installed_program() {
  [[ $(readlink "/proc/$1/exe") == "$work/installed/bin/mount.rpcrdma" ]]
}

test_an_upgrade_replaces_both_processes() {
  mount_a_copy
  mount_is '.outdated == false'
  install_program bin/mount.rpcrdma
  expect_match 'the status' "$(ask_status "$mount_dir")" 'run rpcrdmactl upgrade'
  expect_error 'only root' as_user 1000 rpcrdmactl upgrade "$mount_dir"
  expect_match 'what it says' "$(rpcrdmactl upgrade)" "^$mount_dir runs version"
  mount_is '.outdated == false'
  wait_until 'the keeper to follow' runs_installed_program "$(keeper_pid)"
  await_record "$mount_log" upgraded >/dev/null
  expect_open_file
}

test_a_program_that_cannot_take_over_leaves_the_worker_running() {
  local pid
  mount_a_copy
  pid=$(mount_pid)
  install_program /bin/false
  expect_error 'ended before it had taken over; it keeps its old program' rpcrdmactl upgrade
  rm installed/bin/mount.rpcrdma
  expect_error 'no such file' rpcrdmactl upgrade "$mount_dir"
  mount_is ".pid == $pid and .outdated"

  # This one says that it is ready, and dies once the worker has yielded.
  # shellcheck disable=SC2016  # The link's number is its ninth argument.
  printf '%s\n' '#!/bin/bash' 'printf "\7\0" >&"$9"' 'head -c 2 <&"$9" >/dev/null' >quitter
  install_program quitter
  expect_error 'it keeps its old program' rpcrdmactl upgrade
  wait_until 'a worker of the old program' mount_is ".pid != null and .pid != $pid and .outdated"
  expect_open_file
}

# Whoever has that namespace can put any file at the path of the program or of a library.
test_a_mount_runs_no_code_of_another_namespace() {
  local other library pid
  start_server
  printf '%s\n' '#!/bin/sh' "touch $work/ran" >theirs
  chmod +x theirs
  library=$(ldd bin/mount.rpcrdma | awk '/libspdlog/ { print $3 }')
  # shellcheck disable=SC2016  # The inner shell expands it.
  unshare --mount sh -c 'mount --bind theirs bin/mount.rpcrdma && mount --bind theirs "$0" &&
    touch ready && exec sleep infinity' "$library" &
  other=$!
  wait_until 'the namespace' test -e ready
  mount.rpcrdma "127.0.0.1:$export_dir" "$mount_dir" -N "$other" -o "proto=tcp,logfile=$mount_log"
  pid=$(pgrep --newest --full --exact ".*mount.rpcrdma 127.0.0.1:$export_dir .*")
  kill -KILL "$(ps -o ppid:1= -p "$pid")"
  await_record "$mount_log" keeper_died >/dev/null
  wait_until 'a keeper' pgrep --parent "$pid" --exact rpcrdma-keeper
  kill -KILL "$pid"
  await_record "$mount_log" took_over >/dev/null
  nsenter --target "$other" --mount --wd="$work" umount "$library"
  nsenter --target "$other" --mount rpcrdmactl upgrade >/dev/null
  [[ ! -e ran ]] || fail 'their program has run'
  nsenter --target "$other" --mount umount "$mount_dir"
}

test_a_log_file_on_a_hung_mount_holds_up_no_takeover() {
  local pid
  start_server
  mount_export proto=tcp,lookupcache=none,actimeo=0
  mkdir -p logged
  mount.rpcrdma "127.0.0.1:$export_dir" logged -o "proto=tcp,logfile=$mount_dir/log"
  freeze_server
  for _ in 1 2; do
    pid=$(mount_pid "$work/logged")
    kill -KILL "$pid"
    wait_until 'a successor' mount_is ".pid != null and .pid != $pid" "$work/logged"
  done
  kill -CONT "$server_pid"
  await_record "$export_dir/log" took_over >/dev/null
  unmount_export "$work/logged"
}

test_a_mount_keeps_no_log_in_itself() {
  start_server
  ln -s mnt link
  expect_match 'what it says' \
    "$(mount.rpcrdma "127.0.0.1:$export_dir" "$mount_dir" -o proto=tcp,logfile=link/log 2>&1)" \
    'logs to the journal'
  rpcrdmactl upgrade >/dev/null
  expect_equal 'the files' "$(ls "$mount_dir")" ''
}

test_a_forced_unmount_of_a_bind_mount_loses_no_data() {
  local pid writer
  start_server
  mount_export proto=softrdma
  pid=$(keeper_pid)
  mkdir "$second_dir"
  mount --bind "$mount_dir" "$second_dir"
  touch "$mount_dir/file"
  waiter close "$mount_dir/file" &
  writer=$!
  wait_until 'the writer to be ready' is_stopped "$writer"
  crash_server
  kill -CONT "$writer"
  wait_until 'the data to be queued' mount_is '.unwritten_bytes == 4096'
  umount --force --no-canonicalize "$second_dir"
  wait "$writer" || true
  await_record "$mount_log" draining >/dev/null
  kill -KILL "$(mount_pid)"
  await_record "$mount_log" draining 2 >/dev/null
  start_server
  wait_until 'the keeper to end' is_gone "$pid"
  expect_equal 'the size' "$(stat -c %s "$export_dir/file")" 4096
  umount "$mount_dir"
}

run_tests "$@"
