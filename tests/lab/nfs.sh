# shellcheck shell=bash
# NFS in the lab: either server on the guest `server`, and either client on the guest `client`.
# Source it after lab.sh.
# shellcheck disable=SC2154  # lab.sh sets lab_dir.

export_dir=/srv/export
mount_dir=/mnt
# The programs' JSON logs, as the host sees them. Each starts afresh when a scenario does.
server_log=$lab_dir/server/logs/rpcrdmad.json
mount_log=$lab_dir/client/logs/mount.json

# make_export [OPTION]: runs on the server. An empty directory in its memory, open to the client.
make_export() {
  local options=rw,no_root_squash,no_subtree_check,fsid=1${1:+,$1}
  # rpcrdmad would wait for the file system that an earlier scenario had there.
  rm -rf /srv/export /var/lib/rpcrdma/exports
  mkdir /srv/export
  echo "/srv/export 192.0.2.1($options) 2001:db8::1($options)" >/etc/exports
}

# start_our_server URL|--FLAG=VALUE...: returns once it serves. A guest has one processor, and so the
# server one loop, unless the test sets server_loops.
start_our_server() {
  local starts flags=("${@/#/--listen=}" ${server_loops:+"--threads=$server_loops"})
  starts=$(count_records "$server_log" ready)
  on server start_daemon rpcrdmad rpcrdmad --exports /etc/exports --state-dir /var/lib/rpcrdma \
    --log-format json --log-file "/lab/run${server_log#"$lab_dir"}" "${flags[@]/#--listen=--/--}"
  wait_until 'rpcrdmad to be ready' our_server_is_ready $((starts + 1))
}

our_server_is_ready() {
  [[ ! -e $lab_dir/server/daemons/rpcrdmad.status ]] || fail 'rpcrdmad ended before it was ready'
  log_has "$server_log" ready "$1"
}

stop_our_server() {
  expect_equal "rpcrdmad's exit status after SIGTERM" "$(on server stop_daemon rpcrdmad)" 0
}

# mount_ours HOST OPTIONS: through mount(8), as a user would.
mount_ours() {
  on client mount -t rpcrdma -o "$2,logfile=/lab/run${mount_log#"$lab_dir"}" "$1:$export_dir" "$mount_dir"
}

# mount_linux HOST OPTIONS: with version 3 and no locks, unless OPTIONS begins with vers=4. That
# client binds no reserved port on RDMA, so our server admits it only to an `insecure` export.
mount_linux() {
  local module=nfsv3 options=vers=3,nolock,$2
  [[ $2 != vers=4* ]] || module=nfsv4 options=$2
  on client modprobe --all "$module" rpcrdma
  on client mount -t nfs -o "retry=0,$options" "$1:$export_dir" "$mount_dir"
}

# expect_version VERSION: that of the scenario's first mount of ours.
expect_version() {
  expect_json "$(await_record "$mount_log" mounted)" ".version == \"$1\""
}

# serve_by_linux: the kernel's server with all its versions, past its grace period.
serve_by_linux() {
  on server start_linux_server 4
  on server end_linux_grace
}

unmount() {
  on client umount "$mount_dir"
}

# expect_connection FILE TRANSPORT [CONDITION...]: the newest connection of that transport in the
# log meets each jq condition.
expect_connection() {
  local record
  record=$(log_records "$1" connected | jq -c --arg transport "$2" 'select(.transport == $transport)' | tail -n 1)
  expect_json "$record" ".transport == \"$2\"" "${@:3}"
}

# The samples are made once on the host, so the two guests can each compare with the same bytes.
#   full   a real tree of headers, and files of awkward sizes up to several MiB
#   brief  a little of each
make_samples() {
  local samples=$lab_dir/samples
  [[ ! -d $samples ]] || return 0
  mkdir -p "$samples"/{full,brief}
  cp -r /usr/include/linux/netfilter "$samples/full/"
  make_awkward_files "$samples/full/sizes"
  cp -r /usr/include/linux/nfsd "$samples/brief/"
  head -c 1048579 /dev/urandom >"$samples/brief/large"
  tar -cf "$lab_dir/samples.tar" -C "$lab_dir" samples
}

load_samples() {
  make_samples
  on_both sh -c '[ -d /srv/samples ] || tar -b 1000 -xf /lab/run/samples.tar -C /srv --no-same-owner --touch'
}

# copy_both_ways full|brief: no cache can stand in for the wire. What the client writes is compared
# on the server's own disk, and what it reads was put there behind its back.
copy_both_ways() {
  local sample=/srv/samples/$1
  load_samples
  on server sh -c "rm -rf $export_dir/up $export_dir/down && cp -r $sample $export_dir/down"
  on client cp -r "$sample" "$mount_dir/up"
  on server expect_same_tree "$sample" "$export_dir/up"
  on client expect_same_tree "$sample" "$mount_dir/down"
}
