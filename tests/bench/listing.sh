#!/usr/bin/env bash
# How the time and memory of a listing grow with the directory. See docs/performance.md.
# As root: [SIZES='10000 100000 1000000'] listing.sh BUILD_DIRECTORY [NAME...]
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../system/harness.sh"

# grow_directory FROM TO: hard links, which are much cheaper than files. ext4 allows 65,000 to each.
grow_directory() {
  perl -e 'my ($from, $to) = splice @ARGV, 1;
    chdir $ARGV[0] or die $!;
    for my $number ($from .. $to - 1) {
      my $first = sprintf "entry-%07d", $number - $number % 50000;
      if ($number % 50000) { link $first, sprintf "entry-%07d", $number or die $! }
      else { open my $file, ">", $first or die $! }
    }' "$export_dir" "$@"
}

# Each size gets a new server, whose peak memory and processor time are then the listing's own.
measure() {
  local size made=0 listed started stat
  for size in ${SIZES:-10000 100000 1000000}; do
    grow_directory "$made" "$size"
    made=$size
    start_server
    mount_export proto=softrdma
    started=${EPOCHREALTIME/./}
    listed=$(find "$mount_dir" -mindepth 1 -printf '%f\n' | sort -u | wc -l)
    read -ra stat <"/proc/$server_pid/stat"
    expect_equal 'the number of names' "$listed" "$size"
    printf '%s, %7d names: %6d ms; server: %6d ms of processor, %d KiB at its peak\n' "$1" "$size" \
      $(((${EPOCHREALTIME/./} - started) / 1000)) $(((stat[13] + stat[14]) * 1000 / $(getconf CLK_TCK))) \
      "$(awk '$1 == "VmHWM:" { print $2 }' "/proc/$server_pid/status")"
    unmount_export "$mount_dir"
    stop_server TERM
  done
}

test_tmpfs() {
  mount -t tmpfs -o nr_inodes=0 tmpfs "$export_dir"
  measure tmpfs
}

test_ext4() {
  need mkfs.ext4
  truncate --size 256M "$work/ext4.img"
  mkfs.ext4 -q -b 4096 "$work/ext4.img"
  mount -o loop "$work/ext4.img" "$export_dir"
  rmdir "$export_dir/lost+found"
  measure ext4
}

run_tests "$@"
