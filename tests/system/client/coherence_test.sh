#!/usr/bin/env bash
# What the kernel shows of a file that another machine changes: its size, pages, times and name.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/scenario.sh
source "$(dirname "$0")/../scenario.sh"

# The file grows and shrinks by turns while it stays open and mapped here.
# expect_sizes_from_opens PATH
expect_sizes_from_opens() {
  scenario "$1" <<'EOF'
path = sys.argv[1]
put(disk, b'a' * 70000)
held = os.open(path, os.O_RDONLY)
for size in 5000, 25000, 100, 0, 70001, 4096:
    sent_size(held)
    put(disk, bytes([size % 251]) * size)
    opened = os.open(path, os.O_RDONLY)
    known = subprocess.check_output(['stat', '-L', '--cached=always', '-c%s', '/dev/stdin'], stdin=opened)
    expect('the size that the kernel has', int(known), size)
    expect('the size sent', sent_size(opened), size)
    expect('the bytes sent', get('sent'), get(disk))
    os.close(opened)
EOF
}

# Also on version 3.
test_an_open_sets_the_size_for_every_way_of_reading() {
  start_server
  mount_export proto=softrdma,actimeo=600
  expect_sizes_from_opens "$mount_dir/file"
}

test_an_open_sets_the_size_on_a_read_only_mount() {
  start_server
  mount_export proto=softrdma,actimeo=600,ro,default_permissions
  expect_sizes_from_opens "$mount_dir/file"
  unmount_export "$mount_dir"
  mount_export proto=softrdma,noac,ro,default_permissions
  expect_sizes_from_opens "$mount_dir/file"
}

test_an_open_sets_the_size_once_only_a_bind_mount_is_left() {
  local pid
  start_server
  mount_export proto=softrdma,actimeo=600
  pid=$(mount_pid)
  mkdir bound
  mount --bind "$mount_dir" bound
  umount "$mount_dir"
  expect_sizes_from_opens bound/file
  touch bound.file
  mount --bind bound/file bound.file
  umount bound
  expect_sizes_from_opens bound.file
  umount bound.file
  wait_until 'the process of the mount to end' is_gone "$pid"
}

test_a_lock_sets_the_size_and_the_offset_of_an_append() {
  two_mounts actimeo=600
  scenario <<'EOF'
put(there, b'a' * 65536)
ours, theirs = os.open(here, os.O_RDWR | os.O_APPEND), os.open(there, os.O_RDWR)
for size in 5000, 25000, 100:
    fcntl.lockf(theirs, fcntl.LOCK_EX)
    os.ftruncate(theirs, 0)
    os.pwrite(theirs, b'b' * size, 0)
    fcntl.lockf(theirs, fcntl.LOCK_UN)
    fcntl.lockf(ours, fcntl.LOCK_EX)
    expect('the size sent', sent_size(ours), size)
    os.write(ours, b'tail')
    expect('the offset', os.lseek(ours, 0, os.SEEK_CUR), size + 4)
    fcntl.lockf(ours, fcntl.LOCK_UN)
EOF
  unmount_export "$second_dir"
}

# Also on version 3.
test_a_file_that_stays_open_comes_to_show_another_clients_change() {
  start_server
  mount_export proto=softrdma,actimeo=1
  scenario <<'EOF'
put(disk, b'old' * 4096)
held = os.open(here, os.O_RDONLY)
for text in b'old', b'new', b'end':
    os.pwrite(os.open(disk, os.O_WRONLY), text, 0)
    wait_until('the change', lambda: os.pread(held, 3, 0) == text)
EOF
}

# Also on version 3.
test_a_forced_stat_asks_the_server_and_the_data_follows() {
  start_server
  mount_export proto=softrdma,actimeo=600
  scenario <<'EOF'
held = os.open(here, os.O_RDWR | os.O_CREAT)
os.write(held, b'ours' * 4096)
os.fsync(held)
put(disk, b'them' * 4000)
size = subprocess.check_output(['stat', '-L', '--cached=never', '-c%s', '/dev/stdin'], stdin=held)
expect('the size', int(size), 16000)
expect('the data', os.pread(held, 4, 0), b'them')
EOF
}

