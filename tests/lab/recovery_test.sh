#!/usr/bin/env bash
# On real verbs, cables, servers and devices go away under verified work, and it all comes back.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"
# shellcheck source=tests/lab/workload.sh
source "$(dirname "$0")/workload.sh"

server_loops=3

# await_next FILE EVENT COMMAND...: runs it, and prints the first such record that follows.
await_next() {
  local before
  before=$(count_records "$1" "$2")
  "${@:3}" >/dev/null
  await_record "$1" "$2" $((before + 1))
}

# A second server in the same guest, on port 2050, and its mount on /srv/second.
start_second_mount() {
  on server sh -c 'mkdir /srv/second && echo "/srv/second 192.0.2.1(rw,no_root_squash)" >/srv/second.exports'
  on server start_daemon second rpcrdmad --exports /srv/second.exports --listen rdma://192.0.2.2:2050 \
    --state-dir /srv/second.state --control /run/second.sock --log-format json
  await_record "$lab_dir/server/logs/second.out" ready >/dev/null
  on client mount --mkdir -t rpcrdma -o proto=rdma,port=2050 192.0.2.2:/srv/second /srv/second
}

# use_second_mount NAME
use_second_mount() {
  on client cp /etc/hosts "/srv/second/$1"
  on server cmp /etc/hosts "/srv/second/$1"
}

work_survives_cuts_crashes_and_stops() {
  local crash
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
  mount_ours 192.0.2.2 proto=rdma,timeo=100
  expect_version 4.2
  start_second_mount
  start_workload

  expect_json "$(await_next "$mount_log" closed cut_cable)" '.errno == -110' '.in_flight > 0'
  mend_cable
  await_work
  expect_json "$(await_next "$mount_log" closed on server signal_daemon rpcrdmad STOP)" '.errno == -110'
  use_second_mount while_the_first_is_stopped
  on server signal_daemon rpcrdmad CONT
  await_work
  expect_equal 'the number of calls in doubt' "$(count_records "$mount_log" in_doubt)" 0
  for crash in 1 2; do
    on server stop_daemon rpcrdmad KILL >/dev/null
    use_second_mount "during_crash_$crash"
    start_our_server rdma://192.0.2.2
    await_work
  done

  on client umount /srv/second
  on server stop_daemon second >/dev/null
  finish_workload
  expect_doubts_were_logged
  unmount
  stop_our_server
}

# Soft-RoCE completes about one in fifty of these Reads with success and too few bytes.
lost_packets_corrupt_no_write() {
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
  mount_ours 192.0.2.2 proto=rdma
  on_both lose_roce 5
  # shellcheck disable=SC2016  # The guest's shell expands these.
  RPCRDMA_TEST_TIMEOUT=600 on client bash -ec 'for file in 1 2 3 4; do
      head -c 6M /dev/urandom >/run/sample$file
      dd if=/run/sample$file of="$0/$file" bs=128K oflag=direct status=none & copies+=($!)
    done
    for copy in "${copies[@]}"; do wait "$copy"; done' "$mount_dir"
  on_both unblock_roce
  expect_equal "the checksum of the server's files" "$(on server sh -c "cat $export_dir/[1-4] | cksum")" \
    "$(on client sh -c 'cat /run/sample[1-4] | cksum; rm /run/sample[1-4]')"
  echo "$(grep -c 'without all of its data' "$server_log" || true) Reads were short"
  unmount
  stop_our_server
}

# TCP sends a lost segment again after siw has completed its RDMA Write.
lost_packets_corrupt_no_read() {
  use_devices siw siw
  on server make_export
  on server sh -c "for file in 1 2 3 4; do head -c 6M /dev/urandom >$export_dir/\$file; done"
  start_our_server rdma://192.0.2.2
  mount_ours 192.0.2.2 proto=rdma
  on client lose_iwarp 5
  # shellcheck disable=SC2016  # The guest's shell expands these.
  RPCRDMA_TEST_TIMEOUT=600 on client bash -ec 'for file in 1 2 3 4; do
      dd if="$0/$file" of=/run/copy$file bs=128K iflag=direct status=none & copies+=($!)
    done
    for copy in "${copies[@]}"; do wait "$copy"; done' "$mount_dir"
  on client unblock_iwarp
  expect_equal "the checksum of the client's copies" \
    "$(on client sh -c 'cat /run/copy[1-4] | cksum; rm /run/copy[1-4]')" \
    "$(on server sh -c "cat $export_dir/[1-4] | cksum")"
  unmount
  stop_our_server
}

