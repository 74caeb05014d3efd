#!/usr/bin/env bash
# Queued data: when it leaves, and that no shortage in the mount's process loses it or hangs a user.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/scenario.sh
source "$(dirname "$0")/../scenario.sh"

# Also on version 3.
test_write_wait_returns_with_the_data_at_the_server_or_with_its_error() {
  mount -t tmpfs -o size=1m tmpfs "$export_dir"
  start_server
  mount_export proto=softrdma,write=wait
  scenario <<'EOF'
ours = os.open(here, os.O_WRONLY | os.O_CREAT)
for count in range(1, 257):
    os.write(ours, b'x' * 4096)
    expect('the size at the server', os.stat(disk).st_size, count * 4096)
expect('the error', error_of(os.write, ours, b'x'), 'ENOSPC')
EOF
}

# Also on version 3.
test_a_synchronous_write_returns_with_its_error() {
  mount -t tmpfs -o size=64k tmpfs "$export_dir"
  start_server
  mount_export proto=softrdma
  scenario <<'EOF'
ours = os.open(here, os.O_WRONLY | os.O_CREAT | os.O_DSYNC)
os.write(ours, b'x' * 65536)
expect('the unwritten bytes', status()['unwritten_bytes'], 0)
expect('the error', error_of(os.write, ours, b'x'), 'ENOSPC')
EOF
}

# Also on version 3.
test_large_writes_are_sent_with_no_copy_where_there_are_windows() {
  local mode
  start_server
  for mode in windows pool; do
    mount_export "proto=softrdma,memreg=$mode"
    scenario "$mode" <<'EOF'
ours = os.open(here, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
blocks = [os.urandom(size) for size in [1 << 20, 65536] * 20]
for block in blocks:
    os.write(ours, block)
    os.fsync(ours)
expect('the file', get(disk) == b''.join(blocks), True)
in_place = status()['memory']['in_place']
expect(f'whether {in_place} WRITEs in place are right',
       in_place >= 30 if sys.argv[1] == 'windows' else in_place == 0, True)
EOF
    unmount_export
  done
}

test_a_process_that_gets_no_more_memory_or_threads_loses_nothing() {
  start_server
  mount_export proto=softrdma
  scenario "$(mount_pid)" <<'EOF'
import resource
mount = int(sys.argv[1])
sanitized = b'libclang_rt' in get(f'/proc/{mount}/maps') or b'__asan' in get(f'/proc/{mount}/exe')
ours = os.open(here, os.O_RDWR | os.O_CREAT)
os.write(ours, b'first')
used = int(get(f'/proc/{mount}/statm').split()[0]) * mmap.PAGESIZE
if not sanitized:  # Its allocator ends the process by itself.
    resource.prlimit(mount, resource.RLIMIT_AS, (used + (1 << 20), resource.RLIM_INFINITY))
fcntl.lockf(ours, fcntl.LOCK_EX)
block = os.urandom(1 << 20)
for _ in range(200):
    os.write(ours, block)
os.close(ours)
expect('the data is whole', get(disk) == b'first' + block * 200, True)
expect('the log tells of it', sanitized or b'memory_short' in get('logs/mount.json'), True)
EOF
}

# The writers fill write-behind, and then all that the mount will read of the kernel's queue.
test_a_killed_process_ends_behind_more_writers_than_there_is_room_for() {
  start_server
  mount_export proto=softrdma
  scenario <<'EOF'
block = b'x' * (1 << 20)
files = [os.open(f'{here}{number}', os.O_WRONLY | os.O_CREAT) for number in range(250)]
victim = subprocess.Popen(['cat'], stdin=subprocess.PIPE, stdout=files[0])
freeze_server()
writers = [threading.Thread(target=os.write, args=(file, block)) for file in files]
for writer in writers:
    writer.start()
wait_until('the mount to be full', lambda: status()['unwritten_bytes'] >= 170 << 20)
expect('the unwritten MiB are under 200', status()['unwritten_bytes'] < 200 << 20, True)
victim.kill()
victim.wait()
os.kill(server, signal.SIGCONT)
for number, writer in enumerate(writers):
    writer.join()
    os.close(files[number])
    expect('a file is whole', get(f'{disk}{number}') == block, True)
EOF
}

test_a_wait_for_mapped_pages_can_be_killed() {
  start_server
  mount_export proto=softrdma
  scenario <<'EOF'
put(disk, b'.' * 4096)
filler = os.open(here + '.filler', os.O_WRONLY | os.O_CREAT)
child = os.fork()
if child == 0:
    view = mmap.mmap(os.open(here, os.O_RDWR), 4096)
    view[:4] = b'kept'
    os.kill(os.getpid(), signal.SIGSTOP)
    view.flush()
    os._exit(0)
os.waitpid(child, os.WUNTRACED)
freeze_server()
os.write(filler, b'x' * (128 << 20))
os.kill(child, signal.SIGCONT)
wait_until('the page to arrive', lambda: status()['unwritten_bytes'] > 128 << 20)
os.kill(child, signal.SIGKILL)
os.waitpid(child, 0)
os.kill(server, signal.SIGCONT)
wait_until('the page to reach the server', lambda: get(disk)[:4] == b'kept')
EOF
}

# Some of the mount's threads wait for its own replies, and those cannot be killed.
test_a_mount_that_is_killed_at_work_strands_nobody() {
  local pid round
  start_server
  for round in {1..8}; do
    mount_export "proto=softrdma$( ((round % 2)) || echo ,noac,default_permissions)"
    pid=$(mount_pid)
    scenario "$pid" "$round" "$(keeper_pid)" <<'EOF'
mount, opens = int(sys.argv[1]), []
put(disk, b'.' * (1 << 20))
held = os.open(here, os.O_RDWR)

def work(step):
    while not error_of(step):
        pass

def change_and_open():
    os.pwrite(os.open(disk, os.O_WRONLY), os.urandom(1), 0)
    opens.append(os.close(os.open(here, os.O_RDONLY)))

steps = change_and_open, lambda: os.pread(held, 1 << 20, 0), lambda: os.pwrite(held, b'x', 9)
workers = [threading.Thread(target=work, args=(step,), daemon=True) for step in steps]
for worker in workers:
    worker.start()
wait_until('some opens', lambda: len(opens) > 5 * int(sys.argv[2]))
keeper = int(sys.argv[3])
for process, number in (keeper, signal.SIGSTOP), (mount, signal.SIGSTOP), (keeper, signal.SIGKILL), (mount, signal.SIGKILL):
    os.kill(process, number)
wait_until('an error', lambda: not workers[0].is_alive() and not workers[2].is_alive())
os._exit(0)
EOF
    wait_until 'the process of the mount to end' is_gone "$pid"
    umount "$mount_dir"
  done
}

run_tests "$@"