# Also on version 3.
test_a_direct_read_sees_past_the_size_that_the_kernel_had() {
  two_mounts actimeo=600
  scenario <<'EOF'
put(there, b'')
reader, writer = (os.open(path, os.O_RDWR | os.O_DIRECT) for path in (here, there))
block = mmap.mmap(-1, 4096)
for offset in range(0, 40960, 4096):
    os.pwrite(writer, block, offset)
    expect('the count', os.preadv(reader, [block], offset), 4096)
expect('the count through the pages', sent_size(os.open(here, os.O_RDONLY)), 40960)
os.ftruncate(writer, 4096)
expect('the count after a truncation', os.preadv(reader, [mmap.mmap(-1, 40960)], 0), 4096)
EOF
  unmount_export "$second_dir"
}

# Also on version 3.
test_a_failed_direct_write_shortens_nothing() {
  mount -t tmpfs -o size=1m tmpfs "$export_dir"
  start_server
  mount_export proto=softrdma,actimeo=600
  scenario <<'EOF'
block = mmap.mmap(-1, 4096)
for fails_with in 'ENOSPC', 'EFAULT':
    put(disk, b'')
    ours = os.open(here, os.O_RDWR)
    fcntl.fcntl(ours, fcntl.F_SETFL, os.O_DIRECT)
    put(disk, b't' * (1 << 20))
    if fails_with == 'ENOSPC':
        expect('the error', error_of(os.pwrite, ours, block, 1 << 20), fails_with)
    else:
        libc.pwrite(ours, ctypes.c_void_p(4096), 4096, ctypes.c_long(1 << 20))
        expect('the error', errno.errorcode[ctypes.get_errno()], fails_with)
    expect('the size', os.stat(disk).st_size, 1 << 20)
    os.ftruncate(ours, 0)
    expect('the size after ftruncate', os.stat(disk).st_size, 0)
    os.close(ours)
EOF
}

# From a PID namespace of its own, the mount cannot see which system call a request is for.
test_a_truncation_after_a_failed_direct_write_is_told_from_the_kernels_own() {
  local mounter
  mount -t tmpfs -o size=1m tmpfs "$export_dir"
  start_server
  # LeakSanitizer cannot find its threads in the /proc of another pid namespace.
  ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 \
    unshare --pid --fork mount.rpcrdma "127.0.0.1:$export_dir" "$mount_dir" \
    -n -o "proto=softrdma,actimeo=600,foreground,logfile=$mount_log" 2>/dev/null &
  mounter=$!
  await_record "$mount_log" mounted >/dev/null
  scenario <<'EOF'
block = mmap.mmap(-1, 4096)
put(disk, b'')
ours = os.open(here, os.O_RDWR | os.O_DIRECT)
put(disk, b't' * (1 << 20))
os.truncate(disk, 4 << 20)
expect('the error past the end', error_of(os.pwrite, ours, block, 4 << 20), 'ENOSPC')
expect('the size', os.stat(disk).st_size, 4 << 20)
os.close(os.open(here, os.O_RDONLY))
expect('the error in a hole', error_of(os.pwrite, ours, block, 2 << 20), 'ENOSPC')
os.ftruncate(ours, 0)
expect('the size after ftruncate', os.stat(disk).st_size, 0)
EOF
  umount "$mount_dir"
  wait "$mounter"
}

# Also on version 3.
test_times_and_names_come_after_the_data() {
  start_server
  mount_export proto=softrdma
  scenario <<'EOF'
ours = os.open(here, os.O_RDWR | os.O_CREAT)
os.ftruncate(ours, 8192)
view = mmap.mmap(ours, 8192)
for publish, text in (os.link, b'linked'), (os.rename, b'renamed'):
    view[:len(text)] = text
    os.pwrite(ours, text, 4096)
    publish(here, here + text.decode())
    data = get(disk + text.decode())
    expect('the data', (data[:len(text)], data[4096:][:len(text)]), (text, text))
view[:4] = b'last'
os.utime(ours, (1000, 1000))
view.close()
os.close(ours)
expect('the time', os.stat(disk + 'renamed').st_mtime, 1000)
EOF
}