work_survives_the_loss_of_either_device() {
  local version
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
  for version in 3 4.2; do
    mount_ours 192.0.2.2 "vers=$version,proto=rdma"
    start_workload
    await_next "$mount_log" connect_failed on client use_device none >/dev/null
    on client use_device rxe
    await_work
    await_next "$server_log" listen_failed on server use_device none >/dev/null
    await_next "$server_log" listening on server use_device rxe >/dev/null
    await_work
    finish_workload
    expect_equal 'the number of calls that ran twice' "$(count_records "$workload_log" ran_twice)" 0
    unmount
  done
  stop_our_server
}

the_server_starts_before_its_device_and_address() {
  use_devices rxe none
  on server make_export
  start_our_server rdma://192.0.2.3 rdma://0.0.0.0:2050
  expect_equal 'the number of listeners' "$(count_records "$server_log" listening)" 0
  on server use_device rxe
  expect_json "$(await_record "$server_log" listening)" '.url == "rdma://0.0.0.0:2050"'
  on server ip address add 192.0.2.3/24 dev eth0
  expect_json "$(await_record "$server_log" listening 2)" '.url == "rdma://192.0.2.3:20049"'
  mount_ours 192.0.2.3 proto=rdma
  on client cp /etc/hosts "$mount_dir/"
  unmount

  # A listener on every address outlives the device too.
  mount_ours 192.0.2.2 proto=rdma,port=2050
  on server use_device none
  on server use_device rxe
  on client cmp /etc/hosts "$mount_dir/hosts"
  unmount
  stop_our_server
  on server ip address delete 192.0.2.3/24 dev eth0
}

both_ends_notice_a_silent_path_when_idle() {
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2 --silence-timeout=5 --lease-time=3600
  mount_ours 192.0.2.2 proto=rdma
  cut_cable
  expect_json "$(await_record "$mount_log" closed)" '.errno == -110' '.in_flight == 0'
  expect_json "$(await_record "$server_log" closed)" '.errno == -110'
  expect_json "$(on server ask_status --json)" '.daemon.connections == []'
  mend_cable
  await_record "$mount_log" connected 2 >/dev/null
  on client cp /etc/hosts "$mount_dir/"
  on server cmp /etc/hosts "$export_dir/hosts"
  unmount
  stop_our_server
}

# The kernel keeps no log of calls in doubt, so their errors are only counted.
linux_survives_our_restart() {
  local options
  use_devices rxe rxe
  on server make_export insecure
  start_our_server rdma://192.0.2.2 tcp://192.0.2.2
  for options in proto=rdma,mountproto=tcp,mountport=2049 vers=4.2,proto=rdma; do
    mount_linux 192.0.2.2 "$options"
    start_workload
    on server stop_daemon rpcrdmad KILL >/dev/null
    start_our_server rdma://192.0.2.2 tcp://192.0.2.2
    await_work
    stop_our_server
    start_our_server rdma://192.0.2.2 tcp://192.0.2.2
    await_work
    finish_workload
    unmount
  done
  stop_our_server
}

ours_survives_the_linux_servers_restart() {
  use_devices rxe rxe
  on server make_export
  on server start_linux_server
  mount_ours 192.0.2.2 proto=rdma
  expect_version 3
  start_workload
  await_next "$mount_log" closed on server stop_linux_server >/dev/null
  on server start_linux_server
  await_work
  finish_workload
  expect_doubts_were_logged
  unmount
  on server stop_linux_server
}

ours_reclaims_from_the_linux_server() {
  use_devices rxe rxe
  on server make_export
  on server touch "$export_dir/locked"
  serve_by_linux
  mount_ours 192.0.2.2 proto=rdma
  on client start_daemon holder locker fcntl "$mount_dir/locked" lock stop write=kept sync
  wait_until 'the lock to be taken' grep -qs 'lock: ok' "$lab_dir/client/logs/holder.out"
  start_workload
  await_next "$mount_log" closed on server stop_linux_server >/dev/null
  on server start_linux_server 4
  expect_json "$(await_record "$mount_log" session_replaced)" '.locks == 1' '.opens >= 1'
  on server end_linux_grace
  expect_match "what the server's own process is told" \
    "$(on server locker fcntl "$export_dir/locked" try)" EAGAIN
  on client stop_daemon holder CONT >/dev/null
  expect_equal 'what the holder wrote' "$(on server cat "$export_dir/locked")" kept
  await_work
  finish_workload
  expect_doubts_were_logged
  unmount
  on server stop_linux_server
}

run_scenarios \
  work_survives_cuts_crashes_and_stops \
  lost_packets_corrupt_no_write \
  work_survives_the_loss_of_either_device \
  the_server_starts_before_its_device_and_address \
  both_ends_notice_a_silent_path_when_idle \
  linux_survives_our_restart \
  ours_survives_the_linux_servers_restart \
  ours_reclaims_from_the_linux_server \
  lost_packets_corrupt_no_read
