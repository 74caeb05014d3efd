# shellcheck shell=bash
# What a test can run with `on GUEST`, besides programs and the functions of tests/system/lib.sh.

# use_device rxe|siw|none: makes that the guest's only RDMA device, named rxe0 or siw0.
use_device() {
  local device
  for device in /sys/class/infiniband/*; do
    [[ ! -e $device || $device == */${1}0 ]] || rdma link delete "${device##*/}"
  done
  [[ $1 != none && ! -e /sys/class/infiniband/${1}0 ]] || return 0
  modprobe "${1/rxe/rdma_rxe}"
  rdma link add "${1}0" type "$1" netdev eth0
}

# Soft-RoCE on both cables, as rxe0 and rxe1.
use_two_devices() {
  use_device rxe
  rdma link add rxe1 type rxe netdev eth1
}

# RoCE's packets are dropped as they arrive, and all others pass.
block_roce() {
  nft 'table inet roce { chain in { type filter hook input priority 0; udp dport 4791 drop; }; }'
}

# lose_roce PERCENT: until unblock_roce.
lose_roce() {
  nft "table inet roce { chain in { type filter hook input priority 0;
    udp dport 4791 numgen random mod 100 lt $1 drop; }; }"
}

# lose_iwarp PERCENT: drops that many of the TCP segments that arrive from a server.
lose_iwarp() {
  nft "table inet iwarp { chain in { type filter hook input priority 0;
    tcp sport 20049 numgen random mod 100 lt $1 drop; }; }"
}

unblock_iwarp() {
  nft delete table inet iwarp
}

unblock_roce() {
  nft delete table inet roce
}

# start_daemon NAME COMMAND...: runs COMMAND in the background, its output in logs/NAME.out.
# When it ends, its exit status appears in daemons/NAME.status, where the host can see it too.
start_daemon() {
  local name=$1 state=/run/daemons/$1 status=${guest_dir:?}/daemons/$1.status
  shift
  # The lock is held for as long as the daemon lives, which gives await_daemon something to wait on.
  exec {lock}>"$state.lock"
  flock --nonblock "$lock" || fail "$name is running already"
  rm -f "$status"
  mkfifo "$state.started"
  (
    set +e
    "$@" {lock}>&- &
    echo $! >"$state.started"
    wait $!
    echo $? >"$status"
  ) >>"$guest_dir/logs/$name.out" 2>&1 &
  exec {lock}>&-
  echo "$(<"$state.started")" >"$state.pid"
  rm "$state.started"
}

# signal_daemon NAME SIGNAL
signal_daemon() {
  kill -s "$2" "$(<"/run/daemons/$1.pid")"
}

# await_daemon NAME: waits for it to end, and prints its exit status.
await_daemon() {
  flock "/run/daemons/$1.lock" cat "$guest_dir/daemons/$1.status"
}

# stop_daemon NAME [SIGNAL]: prints its exit status.
stop_daemon() {
  signal_daemon "$1" "${2:-TERM}"
  await_daemon "$1"
}

# Leaves systemd nothing to start but its journal: the host's own units have no business here.
trim_systemd() {
  local units=/usr/lib/systemd/system
  # systemd reads this directory at every reload, which is slow from the host.
  mount -t tmpfs -o mode=755 units "$units"
  tar -b 1000 -xf "$guest_dir/units.tar" -C "$units" --no-same-owner --touch
  rm -rf /etc/{systemd,hostname,machine-id}
  rm -f /usr/sbin/policy-rc.d # A container's, which forbids packages to touch services.
  # With no id this would be a first boot, which enables every unit.
  tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
  find /usr/lib/systemd/system-generators -mindepth 1 ! -name systemd-fstab-generator -delete
  mkdir -p /etc/systemd/system/sysinit.target.wants
  ln -s "$units/systemd-journald.service" /etc/systemd/system/sysinit.target.wants/
  ln -s /dev/null /etc/systemd/system/tmp.mount
  modprobe autofs4
}

await_systemd() {
  wait_until 'systemd to listen' test -S /run/systemd/private
  systemctl start multi-user.target
  start_daemon journal journalctl --follow --lines=all --output=short-monotonic
}

start_rpcbind() {
  mkdir -p /run/rpcbind
  start_daemon rpcbind rpcbind -f
  wait_until 'rpcbind to answer' rpc_answers portmapper 4
}

stop_rpcbind() {
  stop_daemon rpcbind >/dev/null
}

# rpc_answers PROGRAM VERSION
rpc_answers() {
  rpcinfo -T tcp 127.0.0.1 "$1" "$2" >/dev/null 2>&1
}

# start_linux_server [4]: exports what /etc/exports lists over NFSv3, on TCP 2049 and RDMA 20049.
# With 4 it offers versions 4.1 and 4.2 as well, and remembers its clients in /var/lib/nfs.
start_linux_server() {
  local versions=(--no-nfs-version 4) mountd_versions=(--no-nfs-version 4)
  [[ ${1-} != 4 ]] || versions=(--no-nfs-version 4.0) mountd_versions=()
  modprobe --all nfsd rpcrdma
  mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
  mkdir -p /var/lib/nfs/v4recovery
  touch /var/lib/nfs/{etab,rmtab}
  exportfs -r
  start_rpcbind
  start_daemon mountd rpc.mountd --foreground "${mountd_versions[@]}"
  rpc.nfsd "${versions[@]}" --rdma=20049 8
  wait_until 'mountd to answer' rpc_answers mountd 3
}

# Without this, a version 4 server opens no file for its first 90 s.
end_linux_grace() {
  echo Y >/proc/fs/nfsd/v4_end_grace
  # The grace period of version 3's lock manager holds up version 4's locks and delegations too.
  echo Y >/proc/fs/lockd/nlm_end_grace
}

stop_linux_server() {
  rpc.nfsd 0
  stop_daemon mountd >/dev/null
  exportfs -ua
  stop_rpcbind
}
