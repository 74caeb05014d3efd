#!/usr/bin/env bash
# Appends from several nodes, and from the server itself.
# shellcheck disable=SC2119  # No scenario here has arguments.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=tests/system/scenario.sh
source "$(dirname "$0")/../scenario.sh"

# append_everywhere [COMMAND...]: five writers append numbered lines, of lengths that cross pages at
# every place, for as long as the command runs and until each has written 300. Then every line must
# be in the file once, whole, and in its writer's order.
append_everywhere() {
  local writers
  touch "$export_dir/file"
  scenario <<'EOF' &
import multiprocessing

def line(name, number):
    return f'{name} {number} '.encode() + b'x' * (number * 37 % 900) + b'\n'

def write(name, path, flags):
    file, number = os.open(path, os.O_WRONLY | os.O_APPEND | flags), 0
    while number < 300 or not os.path.exists('enough'):
        os.write(file, line(name, number))
        number += 1
        if number % 50 == 0:
            os.close(file)
            file = os.open(path, os.O_WRONLY | os.O_APPEND | flags)
        if path == disk:  # It would outrun the others by gigabytes.
            error_of(os.statvfs, there)
    os.close(file)
    return number

ways = [('a', here, 0), ('b', here, 0), ('c', there, 0), ('d', there, os.O_DIRECT), ('e', disk, os.O_SYNC)]
with multiprocessing.Pool(len(ways)) as pool:
    counts = pool.starmap(write, ways, 1)
lines = get(disk).splitlines(keepends=True)
for (name, _, _), count in zip(ways, counts):
    own = [text for text in lines if text.startswith(f'{name} '.encode())]
    wrong = [number for number, text in enumerate(own) if text != line(name, number)]
    expect(f'the first wrong lines of {name}', [(number, len(own[number]), own[number][:20]) for number in wrong[:3]], [])
    expect(f'the number of lines of {name}', len(own), count)
expect('the number of lines', len(lines), sum(counts))
for path in here, there:
    expect(f'whether {path} shows the same', get(path) == get(disk), True)
EOF
  writers=$!
  "${@:-true}"
  touch enough
  wait "$writers"
  unmount_export "$second_dir"
}

count_lines() {
  grep -ac '^d ' "$export_dir/file" || true
}

has_more_lines_than() {
  (($(count_lines) > $1))
}

# between_appends COUNT COMMAND...
between_appends() {
  for _ in $(seq "$1"); do
    wait_until 'more appends' has_more_lines_than "$(($(count_lines) + 20))"
    "${@:2}"
  done
}

replace_workers() {
  local point pid
  for point in "$mount_dir" "$second_dir"; do
    pid=$(mount_pid "$point")
    kill -KILL "$pid"
    wait_until 'a successor' mount_is ".pid != null and .pid != $pid" "$point"
  done
}

replace_server() {
  crash_server
  start_server
}

# Also on version 3.
test_no_append_overwrites_another() {
  two_mounts
  append_everywhere
}

# Also on version 3.
test_each_append_lands_once_though_workers_are_killed() {
  two_mounts
  append_everywhere between_appends "${RPCRDMA_KILLS:-6}" replace_workers
}

# Also on version 3.
test_each_append_lands_once_though_the_server_is_killed() {
  two_mounts
  append_everywhere between_appends "${RPCRDMA_KILLS:-4}" replace_server
}

# The mount has a write delegation, which nothing enforces meanwhile.
test_a_sole_appender_spares_what_was_appended_while_the_server_was_down() {
  local writer
  start_server
  mount_export proto=softrdma
  scenario <<'EOF' &
file = os.open(here, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
os.write(file, b'before\n')
os.fsync(file)
freeze_server()
os.write(file, b'after\n')
put('queued', b'')
os.close(file)
EOF
  writer=$!
  wait_until 'the second line' test -e queued
  crash_server
  echo local >>"$export_dir/file"
  start_server
  wait "$writer"
  expect_equal 'the file' "$(<"$export_dir/file")" $'before\nlocal\nafter'
}

# Also on version 3.
test_an_append_follows_a_truncation_on_another_node() {
  two_mounts actimeo=600
  echo first >"$export_dir/file"
  scenario <<'EOF'
file = os.open(here, os.O_RDWR | os.O_APPEND)
os.truncate(there, 0)
os.write(file, b'second\n')
os.fsync(file)
expect('the file', get(disk), b'second\n')
expect('the file on the mount', get(here), b'second\n')
EOF
}

# Also on version 3.
test_a_direct_write_does_not_overtake_an_append() {
  two_mounts
  echo first >"$export_dir/file"
  scenario <<'EOF'
other_user = os.open(there, os.O_RDONLY)
log, direct = os.open(here, os.O_WRONLY | os.O_APPEND), os.open(here, os.O_WRONLY | os.O_DIRECT)
page, expected = mmap.mmap(-1, 4096), b'first\n'
page[:] = b'x' * len(page)
for offset in range(4096, 1 << 16, 8192):
    os.write(log, b'next\n')
    os.pwrite(direct, page, offset)
    expected = (expected + b'next\n').ljust(offset, b'\0') + page[:]
os.fsync(log)
expect('whether the file is right', get(disk) == expected, True)
EOF
  unmount_export "$second_dir"
}

# Also on version 3.
test_a_reader_that_follows_the_file_sees_appends_where_they_land() {
  two_mounts actimeo=600
  touch "$export_dir/file"
  scenario <<'EOF'
theirs, ours = (os.open(path, os.O_WRONLY | os.O_APPEND) for path in (there, here))
reader, seen = os.open(here, os.O_RDONLY), b''
for number in range(20):
    os.write(theirs, b'theirs %d\n' % number)
    os.fsync(theirs)
    os.write(ours, b'ours %d\n' % number)
    # One byte is within the kernel's size, so the kernel asks nothing before it reads that.
    seen += os.read(reader, 1 if number else 4096)
    seen += os.read(reader, 4096)
os.fsync(ours)
expect('what was read', seen, get(disk))
EOF
  unmount_export "$second_dir"
}

run_tests "$@"