test_a_write_that_asks_not_to_append_does_not() {
  start_server
  mount_export proto=softrdma
  scenario <<'EOF'
no_append = 0x20
put(disk, b'......')
ours = os.open(here, os.O_WRONLY | os.O_APPEND)
error = error_of(os.pwritev, ours, [b'at'], 2, no_append)
os.write(ours, b'end')
os.close(ours)
expect('the file', get(disk), b'......end' if error == 'ENOTSUP' else b'..at..end')
EOF
}

# Also on version 3.
test_a_write_clears_set_id_bits_at_once() {
  install -m 6777 /dev/null "$export_dir/file"
  start_server
  mount_export proto=softrdma,actimeo=600
  scenario <<'EOF'
os.setuid(1234)
ours = os.open(here, os.O_WRONLY)
expect('the mode', os.fstat(ours).st_mode & 0o7777, 0o6777)
os.write(ours, b'x')
expect('the mode', subprocess.check_output(['stat', '-c%a', here]), b'777\n')
EOF
}

# The kernel keeps no names from a directory that some may not search, so ours is the only cache.
# Also on version 3.
test_an_exclusive_create_is_never_refused_from_a_cache() {
  mkdir -m 700 "$export_dir/private"
  start_server
  mount_export proto=softrdma,actimeo=600,nocto
  scenario "$mount_dir/private/lock" "$export_dir/private/lock" <<'EOF'
lock, on_disk = sys.argv[1:]
for make, remove in (lambda path: open(path, 'x'), os.unlink), (os.mkdir, os.rmdir):
    make(lock)
    os.stat(lock)
    remove(on_disk)
    make(lock)
    remove(lock)
EOF
}

# Also on version 3.
test_an_open_gets_the_file_that_has_the_name_now() {
  two_mounts actimeo=600
  scenario <<'EOF'
put(disk, b'0')
for number in range(1, 20):
    held = os.open(here, os.O_RDONLY)
    os.link(there, f'{there}.{number}')
    put(there + '.new', b'%d' % number)
    os.rename(there + '.new', there)
    expect('the file', get(here), b'%d' % number)
    expect('the file that was open', get(f'/proc/self/fd/{held}'), b'%d' % (number - 1))
EOF
  unmount_export "$second_dir"
}

# Also on version 3.
test_a_name_that_is_replaced_all_the_time_always_opens() {
  two_mounts
  scenario <<'EOF'
put(there, b'x')
replacer = os.fork()
while replacer == 0:
    put(there + '.new', b'x')
    os.rename(there + '.new', there)
try:
    for flags in [os.O_RDONLY, os.O_RDWR | os.O_CREAT, os.O_RDWR | os.O_TRUNC] * 500:
        os.close(os.open(here, flags))
finally:
    os.kill(replacer, signal.SIGKILL)
    os.wait()
EOF
  unmount_export "$second_dir"
}

# Also on version 3.
test_what_is_in_use_outlives_its_name() {
  start_server
  mount_export proto=softrdma,actimeo=0
  scenario <<'EOF'
os.mkfifo(here)
fifo = os.open(here, os.O_RDWR)
os.unlink(here)
expect('the links of a FIFO', os.fstat(fifo).st_nlink, 0)
os.mkdir(here)
directory = os.open(here, os.O_RDONLY)
os.rmdir(here)
expect('the links of a directory', os.fstat(directory).st_nlink, 0)
EOF
}

test_a_flock_is_free_once_its_close_has_returned() {
  two_mounts
  scenario <<'EOF'
put(there, b'')
theirs = os.open(there, os.O_RDWR)
for _ in range(100):
    ours = os.open(here, os.O_RDWR)
    fcntl.flock(ours, fcntl.LOCK_EX)
    os.close(ours)
    fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
    fcntl.flock(theirs, fcntl.LOCK_UN)
ours = os.open(here, os.O_RDWR)
fcntl.flock(ours, fcntl.LOCK_EX)
os.close(os.dup(ours))
expect('the outcome after the close of a copy',
       error_of(fcntl.flock, theirs, fcntl.LOCK_EX | fcntl.LOCK_NB), 'EAGAIN')
EOF
  unmount_export "$second_dir"
}

