#!/usr/bin/env bash
# What delegations save a mount, and that nobody else can tell. Their timing is held by the client's
# unit tests, on a clock of their own.
# shellcheck disable=SC2119  # No scenario here has arguments.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/scenario.sh
source "$(dirname "$0")/../scenario.sh"

files=200

# make_files DIRECTORY: they are older than their directory, as after a copy.
make_files() {
  local number
  mkdir "$1"
  for ((number = 1; number <= files; number++)); do
    printf '%*s\n' $((number * 100)) "$number" >"$1/$number"
  done
  touch "$1"
}

read_files() {
  (cd "$1" && seq "$files" | shuf --random-source=/bin/sh | xargs cat | cksum)
}

test_a_small_file_costs_one_call_and_then_none() {
  make_files "$export_dir/set"
  start_server
  mount_export proto=softrdma,actimeo=1
  stat "$mount_dir"/set/* >/dev/null
  expect_json "$(calls_for read_files "$mount_dir/set")" ".OPEN <= $files" '.READ == null' \
    "(.CLOSE // 0) < $files / 10"
  mount_is ".delegations == $files"
  sleep 1.1 # Until every cached attribute and name has timed out.
  expect_json "$(calls_for read_files "$mount_dir/set")" '.OPEN == null' '.all - (.READ // 0) < 20'
  expect_equal 'the files' "$(read_files "$mount_dir/set")" "$(read_files "$export_dir/set")"
  expect_json "$(calls_for rm -r "$mount_dir/set")" ".all < $files * 1.15"
  wait_until 'the returns' mount_is '.delegations == 0'
}

describe_tree() {
  (cd "$1" && find . -type f -printf '%p %m %U:%G %T@ %s\n' | sort)
}

# A stall of 5 ms costs a file another call or two, so the bound leaves room for a busy machine.
test_unpacking_sends_data_and_attributes_together() {
  local user
  make_files set
  chmod 640 set/1*
  tar -cf set.tar --owner=5 --group=6 --mtime=2020-01-01 set
  chmod 777 "$export_dir"
  start_server
  mount_export proto=softrdma
  for user in 0 1000; do
    install -d -o "$user" "local.$user" "$mount_dir/$user"
    as_user "$user" tar -xf set.tar -C "local.$user"
    expect_json "$(calls_for as_user "$user" tar -xf set.tar -C "$mount_dir/$user")" \
      ".OPEN == $files" "(.SETATTR // 0) < $files / 2" "(.CLOSE // 0) < $files / 4"
    diff <(describe_tree "local.$user") <(describe_tree "$export_dir/$user")
    expect_same_tree "local.$user" "$export_dir/$user"
  done
}

test_every_kind_of_user_recalls() {
  two_mounts actimeo=600
  mkdir old
  mount_export proto=tcp,vers=3 127.0.0.1 "$work/old"
  scenario <<'EOF'
def replace(path):
    put(path + '.new', b'new')
    os.rename(path + '.new', path)

for number, other in enumerate([there, 'old/file', disk]):
    for change in lambda path: put(path, b'new'), replace:
        name = f'.{number}.{change.__name__[:2]}'
        put(disk + name, b'old')
        before = status()
        expect('the file', get(here + name), b'old')
        expect('the grants', status()['delegations_granted'], before['delegations_granted'] + 1)
        change(other + name)
        wait_until('the recall', lambda: status()['delegations_recalled'] > before['delegations_recalled'])
        expect(f'the file after a change through {other}', get(here + name), b'new')

# Version 3 has no OPEN, so it sees a writer's data only after the close.
for number, other in enumerate([there, disk]):
    file = os.open(f'{here}.{number}', os.O_RDWR | os.O_CREAT)
    os.write(file, b'queued')
    expect(f'what {other} finds', get(f'{other}.{number}'), b'queued')
    os.close(file)
EOF
  unmount_export "$second_dir"
  unmount_export "$work/old"
}

# tar opens with O_NONBLOCK, so it fails on any file that still has a write lease.
test_files_that_were_written_and_read_are_left_to_the_servers_programs() {
  start_server
  mount_export proto=softrdma
  make_files "$mount_dir/set"
  read_files "$mount_dir/set" >/dev/null
  wait_until 'the write leases to end' has_no_write_lease
  tar -cf set.tar -C "$export_dir" set
  mount_is '.delegations_granted > 0'
}

has_no_write_lease() {
  ! grep -qE 'LEASE +\w+ +WRITE' /proc/locks
}

test_a_new_delegation_revives_no_right_that_a_reload_took_away() {
  install -m 600 -o 1000 /etc/hosts "$export_dir/secret"
  start_server
  mount_export proto=softrdma,actimeo=600
  cat "$mount_dir/secret" >/dev/null
  export_with rw,root_squash
  rpcrdmactl exports --reload >/dev/null
  wait_until 'the return' mount_is '.delegations == 0'
  as_user 1000 cat "$mount_dir/secret" >/dev/null
  mount_is '.delegations == 1'
  expect_error 'permission denied' cat "$mount_dir/secret"
}

# Python for the scenarios below. A thread would share the test's locks, so a child asks.
lock_helpers='
def calls():
    return sum(each["calls"] for name, each in status()["operations"].items() if name != "SEQUENCE")
def is_locked(path):
    probe = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], \"r+\"), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    prober.stdin.write(f"python3 -c {shlex.quote(probe)} {path} 2>/dev/null; echo $?\n".encode())
    return prober.stdout.readline() != b"0\n"
import shlex
prober = subprocess.Popen(["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
'

test_locks_are_local_until_somebody_else_comes() {
  two_mounts
  scenario <<EOF
$lock_helpers
for number, other in enumerate([there, disk]):
    put(f'{disk}.{number}', b'')
    first = os.open(f'{here}.{number}', os.O_RDWR)
    before = calls()
    second = os.open(f'{here}.{number}', os.O_RDWR)
    for _ in range(20):
        fcntl.lockf(second, fcntl.LOCK_SH)
        fcntl.lockf(second, fcntl.LOCK_UN)
    fcntl.lockf(second, fcntl.LOCK_EX, 10)
    expect('whether the locks cost calls', calls() - before < 5, True)
    expect(f'whether {other} finds it locked', is_locked(f'{other}.{number}'), True)
    fcntl.lockf(second, fcntl.LOCK_UN)
    expect(f'whether {other} still does', is_locked(f'{other}.{number}'), False)
EOF
  unmount_export "$second_dir"
}

test_a_successor_keeps_local_locks_and_returns_every_delegation() {
  make_files "$export_dir/set"
  two_mounts
  read_files "$mount_dir/set" >/dev/null
  scenario <<EOF
$lock_helpers
os.chmod(os.open(here + '.precedent', os.O_WRONLY | os.O_CREAT), 0o640)
first = os.open(here, os.O_RDWR | os.O_CREAT)
second = os.open(here, os.O_RDWR)
fcntl.lockf(second, fcntl.LOCK_EX)
new = os.open(here + '.new', os.O_WRONLY | os.O_CREAT)
expect('the LOCK calls', status()['operations'].get('LOCK', {}).get('calls', 0), 0)
freeze_server()
os.write(second, b'queued')
os.write(new, b'new')
os.chmod(new, 0o640)
before = status()['pid']
os.kill(before, signal.SIGKILL)
wait_until('a successor', lambda: status().get('pid', before) != before)
os.kill(server, signal.SIGCONT)
wait_until('the returns', lambda: status()['delegations'] == 0)
expect('the mode', os.stat(disk + '.new').st_mode & 0o777, 0o640)
expect('whether it is locked', is_locked(there), True)
expect('the files', (get(disk), get(disk + '.new')), (b'queued', b'new'))
for name in os.listdir('$export_dir/set'):
    put('$export_dir/set/' + name, b'')
expect('the recalls', status()['delegations_recalled'], 0)
expect('the calls to return them', status()['operations']['DELEGRETURN']['calls'] < $files / 4, True)
EOF
  unmount_export "$second_dir"
}

test_local_locks_outlast_the_server() {
  local stop holder
  two_mounts
  for stop in crash_server stop_server; do
    : >"$export_dir/$stop"
    exec {holder}<>"$mount_dir/$stop"
    expect_json "$(calls_for flock -n "$holder")" '.LOCK == null'
    "$stop"
    start_server {holder}>&-
    expect_equal "a rival's status" "$(flock -n "$second_dir/$stop" true || echo $?)" 1
    echo data >&"$holder"
    exec {holder}>&-
    expect_equal 'the file' "$(<"$export_dir/$stop")" data
  done
  expect_equal 'the lost locks' "$(count_records "$mount_log" lock_lost)" 0
  unmount_export "$second_dir"
}

run_tests "$@"
