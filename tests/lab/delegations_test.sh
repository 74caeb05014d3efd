#!/usr/bin/env bash
# Linux's client holds our server's delegations, on Soft-RoCE.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"

v3=/srv/v3 v4=/srv/v4
ours=logfile=/lab/run${mount_log#"$lab_dir"}

# The lease is far longer than the test's timeout, so nothing passes by being revoked.
serve() {
  start_our_server rdma://192.0.2.2 tcp://127.0.0.1 --lease-time=3600
}

# Without a delegation, this mount would ask about a file at each use. Without `noatime`, Linux would
# fetch the access time once after each READ, whatever it holds.
set_up() {
  use_devices rxe rxe
  on server make_export insecure
  serve
  mount_linux 192.0.2.2 vers=4.2,proto=rdma,noatime,acregmin=0,acregmax=0,acdirmin=3600,acdirmax=3600
}

daemon_status() {
  on server ask_status --json | jq .daemon
}

count_calls() {
  jq -c '.operations | map_values(.calls)'
}

a_warm_pass_makes_no_call() {
  local before pass="cd $mount_dir && cat {old,new}{1..20} && flock -s old1 stat -c %s {old,new}{1..20}"
  set_up
  on server bash -c "for n in {1..20}; do echo \$n >$export_dir/old\$n; done"
  on client bash -c "for n in {1..20}; do echo \$n >$mount_dir/new\$n; done; $pass" >/dev/null
  before=$(daemon_status)
  expect_json "$before" '.nfs4.delegations | .read == 20 and .write == 20 and .recalled == 0'
  on client bash -c "$pass" >/dev/null
  expect_equal 'the calls so far' "$(daemon_status | count_calls)" "$(count_calls <<<"$before")"
  unmount
  stop_our_server
}

# hold ROUND: Linux keeps three files open, so that it would reclaim their delegations.
hold() {
  local file=$mount_dir/$1
  on server bash -c "echo old | tee $export_dir/$1.{v3,v4,local}" >/dev/null
  on client start_daemon "$1" sh -c "exec 3<$file.v3 4<$file.v4 5<$file.local &&
    cat $file.v3 $file.v4 $file.local && echo held && exec sleep infinity"
  wait_until 'the files to be held' grep -qx held "$lab_dir/client/logs/$1.out"
}

# expect_recalls ROUND
expect_recalls() {
  local before
  on client stat -f "$mount_dir" >/dev/null # It does not reconnect by itself.
  before=$(daemon_status)
  expect_json "$before" '.nfs4.delegations.read == 3'
  on client sh -c "echo v3 >$v3/$1.v3 && echo v4 >$v4/$1.v4"
  on server sh -c "echo local >$export_dir/$1.local"
  expect_json "$(daemon_status)" '.nfs4.delegations | .read == 0 and .revoked == 0' \
    ".nfs4.delegations.recalled == $(jq .nfs4.delegations.recalled <<<"$before") + 3"
  expect_equal 'what Linux reads' "$(on client cat "$mount_dir/$1".{v3,v4,local} | xargs)" 'v3 v4 local'
  on client stop_daemon "$1" >/dev/null
}

every_writer_recalls_through_a_restart_and_a_kill() {
  set_up
  on client sh -ec "mount --mkdir -t rpcrdma -o vers=3,proto=rdma,$ours 192.0.2.2:$export_dir $v3
    mount --mkdir -t rpcrdma -o vers=4.2,proto=rdma,delegations=0,$ours 192.0.2.2:$export_dir $v4"
  hold first
  expect_recalls first
  hold second
  stop_our_server
  serve
  expect_recalls second
  hold third
  on server stop_daemon rpcrdmad KILL >/dev/null
  serve
  expect_recalls third
  on client umount "$v3" "$v4" "$mount_dir"
  stop_our_server
}

# All of the checker's nodes must be on one machine. Linux's open fails with EINTR if a signal comes
# while it waits to retry, and it may find our mount's flock held just after the last close.
the_checker_passes_with_linux_and_a_writer_on_the_server() {
  local share=127.0.0.1:$export_dir options=(--operations 3 --processes 1 --bystanders 0 --workloads 'handover,locks,append')
  ((${RPCRDMA_CHECKER_SECONDS:-0} == 0)) || options=(--seconds "$RPCRDMA_CHECKER_SECONDS" --operations 12
    --workloads 'handover,page,direct,locks,ranges,append,exclusive,replace,publish')
  options+=(--timeout "$RPCRDMA_TEST_TIMEOUT")
  use_devices rxe rxe
  on server make_export
  on server sed -i 's/192\.0\.2\.1/127.0.0.1/' /etc/exports
  serve
  on server sh -ec "modprobe nfsv4
    mount -t nfs -o vers=4.2,proto=tcp,retry=0 $share $mount_dir
    mount --mkdir -t rpcrdma -o vers=4.2,proto=tcp $share $v4"
  RPCRDMA_TEST_TIMEOUT=$((${RPCRDMA_CHECKER_SECONDS:-0} + 5 * RPCRDMA_TEST_TIMEOUT)) \
    on server concurrency_checker "$mount_dir" "$v4" --server "$export_dir" "${options[@]}" \
    --seed "${RPCRDMA_CHECKER_SEED:-1}" \
    --avoid signals --allow early-renames,old-names
  expect_json "$(daemon_status)" '.nfs4.delegations | .recalled > 0 and .revoked == 0'
  on server umount "$mount_dir" "$v4"
  stop_our_server
}

run_scenarios a_warm_pass_makes_no_call every_writer_recalls_through_a_restart_and_a_kill \
  the_checker_passes_with_linux_and_a_writer_on_the_server
