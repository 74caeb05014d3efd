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
  copy_threads_serve_several_readers
  stop_our_server
}

on_linux() {
  use_devices rxe rxe
  on server make_export
  serve_by_linux
  on server sh -c 'echo Y >/proc/fs/lockd/nlm_end_grace'
  replace_workers
  large_writes_outlive_a_worker
  copy_threads_serve_several_readers
  on server stop_linux_server
}

run_scenarios on_our_server on_linux no_worker_dies_of_strict_overcommit
