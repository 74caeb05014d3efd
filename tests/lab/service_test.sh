#!/usr/bin/env bash
# An admin's day: the Debian package on two machines that run systemd, and a mount over Soft-RoCE.
# shellcheck disable=SC2016  # The guests expand what is in single quotes.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"

journal=$lab_dir/server/logs/journal.out
progress=$lab_dir/client/progress

# Runs in a guest. Its /usr is the host's, which has the dependencies; dpkg is told of none.
install_package() {
  mkdir -p /var/lib/dpkg
  find /usr/sbin -maxdepth 1 -lname '/lab/build/*' -delete
  dpkg --force-depends --install /lab/run/packages/rpcrdma_*.deb >/tmp/dpkg.out 2>&1 ||
    fail "dpkg: $(</tmp/dpkg.out)"
}

# The scenarios follow one another on the same two machines, and each can also run alone.
set_up_machines() {
  if [[ ! -d $lab_dir/packages ]]; then
    cpack --config "$lab_build/CPackConfig.cmake" -G DEB -B "$lab_dir/packages" \
      -D CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS=OFF >/dev/null
  fi
  start_systemd client &
  start_systemd server
  wait $!
  [[ ! -e $lab_dir/server/installed ]] || return 0
  use_devices rxe rxe
  on_both install_package
  touch "$lab_dir/server/installed"
}

# property NAME: of the service.
property() {
  on server systemctl show --value --property "$1" rpcrdmad
}

status_matches() {
  [[ $(property StatusText) =~ $1 ]]
}

# write_exports DIRECTORY[=OPTION]...: runs on the server.
write_exports() {
  local entry
  for entry in "$@"; do
    mkdir -p "${entry%=*}"
    [[ $entry == *=* ]] || entry+='=sync'
    echo "${entry%=*} 192.0.2.1(rw,no_root_squash,${entry#*=})"
  done >/etc/rpcrdma/exports
}

# serve DIRECTORY[=OPTION]...
serve() {
  on server write_exports "$@"
  on server systemctl restart rpcrdmad
}

# mount_directory DIRECTORY: on the same path below /mnt. It does not retry, so ready must mean serving.
mount_directory() {
  on client sh -c 'mkdir -p "/mnt$0" && mount -t rpcrdma -o proto=rdma,retry=0 "server:$0" "/mnt$0"' "$1"
}

# records GUEST MATCH...: the journal's records, as one JSON array.
records() {
  on "$1" sh -c 'journalctl --sync && journalctl --output=json "$@"' - "${@:2}" | jq -cs .
}

# append_lines FILE PAUSE: runs on the client. It writes numbered lines to one open file, and syncs
# each, until it is told to stop.
append_lines() {
  rm -f /run/enough
  perl -MIO::Handle -e '
    open my $file, ">", $ARGV[0] or die "open: $!";
    for (my $line = 1; !-e "/run/enough"; $line++) {
      printf $file "%020000d\n", $line;
      $file->flush && $file->sync or die "write: $!";
      open my $progress, ">>", "/lab/run/client/progress" or die;
      print $progress "$line\n";
      close $progress;
      select undef, undef, undef, $ARGV[1];
    }
    close $file or die "close: $!"' "$@"
}

# start_load [PAUSE]: with none it keeps both processors busy, and all else takes twice as long.
start_load() {
  : >"$progress"
  on client append_lines /mnt/srv/data/lines "${1:-0}" &
  load=$!
  await_progress
}

has_written() {
  kill -0 "$load" || fail 'the writer has ended'
  (($(wc -l <"$progress") >= $1))
}

await_progress() {
  wait_until 'the writer to get on' has_written $(($(wc -l <"$progress") + 3))
}

finish_load() {
  await_progress
  on client touch /run/enough
  wait "$load"
  on server bash -c 'cmp /srv/data/lines <(seq -f %020000.0f "$0")' "$(wc -l <"$progress")"
  on client umount /mnt/srv/data
}

# follow_guide GUEST STEP: runs the commands of that step of docs/install.md, with the installed programs.
follow_guide() {
  local commands
  commands=$(sed -n "/^## $2\. /,/^\`\`\`\$/p" "$lab_source/docs/install.md" | sed '1,/^```sh$/d; $d')
  [[ -n $commands ]] || fail "step $2 of the guide has no commands"
  on "$1" env PATH=/usr/sbin:/usr/bin sh -ec "$commands"
}

