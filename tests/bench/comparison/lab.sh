#!/usr/bin/env bash
# The lab's part of tests/bench/compare, on Soft-RoCE. It prints a line for each sample:
#   sample ROW CONTENDER OPERATIONS SECONDS
# Its command line is: BUILD_DIRECTORY server|our_mount|bulk, with ROUNDS and TRIAL_SECONDS in the environment.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/../../lab/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/../../lab/nfs.sh"
# shellcheck source=tools/shell/packages.sh
source "$(dirname "$0")/../../../tools/shell/packages.sh"

library_url=rdma://192.0.2.2:20051

# warm_up COMMAND...: QEMU translates code when it first runs. A single round is only a try-out.
warm_up() {
  ((ROUNDS == 1)) || "$@" >/dev/null
}

# Runs on the client. Both servers export one directory, and ours is on the ports after Linux's.
mount_each_way() {
  local v3=vers=3,nolock,retry=0,nosharecache,proto=rdma,mountproto=tcp
  modprobe --all nfsv3 nfsv4 rpcrdma
  mkdir -p /mnt/{linux,server,our_mount}.v{3,4}
  mount -t nfs -o "$v3,port=20049" 192.0.2.2:/srv/export /mnt/linux.v3
  mount -t nfs -o "$v3,port=20050,mountport=2050" 192.0.2.2:/srv/export /mnt/server.v3
  mount -t rpcrdma -o vers=3,proto=rdma,port=20050 192.0.2.2:/srv/export /mnt/our_mount.v3
  mount -t nfs -o vers=4.2,proto=rdma,port=20049 192.0.2.2:/srv/export /mnt/linux.v4
  mount -t nfs -o vers=4.2,proto=rdma,port=20050 192.0.2.2:/srv/export /mnt/server.v4
  mount -t rpcrdma -o vers=4.2,proto=rdma,port=20050 192.0.2.2:/srv/export /mnt/our_mount.v4
}

# time_work SCENARIO SECONDS WORK PAIRING...: runs on the client.
time_work() {
  local pairing figures
  for pairing in "${@:4}"; do
    case $3 in
      read | write) figures=$(compare_load file "/mnt/$pairing/$3" "$3" 1048576 1 "$2") ;;
      read4k) figures=$(compare_load file "/mnt/$pairing/read" read 4096 8 "$2") ;;
      create) figures=$(compare_load names "/mnt/$pairing/$pairing" create "$2") ;;
    esac
    case $pairing in
      linux.*) echo "sample lab.$1.$3.${pairing#*.} Linux $figures" ;;
      *) echo "sample lab.$1.$3.${pairing#*.} rpcrdma $figures" ;;
    esac
    [[ $pairing != "$1.v3" ]] || echo "sample lab.$1.$3.v4 v3 $figures"
  done
}

# nfs_round SCENARIO SECONDS WORKS PAIRING...
nfs_round() {
  local work
  for work in $3; do
    on client time_work "$1" "$2" "$work" "${@:4}"
  done
}

# time_nfs SCENARIO WORKS PAIRING...
time_nfs() {
  local round pairings=("${@:3}")
  use_devices rxe rxe
  on server make_export sync,insecure
  on server sh -c "head -c 32M /dev/zero | tee $export_dir/read >$export_dir/write"
  serve_by_linux
  start_our_server rdma://192.0.2.2:20050 tcp://192.0.2.2:2050
  on client mount_each_way
  warm_up nfs_round "$1" 0.5 "$2" "${pairings[@]}"
  for ((round = 0; round < ROUNDS; round++)); do
    nfs_round "$1" "$TRIAL_SECONDS" "$2" "${pairings[@]}"
    pairings=("${pairings[@]:1}" "${pairings[0]}")
  done
  on client umount /mnt/{linux,server,our_mount}.v{3,4}
  stop_our_server
  on server stop_linux_server
}

# Linux's client on our server and on its own.
server() {
  time_nfs server 'read write read4k create' {server,linux}.v{3,4}
}

our_mount() {
  time_nfs our_mount 'read write' our_mount.v3 linux.v3 our_mount.v4
}

start_library() {
  rm -f "$lab_dir/server/logs/library.out"
  on server start_daemon library compare_load serve-library "$library_url"
  wait_until 'the server to be ready' grep -qs ready "$lab_dir/server/logs/library.out"
}

perftest_listens() {
  [[ -n $(on server rdma resource show cm_id state LISTEN src-port 18515) ]]
}

# time_perftest COMMAND...: prints MiB a second. Like us it has four transfers in flight.
time_perftest() {
  local command=("$@" --rdma_cm --CPU-freq --size=1048576 --tx-depth=4 --cq-mod=1 --iters=64)
  on server start_daemon perftest "${command[@]}"
  wait_until 'perftest to listen' perftest_listens
  on client "${command[@]}" 192.0.2.2 | awk '$1 == 1048576 { print $4 }'
  on server await_daemon perftest >/dev/null
}

# time_bulk fetch|store ours|polling|polite: perftest's polling can starve rxe on a guest's one
# processor, so it also runs in a way that does not. ib_write_bw cannot sleep on events.
time_bulk() {
  local figures
  case $1,$2 in
    *,ours) figures="rpcrdma $(on client compare_load library "$library_url" "$1" 1048576 4 "$TRIAL_SECONDS")" ;;
    fetch,polling) figures="ib_write_bw $(time_perftest ib_write_bw) 1" ;;
    fetch,polite) figures="ib_write_bw,idle-priority $(time_perftest chrt --idle 0 ib_write_bw) 1" ;;
    store,polling) figures="ib_read_bw $(time_perftest ib_read_bw) 1" ;;
    store,polite) figures="ib_read_bw,events $(time_perftest ib_read_bw --events) 1" ;;
  esac
  echo "sample lab.bulk.$1 $figures"
}

bulk() {
  local round work way ways=(ours polling polite)
  use_devices rxe rxe
  start_library
  for work in fetch store; do
    TRIAL_SECONDS=1 warm_up time_bulk "$work" ours
    for ((round = 0; round < ROUNDS; round++)); do
      for way in "${ways[@]}"; do
        time_bulk "$work" "$way"
      done
      ways=("${ways[@]:1}" "${ways[0]}")
    done
  done
  on server stop_daemon library >/dev/null
}

install_missing "${lab_packages[@]}" >&2
run_scenarios server our_mount bulk
