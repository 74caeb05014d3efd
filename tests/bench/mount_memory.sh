#!/usr/bin/env bash
# The memory of a mount's process through a long write and a long walk. See docs/performance.md.
# As root: [GIBIBYTES=20] [FILES=1000000] mount_memory.sh BUILD_DIRECTORY [NAME...]
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../system/harness.sh"

gibibytes=${GIBIBYTES:-20}
files=${FILES:-1000000}

serve_and_mount() {
  start_server
  mount_export proto=softrdma
  client_pid=$(mount_pid)
}

# report LABEL
report() {
  awk -v label="$1" '{ size[$1] = $2 / 1024 }
    END { printf "%s: %.0f MiB resident, %.0f MiB at its peak\n", label, size["VmRSS:"], size["VmHWM:"] }' \
    "/proc/$client_pid/status"
}

has_grown_to() {
  (($(stat -c %s "$export_dir/file") >= $1 << 30))
}

# One file, opened once. What has arrived is discarded behind the server, so no disk is needed.
test_write() {
  local written writer
  mount -t tmpfs tmpfs "$export_dir"
  touch "$export_dir/file"
  serve_and_mount
  report 'just mounted'
  dd if=/dev/zero of="$mount_dir/file" bs=1M count=$((gibibytes << 10)) status=none &
  writer=$!
  for ((written = 1; written <= gibibytes; written++)); do
    wait_until "$written GiB to arrive" has_grown_to "$written"
    report "$written GiB written"
    fallocate --punch-hole --length "${written}GiB" "$export_dir/file"
  done
  wait "$writer"
}

# Each thread writes 1 MiB to a file of its own, while the server pauses for 3 s.
test_many_writers() {
  mount -t tmpfs tmpfs "$export_dir"
  serve_and_mount
  ulimit -n 4096
  python3 - "$mount_dir" "$server_pid" <<'EOF'
import os, signal, sys, threading, time
block = b'x' * (1 << 20)
files = [os.open(f'{sys.argv[1]}/{number}', os.O_WRONLY | os.O_CREAT) for number in range(1000)]
os.kill(int(sys.argv[2]), signal.SIGSTOP)
for file in files:
    threading.Thread(target=lambda file=file: (os.write(file, block), os.close(file))).start()
time.sleep(3)
os.kill(int(sys.argv[2]), signal.SIGCONT)
EOF
  report '1,000 writers'
}

# make_files DIRECTORIES: not hard links, which the mount would know for one file.
make_files() {
  perl -e 'my ($root, $files, $directories) = @ARGV;
    mkdir "$root/$_" or die $! for 0 .. $directories - 1;
    for my $number (1 .. $files) {
      open my $file, ">", sprintf "%s/%d/file-%07d", $root, $number % $directories, $number or die $!;
    }' "$export_dir" "$files" "$1"
}

count_kernel_inodes() {
  awk '$1 == "fuse_inode" { print $2 }' /proc/slabinfo
}

# walk DIRECTORIES: asking for the size makes find stat each file.
walk() {
  local seen=0
  mount -t tmpfs -o nr_inodes=0 tmpfs "$export_dir"
  make_files "$1"
  serve_and_mount
  while read -r seen; do
    report "$seen files walked, $(count_kernel_inodes) FUSE inodes in the kernel"
    ((seen < files)) || break
  done < <(find "$mount_dir" -type f -printf '%s %p\n' | perl -sne '$| = 1; print "$.\n" unless $. % $step' -- -step=$((files / 10)))
  wait $!
  expect_equal 'the number of files' "$seen" "$files"
}

test_walk_many_directories() { walk 1000; }

test_walk_one_directory() { walk 1; }

run_tests "$@"