the_guide_leads_to_a_mount() {
  local process said
  set_up_machines
  expect_equal 'the state of the service' "$(property ActiveState) $(property UnitFileState)" 'inactive disabled'
  expect_equal 'what systemd-analyze said' "$(on server systemd-analyze verify --man=no rpcrdmad.service 2>&1)" ''
  follow_guide server 4 >/dev/null
  expect_match 'the status line' "$(property StatusText)" '^Serving 1 export on rdma, softrdma, tcp; 0 connections$'
  said=$(follow_guide client 5) || fail "the client said: $said"
  expect_match 'what the client said' "$said" '/mnt/data.*rxe0'
  on client setpriv --reuid 1000 --regid 1000 --clear-groups cp /etc/hosts /mnt/data/
  on client umount /mnt/data
  on server cmp /etc/hosts /srv/data/hosts

  expect_equal 'the watchdog' "$(property WatchdogUSec)" 30s
  process=$(on server cat /proc/"$(property MainPID)"/{maps,limits})
  expect_match "the daemon's process" "$process" '/usr/lib/[^ ]*librpcrdma\.so.*Max locked memory +unlimited'
  [[ $process != */lab/* ]] || fail 'the daemon uses the build directory'
}

# Runs on the client.
use_every_right() {
  cd "$1"
  mkdir -m 2775 team
  chown 1000:2000 team
  setpriv --reuid 1000 --regid 1000 --clear-groups sh -c 'mkdir -m 700 team/own && echo text >team/own/file'
  chmod 6755 team/own/file
  mknod team/own/device b 7 9
  chown 3000 team/own/device
}

# Runs on the client. A file that is read again and again is served with no worker.
use_fast_paths() {
  cd "$1"
  dd if=/dev/zero of=hot bs=4k count=16 conv=fsync status=none
  for _ in 1 2 3; do dd if=hot of=/dev/null bs=4k iflag=direct status=none; done
  cp hot copy
  fallocate --punch-hole --length 8k copy
  flock hot ls -l >/dev/null
}

# A call that the unit forbids is made to kill the daemon, or a fast path could fail unseen.
the_sandbox_changes_no_result() {
  local directory pid directories=(/home/user /srv/shared /tmp/scratch /srv/late)
  local settings=/run/systemd/system/rpcrdmad.service.d
  set_up_machines
  on server sh -c 'mkdir "$0" && printf "[Service]\nSystemCallErrorNumber=\n" >"$0/kill.conf" && systemctl daemon-reload' "$settings"
  serve "${directories[@]:0:3}" /srv/late=mountpoint
  expect_match 'the status line' "$(property StatusText)" '^Serving 3 exports .*; 1 export waiting$'
  pid=$(property MainPID)
  on server mount -t tmpfs -o mode=755 late /srv/late
  wait_until 'the late file system to be served' status_matches '^Serving 4 exports'
  for directory in "${directories[@]}"; do
    mount_directory "$directory"
    on client use_every_right "/mnt$directory"
    expect_equal "the files in $directory" \
      "$(on server stat --printf '%A %u:%g %t,%T; ' "$directory"/team{,/own,/own/file,/own/device})" \
      'drwxrwsr-x 1000:2000 0,0; drwx--S--- 1000:2000 0,0; -rwsr-sr-x 1000:2000 0,0; brw-r--r-- 3000:2000 7,9; '
  done
  on client use_fast_paths /mnt/srv/shared
  on client umount "${directories[@]/#//mnt}"
  expect_equal 'the daemon' "$(property MainPID)" "$pid"
  on server sh -c 'rm -r "$0" && systemctl daemon-reload' "$settings"
  expect_json "$(records server _PID="$(property MainPID)" RPCRDMA_EVENT=exported)" \
    'length == 4' 'all(.RPCRDMA_HANDLES == "kernel")'
}

reload_restart_and_a_new_device_under_load() {
  local pid
  set_up_machines
  serve /srv/data
  mount_directory /srv/data
  start_load
  wait_until 'the status line to count the client' status_matches '; 1 connection$'

  pid=$(property MainPID)
  on server write_exports /srv/data /srv/added
  on server systemctl reload rpcrdmad
  on server sh -c 'echo "/srv/data 192.0.2.1(wr)" >/etc/rpcrdma/exports'
  ! on server systemctl reload rpcrdmad 2>/dev/null || fail 'a reload of bad exports succeeded'
  mount_directory /srv/added
  on client umount /mnt/srv/added
  expect_equal 'the daemon after two reloads' "$(property MainPID)" "$pid"

  serve /srv/data
  await_progress
  pid=$(property MainPID)
  on server use_device none
  on server use_device rxe
  finish_load
  expect_equal 'the daemon after the new device' "$(property MainPID)" "$pid"

  expect_json "$(records server -u rpcrdmad _PID="$pid" RPCRDMA_EVENT=connected RPCRDMA_PEER_HOST=192.0.2.1)" \
    'length >= 2' 'all(.RPCRDMA_TRANSPORT == "rdma" and (.MESSAGE | test("192.0.2.1:.* on rxe0")))'
  expect_json "$(records server -u rpcrdmad RPCRDMA_PEER_HOST=192.0.2.9)" 'length == 0'
  expect_json "$(records server -u rpcrdmad -p err)" 'any(.RPCRDMA_EVENT == "reload_failed")' \
    'all(.RPCRDMA_EVENT != "connected")'
  expect_json "$(records client RPCRDMA_EVENT=connected)" 'map(select(.RPCRDMA_OUTAGE_MS)) | length >= 2'
}

# server_has_lock REGEX
server_has_lock() {
  on server grep -qE "$1" /proc/locks
}

grace_has_ended() {
  on client stat -f /mnt/srv/data >/dev/null
  [[ $(records server RPCRDMA_EVENT=grace_ended) != '[]' ]]
}

# A program on the server waits for the lock, and would get it in any gap.
locks_stay_held_across_a_restart() {
  local holder rival
  set_up_machines
  serve /srv/data
  mount_directory /srv/data
  on client sh -c 'rm -f /run/enough && exec 3>"$0" && flock 3 && touch /run/locked &&
    until [ -e /run/enough ]; do sleep 0.5; done && echo kept >&3 && sync "$0"' /mnt/srv/data/locked &
  holder=$!
  # Under a delegation the server hears of the lock only when the rival opens the file.
  wait_until 'the lock' on client test -e /run/locked
  on server locker fcntl /srv/data/locked lock read >"$lab_dir/rival" &
  rival=$!
  wait_until 'the rival to wait' server_has_lock ' -> POSIX'
  for _ in 1 2; do
    on server systemctl restart rpcrdmad
    server_has_lock ' -> POSIX' || fail 'the rival got the lock in the restart'
  done
  expect_json "$(records server _PID="$(property MainPID)" RPCRDMA_EVENT=clients_restored)" \
    '.[0].RPCRDMA_NEVER_UNLOCKED == "1"'
  expect_equal 'the descriptors that systemd has' "$(property NFileDescriptorStore)" 1
  on server systemctl kill --signal=KILL rpcrdmad
  wait_until 'the lock to be reclaimed' grace_has_ended
  server_has_lock ' -> POSIX' || fail 'the rival got the lock in the crash'
  on client touch /run/enough
  wait "$holder"
  wait "$rival"
  expect_match 'what the rival read' "$(<"$lab_dir/rival")" 'read: kept'
  on client umount /mnt/srv/data
}

the_watchdog_replaces_a_frozen_daemon() {
  local pid settings=/run/systemd/system/rpcrdmad.service.d
  set_up_machines
  on server sh -c 'mkdir "$0" && printf "[Service]\nWatchdogSec=10\n" >"$0/soon.conf" && systemctl daemon-reload' "$settings"
  serve /srv/data
  mount_directory /srv/data
  start_load
  pid=$(property MainPID)
  on server kill -STOP "$pid"
  wait_until 'the watchdog' grep -q 'rpcrdmad.service: Watchdog timeout' "$journal"
  finish_load
  expect_equal 'the restarts' "$(property NRestarts) $(property ActiveState)" '1 active'
  on server sh -c 'rm -r "$0" && systemctl daemon-reload' "$settings"
}

mount_process() {
  on client ask_status /mnt/srv/data --json | jq -e '.mounts[0].pid'
}

an_upgrade_disturbs_no_mount() {
  local daemon mount
  set_up_machines
  serve /srv/data
  mount_directory /srv/data
  daemon=$(property MainPID) mount=$(mount_process)
  start_load 0.5
  on_both install_package
  [[ $(property MainPID) != "$daemon" ]] || fail 'the upgrade did not restart the daemon'
  await_progress
  [[ $(mount_process) != "$mount" ]] || fail 'the upgrade did not replace the worker'
  expect_json "$(on client ask_status /mnt/srv/data --json)" '.mounts[0].outdated == false'
  finish_load

  daemon=$(property MainPID)
  on server sh -c 'echo "log-levle = debug" >>/etc/rpcrdma/rpcrdmad.conf'
  expect_match 'what the upgrade said' "$(on server /var/lib/dpkg/info/rpcrdma.postinst configure 0.0.1 2>&1)" \
    'keeps running'
  expect_equal 'the daemon after an upgrade with a bad config file' "$(property MainPID)" "$daemon"

  ! on server systemctl restart rpcrdmad 2>/dev/null || fail 'it started with a bad config file'
  expect_equal 'the state of the service' "$(property ActiveState)" failed
  wait_until 'the suggestion' grep -q "did you mean 'log-level'" "$journal"
  expect_json "$(records server -t rpcrdmad -p err)" 'any(.MESSAGE | test("^/etc/rpcrdma/rpcrdmad.conf:.*did you mean"))'
}

purging_leaves_nothing() {
  set_up_machines
  on server sed -i /levle/d /etc/rpcrdma/rpcrdmad.conf
  serve /srv/data
  on server dpkg --purge rpcrdma &>"$lab_dir/server/logs/purge.out"
  expect_equal 'the service' "$(property MainPID) $(property LoadState)" '0 not-found'
  expect_equal 'what is left' "$(on server find /etc/{systemd,logrotate.d} /run /var -name 'rpcrdma*')" ''
  on server test ! -e /etc/rpcrdma
}

run_scenarios the_guide_leads_to_a_mount the_sandbox_changes_no_result \
  reload_restart_and_a_new_device_under_load locks_stay_held_across_a_restart \
  the_watchdog_replaces_a_frozen_daemon an_upgrade_disturbs_no_mount purging_leaves_nothing