test_an_old_mapping_is_not_written_back_after_its_lock_was_lost() {
  start_server
  mount_export proto=softrdma
  scenario <<'EOF' &
put(disk, b'.' * 4096)
old = os.open(here, os.O_RDWR)
fcntl.lockf(old, fcntl.LOCK_EX)
old_view = mmap.mmap(old, 4096)
put('locked', old_view[:1])
wait_until('the loss', lambda: b'lock_lost' in get('logs/mount.json'))
error_of(fcntl.lockf, old, fcntl.LOCK_UN)
new = os.open(here, os.O_RDWR)
new_view = mmap.mmap(new, 4096)
expect('the first byte', new_view[:1], b'.')
old_view[:5] = b'stale'
expect('the outcome of msync', error_of(new_view.flush), 'EIO')
expect('the file', get(disk), b'.' * 4096)
wait_until('the page to be dropped', lambda: os.pread(new, 5, 0) == b'.....')
EOF
  local holder=$!
  wait_until 'the lock' test -s locked
  crash_server
  rm -r state/clients
  start_server
  wait "$holder"
}

# With a coarse clock the mount cannot tell its own change from another's, and reads the file again.
has_fine_timestamps() {
  scenario <<'EOF'
file = os.open(disk + '.probe', os.O_WRONLY | os.O_CREAT)
times = {os.write(file, b'x') and os.fstat(file).st_ctime_ns for _ in range(100)}
sys.exit(len(times) < 100)
EOF
}

# The kernel may take back a page whenever it likes, so a round that reads again is repeated.
# Also on version 3.
test_own_writes_are_read_back_with_no_call() {
  local fine=yes
  has_fine_timestamps || fine=no
  start_server
  mount_export proto=softrdma
  scenario "$fine" <<'EOF'
def reads_nothing():
    before = bytes_read()
    for size, piece in (3, 3), (100000, 1000), (3000001, 1 << 20):
        data = os.urandom(size)
        with open(here, 'wb', buffering=0) as file:
            for start in range(0, size, piece):
                file.write(data[start:start + piece])
            expect('the size', os.fstat(file.fileno()).st_size, size)
        expect('the data', get(here), data)
    return bytes_read() == before or sys.argv[1] == 'no'
wait_until('a round with no READ', reads_nothing)
EOF
}

test_an_unchanged_file_is_read_under_a_lock_with_no_call() {
  head -c 3000000 /dev/urandom >"$export_dir/file"
  start_server
  mount_export proto=softrdma
  scenario <<'EOF'
def reads_nothing():
    before = bytes_read()
    with open(here, 'r+b') as file:
        for kind in fcntl.LOCK_SH, fcntl.LOCK_EX:
            fcntl.flock(file, kind)
            expect('the data', os.pread(file.fileno(), 1 << 22, 0), get(disk))
            fcntl.flock(file, fcntl.LOCK_UN)
            os.lseek(file.fileno(), 0, os.SEEK_HOLE)
    return bytes_read() == before
wait_until('a round with no READ', reads_nothing)
EOF
}

test_a_fault_fetches_little_and_a_stream_much() {
  truncate -s 256M "$export_dir/file"
  start_server
  mount_export proto=softrdma
  scenario <<'EOF'
view = mmap.mmap(os.open(here, os.O_RDONLY), 0, access=mmap.ACCESS_READ)
for place in range(10):
    view[(64 + place * 7 % 10 * 16) << 20]
expect('the bytes for ten faults, in 256 KiB', bytes_read() // (256 << 10) < 10, True)
EOF
  expect_json "$(calls_for dd if="$mount_dir/file" bs=128k count=256 status=none)" '.READ < 128'
}

# Also on version 3.
test_a_new_default_acl_leaves_the_servers_mode_alone() {
  start_server
  mount_export proto=softrdma,actimeo=600
  scenario <<'EOF'
import struct
os.mkdir(here, 0o700)
os.stat(here)
os.chmod(disk, 0o755)
entries = b''.join(struct.pack('<HHi', tag, 7, -1) for tag in (0x01, 0x04, 0x20))
os.setxattr(here, 'system.posix_acl_default', struct.pack('<I', 2) + entries)
expect('the mode', oct(os.stat(disk).st_mode & 0o777), '0o755')
EOF
}

run_tests "$@"
