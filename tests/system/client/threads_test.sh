#!/usr/bin/env bash
# A mount's data on several threads.
# shellcheck disable=SC2119  # No scenario here has arguments.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/scenario.sh
source "$(dirname "$0")/../scenario.sh"

test_copy_threads_serve_several_readers_through_a_takeover() {
  start_server
  mount_export proto=softrdma,copy_threads=2
  scenario <<'EOF'
data = os.urandom(16 << 20)
put(disk, data)
wrong, done = [], threading.Event()

def read(flags, first):
    file, piece = os.open(here, flags), mmap.mmap(-1, 1 << 20)
    while not done.is_set():
        for index in range(first, first + 16):
            offset = index % 16 << 20
            os.posix_fadvise(file, offset, len(piece), os.POSIX_FADV_DONTNEED)
            if error_of(os.preadv, file, [piece], offset) or piece[:] != data[offset:offset + len(piece)]:
                wrong.append(offset)

def has_copy_thread(pid):
    with contextlib.suppress(OSError):
        return b'copy\n' in [get(f'/proc/{pid}/task/{task}/comm') for task in os.listdir(f'/proc/{pid}/task')]

readers = [threading.Thread(target=read, args=(flags, 3 * index), daemon=True)
           for index, flags in enumerate([os.O_DIRECT] * 3 + [0] * 2)]
for reader in readers:
    reader.start()
for _ in range(4):
    worker = status()['pid']
    wait_until('a copy thread', lambda: has_copy_thread(worker))
    os.kill(worker, signal.SIGKILL)
    wait_until('a successor', lambda: status().get('pid', worker) != worker)
done.set()
for reader in readers:
    reader.join()
expect('the offsets that were read wrongly', wrong, [])
EOF
}

# Also on version 3.
test_read_threads_count_their_calls_and_hand_them_back_in_an_outage() {
  start_server
  mount_export proto=tcp,copy_threads=2
  scenario <<'EOF'
data = os.urandom(8 << 20)
put(disk, data)
file, piece = os.open(here, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, len(data))
worker = status()['pid']

def is_whole():
    piece[:] = bytes(len(data))
    return os.preadv(file, [piece], 0) == len(data) and piece[:] == data

def read_until_threads_take_part():
    expect('whether the data is right', is_whole(), True)
    with contextlib.suppress(OSError):
        return [get(f'/proc/{worker}/task/{task}/comm') for task in os.listdir(f'/proc/{worker}/task')].count(b'read\n') == 2

wait_until('two read threads', read_until_threads_take_part)
before = status()['calls']
expect('whether the data is right', is_whole(), True)
expect('whether all calls are counted', status()['calls'] - before >= 8, True)

results = []
reader = threading.Thread(target=lambda: results.append(is_whole()))
freeze_server()
reader.start()
wait_until('the calls', lambda: status()['waiting'] >= 8)
subprocess.run(['rpcrdmactl', 'reconnect', os.path.dirname(here)], stdout=subprocess.DEVNULL, check=True)
os.kill(server, signal.SIGCONT)
reader.join()
expect('whether the data is right', results, [True])
EOF
}

test_copy_threads_serve_several_writers_through_a_takeover() {
  start_server
  mount_export proto=softrdma,copy_threads=2
  scenario <<'EOF'
piece, done, counts = mmap.mmap(-1, 4 << 20), threading.Event(), {}
piece[:] = os.urandom(len(piece))

def write(name):
    file = os.open(here + name, os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    while not done.is_set():
        counts[name] = counts.get(name, 0) + 1
        os.pwrite(file, piece, counts[name] % 4 * len(piece))

def has_copy_thread(pid):
    with contextlib.suppress(OSError):
        return b'copy\n' in [get(f'/proc/{pid}/task/{task}/comm') for task in os.listdir(f'/proc/{pid}/task')]

writers = [threading.Thread(target=write, args=(name,), daemon=True) for name in 'ab']
for writer in writers:
    writer.start()
for _ in range(4):
    worker = status()['pid']
    wait_until('a copy thread', lambda: has_copy_thread(worker) and min(counts.values()) > 4)
    os.kill(worker, signal.SIGKILL)
    wait_until('a successor', lambda: status().get('pid', worker) != worker)
expect('whether each still writes', [writer.is_alive() for writer in writers], [True, True])
done.set()
for name, writer in zip('ab', writers):
    writer.join()
    expect('whether the file is whole', get(disk + name) == 4 * piece[:], True)
EOF
}

test_direct_writes_to_one_file_run_side_by_side() {
  start_server
  mount_export proto=softrdma
  scenario <<'EOF'
put(disk, bytes(4 << 12))
file, page = os.open(here, os.O_WRONLY | os.O_DIRECT), mmap.mmap(-1, 1 << 12)
page[:] = b'x' * len(page)
os.pwrite(file, page, 0)
writers = [threading.Thread(target=os.pwrite, args=(file, page, index << 12)) for index in range(4)]
freeze_server()
for writer in writers:
    writer.start()
wait_until('all four calls', lambda: status()['waiting'] >= 4)
os.kill(server, signal.SIGCONT)
for writer in writers:
    writer.join()
with mmap.mmap(os.open(here, os.O_RDONLY), 4 << 12, prot=mmap.PROT_READ) as mapped:
    expect('the mapping', mapped[:], 4 * page[:])
    fcntl.fcntl(file, fcntl.F_SETFL, 0)
    os.pwrite(file, b'new', 5)
    expect('the mapping after a write', mapped[4:9], b'xnewx')
expect('the file', get(disk)[4:9], b'xnewx')
EOF
}

run_tests "$@"
