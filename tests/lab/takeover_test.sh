#!/usr/bin/env bash
# Workers are killed and upgraded on Soft-RoCE, under the concurrency checker. RPCRDMA_KILLS and
# RPCRDMA_UPGRADES make the runs long.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"

second=/srv/second
kills=${RPCRDMA_KILLS:-4} upgrades=${RPCRDMA_UPGRADES:-1}

replace_workers() {
  mount_ours 192.0.2.2 vers=4.2,proto=rdma,copy_threads=2
  on client mount --mkdir -t rpcrdma -o vers=4.2,proto=rdma "192.0.2.2:$export_dir" "$second"
  on client start_daemon checker concurrency_checker "$mount_dir" "$second" --passes 0 --operations 3 \
    --workloads handover,locks,append --processes 1 --bystanders 0 --timeout "$RPCRDMA_TEST_TIMEOUT"
  RPCRDMA_TEST_TIMEOUT=$((RPCRDMA_TEST_TIMEOUT + 10 * (kills + upgrades))) \
    on client /lab/source/tests/system/programs/replace_workers.py "$mount_dir" "$second" \
    --kills "$kills" --upgrades "$upgrades" --gap 2
  expect_equal "the checker's exit status" "$(on client stop_daemon checker)" 0
  tail -n 1 "$lab_dir/client/logs/checker.out"
  expect_equal 'what went wrong' \
    "$(sed -En '/"(lock_lost|write_failed|in_doubt)"|signal [^9]|exited with/p' "$mount_log")" ''
}

# Large writes are sent from the arena itself, which each worker registers anew.
large_writes_outlive_a_worker() {
  local writer
  on client sh -c 'head -c 12M /dev/urandom >/srv/large'
  on client dd if=/srv/large of="$mount_dir/large" bs=1M status=none &
  writer=$!
  wait_until 'the first data' on server test -s "$export_dir/large"
  on client kill -KILL "$(on client ask_status "$mount_dir" --json | jq -e '.mounts[0].pid')"
  wait "$writer"
  expect_equal 'the checksum' "$(on server sh -c "cksum <$export_dir/large")" \
    "$(on client sh -c 'cksum </srv/large')"
}

copy_threads_serve_several_readers() {
  local readers=() reader worker
  for _ in 1 2 3; do
    on client sh -c "dd if=$mount_dir/large bs=4M iflag=direct status=none | cmp - /srv/large" &
    readers+=($!)
  done
  for reader in "${readers[@]}"; do wait "$reader"; done
  on client cmp "$mount_dir/large" /srv/large
  worker=$(on client ask_status "$mount_dir" --json | jq -e '.mounts[0].pid')
  on client sh -c "grep -qx copy /proc/$worker/task/*/comm"
  on client umount "$mount_dir" "$second"
}

# Runs on the client. Lines cross pages, where the kernel splits a write(2).
append_from_two_mounts() {
  local point number
  for point in "$@"; do
    for number in {1..400}; do printf '%s %0100d\n' "$point" "$number"; done >>"$point/log" &
  done
  wait
  for point in "$@"; do
    expect_equal "the whole lines of $point" "$(grep -cE "^$point [0-9]{100}\$" "$1/log")" 400
  done
}

# Runs on the client. With FOPEN_DIRECT_IO the kernel takes the inode's lock shared.
write_in_place_side_by_side() {
  local block
  cp /srv/large "$1/blocks"
  for block in {0..3}; do
    dd if=/dev/zero of="$1/blocks" bs=64k count=48 seek=$((block * 48)) oflag=direct conv=notrunc status=none &
  done
  cksum "$1/blocks" >/dev/null
  wait
  cmp --bytes=12M "$1/blocks" /dev/zero
}

# Runs on the client. It starts no process while memory is short.
write_with_strict_overcommit() {
  python3 - "$1" <<'EOF'
import os, pathlib, sys

def set_vm(name, value):
    pathlib.Path('/proc/sys/vm', name).write_text(str(value))

block, file = bytes(1 << 20), os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
committed = int(pathlib.Path('/proc/meminfo').read_text().split('Committed_AS:')[1].split()[0])
set_vm('admin_reserve_kbytes', 0)
set_vm('user_reserve_kbytes', 0)
set_vm('overcommit_kbytes', committed + 4096)
set_vm('overcommit_memory', 2)
try:
    for _ in range(16):
        os.write(file, block)
    os.close(file)
finally:
    set_vm('overcommit_memory', 0)
EOF
}

# The kernel then refuses the arena's pages one by one, as they are first touched.
no_worker_dies_of_strict_overcommit() {
  on server make_export
  start_our_server tcp://192.0.2.2
  mount_ours 192.0.2.2 proto=tcp
  on client write_with_strict_overcommit "$mount_dir/file"
  expect_equal 'the size' "$(on server stat -c %s "$export_dir/file")" $((16 << 20))
  await_record "$mount_log" memory_short >/dev/null
  expect_equal 'the deaths' "$(count_records "$mount_log" worker_died)" 0
  unmount
  stop_our_server
}

on_our_server() {
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
  replace_workers
  large_writes_outlive_a_worker
  on client append_from_two_mounts "$mount_dir" "$second"
  on client write_in_place_side_by_side "$mount_dir"
  copy_threads_serve_several_readers
  stop_our_server
}

on_linux() {
  use_devices rxe rxe
  on server make_export
  serve_by_linux
  replace_workers
  large_writes_outlive_a_worker
  copy_threads_serve_several_readers
  on server stop_linux_server
}

read_threads_share_a_session_on_linux() {
  use_devices rxe rxe
  on server make_export
  serve_by_linux
  on server sh -c "echo Y >/proc/fs/lockd/nlm_end_grace; head -c 12M /dev/zero >$export_dir/zeroes"
  mount_ours 192.0.2.2 vers=4.2,proto=tcp,copy_threads=2
  for _ in 1 2; do
    on client sh -c "dd if=$mount_dir/zeroes bs=6M iflag=direct status=none | cmp --bytes=12M - /dev/zero"
  done
  on server sh -c "[ \$(ss -Htn state established 'sport = 2049' | wc -l) -gt 1 ]"
  unmount
  on server stop_linux_server
}

run_scenarios read_threads_share_a_session_on_linux on_our_server on_linux no_worker_dies_of_strict_overcommit
