#!/usr/bin/env bash
# The concurrency checker on two mounts in one guest, over Soft-RoCE. Linux's client on Linux's
# server is the control: it shows that the checker asks no more than NFS gives. docs/dev/testing.md tells
# how to make these runs long.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"

first=/srv/first second=/srv/second
seconds=${RPCRDMA_CHECKER_SECONDS:-0}
read -ra extra_options <<<"${RPCRDMA_CHECKER_OPTIONS-}"

# check VERSION TYPE MOUNT_OPTIONS [CHECKER_OPTION...]
check() {
  local point options=(--seed "${RPCRDMA_CHECKER_SEED:-1}" --timeout "$RPCRDMA_TEST_TIMEOUT")
  if ((seconds > 0)); then
    options+=(--seconds "$seconds" --operations 12)
  else
    options+=(--operations 4 --bystanders 1)
  fi
  # Version 3 has no locks between nodes here, and its server does not know that a file is open.
  [[ $1 != 3 ]] || options+=(--avoid locks --allow stale-reads)
  for point in "$first" "$second"; do
    on client mount --mkdir -t "$2" -o "vers=$1,proto=rdma,$3" "192.0.2.2:$export_dir" "$point"
  done
  # The checker has a watchdog of its own, and finishes the pass that it is in.
  RPCRDMA_TEST_TIMEOUT=$((seconds + 5 * RPCRDMA_TEST_TIMEOUT)) \
    on client concurrency_checker "$first" "$second" "${options[@]}" "${@:4}" "${extra_options[@]}"
  on client umount "$first" "$second"
}

check_ours() {
  check "$1" rpcrdma "logfile=/lab/run${mount_log#"$lab_dir"}"
}

ours_on_ours() {
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
  check_ours "$1"
  stop_our_server
}

# Linux's server passes on the offsets of tmpfs, which lists names again if the next one is replaced
# between two pages. So it exports ext4, from an image in the guest's memory.
mount_ext4() {
  modprobe --all loop ext4
  truncate --size 512M /srv/export.img
  mkfs.ext4 -q -b 4096 -O ^has_journal /srv/export.img
  mount -o loop /srv/export.img /srv/export
}

start_linux() {
  use_devices rxe rxe
  on server make_export
  on server mount_ext4
  serve_by_linux
}

stop_linux() {
  on server stop_linux_server
  on server sh -c "umount $export_dir && rm /srv/export.img"
}

ours_on_linux() {
  start_linux
  check_ours "$1"
  stop_linux
}

# Two kernel mounts in one guest are one client to the server, so a delegation would hide the one's
# changes and locks from the other.
linux_on_linux() {
  on server sh -c 'echo 0 >/proc/sys/fs/leases-enable'
  start_linux
  on client modprobe --all nfsv3 nfsv4 rpcrdma
  # Its rename need not send the data first, and it opens by the names that it has cached.
  check "$1" nfs "retry=0,nosharecache$2" --allow early-renames,old-names "${@:3}"
  stop_linux
  on server sh -c 'echo 1 >/proc/sys/fs/leases-enable'
}

ours_on_ours_v4() { ours_on_ours 4.2; }
ours_on_ours_v3() { ours_on_ours 3; }
ours_on_linux_v4() { ours_on_linux 4.2; }
ours_on_linux_v3() { ours_on_linux 3; }
# A handled signal ends its OPEN with EINTR while it waits to retry, as after NFS4ERR_DELAY.
linux_on_linux_v4() { linux_on_linux 4.2 '' --avoid signals; }
linux_on_linux_v3() { linux_on_linux 3 ,nolock; }

run_scenarios ours_on_ours_v4 ours_on_ours_v3 ours_on_linux_v4 ours_on_linux_v3 \
  linux_on_linux_v4 linux_on_linux_v3
