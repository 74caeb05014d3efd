#!/usr/bin/env bash
# fstab, automount and shutdown, with systemd as the client's process 1 and Soft-RoCE on the cable.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"

share=192.0.2.2:$export_dir
log_option=logfile=/lab/run${mount_log#"$lab_dir"}

set_up() {
  on server make_export
  on server sh -c "echo hello >$export_dir/file"
  start_systemd client
}

# The functions from here to the scenarios run on the client.

# load_fstab LINE...
load_fstab() {
  printf '%s\n' "$@" >/etc/fstab
  systemctl daemon-reload
}

# expect_served MOUNT_POINT UNIT_REGEX: it works, by a process in that unit.
expect_served() {
  local pid
  expect_equal "the file on $1" "$(<"$1/file")" hello
  pid=$(ask_status "$1" --json | jq '.mounts[0].pid')
  expect_match "the control group of $1's process" "$(<"/proc/$pid/cgroup")" "/$2\$"
  expect_equal 'its OOM adjustment' "$(<"/proc/$pid/oom_score_adj")" -1000
}

# outlive_killed_units MOUNT_POINT: a file stays open while each process's whole unit is killed.
outlive_killed_units() {
  local role victim=none file
  unit_of() { sed 's|.*/||' "/proc/$1/cgroup"; }
  # shellcheck disable=SC2317  # wait_until calls it.
  has_two_units() {
    local worker keeper
    read -r worker keeper < <(ask_status "$1" --json | jq -r '.mounts[0] | "\(.pid) \(.keeper_pid)"')
    [[ $worker != "$2" && $keeper != "$2" && -e /proc/$worker && -e /proc/$keeper &&
      $(unit_of "$worker") != "$(unit_of "$keeper")" ]]
  }
  exec {file}>"$1/survivor"
  for role in pid keeper_pid pid; do
    wait_until 'a unit for each process' has_two_units "$1" "$victim"
    victim=$(ask_status "$1" --json | jq ".mounts[0].$role")
    printf %s "$role," >&"$file"
    systemctl kill --signal=KILL "$(unit_of "$victim")"
  done
  wait_until 'a unit for each process' has_two_units "$1" "$victim"
  exec {file}>&-
  expect_equal 'the file' "$(<"$1/survivor")" pid,keeper_pid,pid,
}

await_mounts() {
  # shellcheck disable=SC2016  # The inner shell expands it.
  wait_until "$1 mounts" sh -c '[ "$(grep -c " fuse.rpcrdma " /proc/mounts)" = "$0" ]' "$1"
}

# down.target stands for poweroff.target without its last step, and network.service takes the link
# down as the real ones do. The lab's own mounts stay, since `on` needs them.
prepare_shutdown() {
  local units=/run/systemd/system unit
  for unit in $(systemctl list-units --type=mount --plain --no-legend | cut -d' ' -f1); do
    mkdir -p "$units/$unit.d"
    printf '%s\n' '[Unit]' DefaultDependencies=no >"$units/$unit.d/keep.conf"
  done
  printf '%s\n' '[Unit]' DefaultDependencies=no {Requires,After}={shutdown,umount}.target \
    After=network.service >"$units/down.target"
  printf '%s\n' '[Unit]' {Wants,Before}=network.target '[Service]' Type=oneshot RemainAfterExit=yes \
    'ExecStop=ip link set eth0 down' >"$units/network.service"
  mkdir -p /srv/{listed,typed,lost}
}

# ready_writer MOUNT_POINT: it has a new file open, and will write 4096 bytes when it is continued.
ready_writer() {
  local name=${1##*/}
  touch "$1/$name"
  start_daemon "$name" waiter close "$1/$name"
  wait_until 'the writer to stop' grep -q ') T ' "/proc/$(<"/run/daemons/$name.pid")/stat"
}

# leave_data_queued MOUNT_POINT
leave_data_queued() {
  signal_daemon "${1##*/}" CONT
  wait_until 'the data to be queued' sh -c "rpcrdmactl status $1 --json | grep -q '\"unwritten_bytes\": *4096'"
  stop_daemon "${1##*/}" KILL >/dev/null
}

# M01, and M06 with `bg`. The device and the server both come after the mounts have begun.
boot_before_the_device_and_server() {
  local starting
  use_devices none rxe
  set_up
  on client mkdir -p /srv/later
  on client load_fstab "$share $mount_dir rpcrdma rdma,port=20049,_netdev,x-systemd.mount-timeout=0,$log_option 0 0" \
    "[2001:db8::2]:$export_dir /srv/later rpcrdma proto=rdma6,bg,nofail,_netdev,$log_option 0 0"
  on client systemctl start remote-fs.target &
  starting=$!
  await_record "$mount_log" mount_retrying 2 >/dev/null
  on client use_device rxe
  start_our_server rdma://192.0.2.2 'rdma://[2001:db8::2]'
  wait "$starting"
  on client await_mounts 2
  expect_connection "$mount_log" rdma '.device == "rxe0"'
  on client expect_served "$mount_dir" 'mnt\.mount'
  on client expect_served /srv/later 'rpcrdma-mount-[0-9]+\.scope'

  on client mount -a
  on client await_mounts 2
  on client outlive_killed_units "$mount_dir"
  on client outlive_killed_units /srv/later
  on client systemctl restart mnt.mount
  on client expect_served "$mount_dir" 'mnt\.mount'
  on client systemctl stop mnt.mount srv-later.mount
  on client await_mounts 0
  stop_our_server
}

automount() { # M02, M10
  use_devices rxe rxe
  set_up
  start_our_server rdma://192.0.2.2
  on client load_fstab \
    "$share $mount_dir rpcrdma proto=rdma,_netdev,nofail,x-systemd.automount,x-systemd.idle-timeout=2,$log_option 0 0"
  on client systemctl start mnt.automount
  expect_equal 'the connections before the first use' "$(count_records "$mount_log" connected)" 0
  on client cp "$mount_dir/file" "$mount_dir/copy"
  expect_connection "$mount_log" rdma '.peer == "192.0.2.2:20049"'
  on client await_mounts 0
  on client wait_until 'the idle mount to stop' sh -c '! systemctl show -P ActiveState mnt.mount | grep -q deactivating'
  expect_equal 'how its unit ended' "$(on client systemctl show -P Result mnt.mount)" success
  expect_equal 'the copy, on a new mount' "$(on client cat "$mount_dir/copy")" hello
  on client systemctl stop mnt.automount mnt.mount
  stop_our_server
}

# One mount is started by systemd, and two are typed in a service that then ends. All hold data for a server
# that is away when the shutdown begins. It comes back for two. This scenario must be the last.
shutdown_with_data_queued() {
  local name halting
  use_devices rxe rxe
  set_up
  start_our_server rdma://192.0.2.2 rdma://192.0.2.2:2050
  on client prepare_shutdown
  on client load_fstab "$share /srv/listed rpcrdma rdma,_netdev,x-systemd.mount-timeout=0,$log_option 0 0" \
    "$share /srv/lost rpcrdma rdma,port=2050,noauto,_netdev,x-systemd.mount-timeout=2,$log_option 0 0"
  on client systemctl start network.service srv-listed.mount
  on client systemd-run --quiet --service-type=oneshot sh -c \
    "mount -t rpcrdma -o rdma,$log_option $share /srv/typed && mount /srv/lost"
  on client expect_served /srv/typed 'rpcrdma-mount-[0-9]+\.scope'

  for name in listed typed lost; do on client ready_writer "/srv/$name"; done
  stop_our_server
  for name in listed typed lost; do on client leave_data_queued "/srv/$name"; done
  on client systemctl start down.target &
  halting=$!
  expect_json "$(await_record "$mount_log" unwritten_data)" '.bytes == 4096'
  start_our_server rdma://192.0.2.2
  wait "$halting"
  expect_equal 'the sizes' "$(on server stat -c %s "$export_dir"/{listed,typed,lost} | xargs)" '4096 4096 0'
  expect_equal "the link's state" "$(on client cat /sys/class/net/eth0/operstate)" down
  stop_our_server
}

run_scenarios boot_before_the_device_and_server automount shutdown_with_data_queued
