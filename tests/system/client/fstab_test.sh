#!/usr/bin/env bash
# Lines of fstab as people write them for NFS, with only the type changed. They are numbered M01 to
# M24. There is no RDMA device here, so most say softrdma; tests/lab/fstab_test.sh has the rest.
# Lines that test only the parser are in tests/client/options/options_test.cpp.
# shellcheck source=tests/system/fstab.sh
source "$(dirname "$0")/../fstab.sh"

set_up() {
  install_helpers
  start_server
}

# try_line REGEX OPTIONS [SOURCE]: it mounts and can be read, and `mount -v` says what matches.
try_line() {
  mount_line "${@:2}"
  expect_match "what \`$2\` gave" "$said" "$1"
  ls "$mount_dir" >/dev/null
  unmount_in_silence
}

# umount may speak of a process that does not answer, but only after it has waited five seconds.
unmount_in_silence() {
  local started=$SECONDS complaint
  complaint=$(umount "$mount_dir" 2>&1) || fail "umount failed: $complaint"
  ((SECONDS - started >= 5)) || expect_equal 'what umount said' "$complaint" ''
}

test_transports_and_versions() {
  mount -t tmpfs tmpfs /sys/class
  set_up
  # M01, M02: the server is there on two other transports, and neither is taken.
  refused_line 32 'rdma://127.0.0.1:20049: .*no RDMA device' rdma,port=20049
  refused_line 32 'rdma://127.0.0.1:20049: ' proto=rdma
  refused_line 32 'rdma://127.0.0.1:2050: ' proto=rdma,port=2050
  # M04
  try_line 'softrdma://127.0.0.1:20049, vers=3,.*mountport=20048' \
    nfsvers=3,proto=softrdma,port=20049,mountproto=tcp,mountport=20048
  # M05
  try_line ', vers=4.1,' proto=softrdma,vers=4,minorversion=1
  refused_line 1 "'vers=4.0': .*this client has no" vers=4.0,rdma
  # M12
  try_line 'nconnect=24: using 16 connections' proto=softrdma,nconnect=24
  # M19
  try_line 'through softrdma:.*,soft,' vers=3,tcp,proto=softrdma,port=20049,hard,soft
}

test_ipv6_literals() { # M06
  ip address add fe80::10/64 dev lo nodad
  echo "$export_dir ::1(rw) fe80::/64(rw)" >exports
  install_helpers
  launch_server --exports exports '--listen=tcp://[::]'
  try_line 'through tcp://\[::1\]:2049' proto=tcp6 "[::1]:$export_dir"
  mount_line proto=tcp6 "[fe80::10%lo]:$export_dir"
  mount_is '.connections[0].peer == "[fe80::10%lo]:2049"'
  umount "$mount_dir"
}

test_defaults_and_mount_a_twice() { # M03, M10
  set_up
  echo hello | tee "$export_dir/public" >"$export_dir/private"
  chmod 600 "$export_dir/private"
  write_fstab defaults,_netdev,nofail,x-systemd.automount,x-systemd.idle-timeout=600,x-systemd.mount-timeout=30
  expect_exit 0 'using softrdma, not rdma' mount -a
  expect_exit 0 '^$' mount -a
  expect_exit 32 'already mounted' mount "$mount_dir"
  expect_exit 32 'already mounted' mount -t rpcrdma "$share/" "$mount_dir"
  expect_mounts 1
  expect_equal "findmnt's answer" "$(findmnt -nro SOURCE,FSTYPE "$mount_dir")" "$share fuse.rpcrdma"
  expect_match "df's answer" "$(df --output=source,size "$mount_dir")" "$share +[1-9]"
  expect_equal 'what another user reads' "$(as_user 1000 cat "$mount_dir/public")" hello
  expect_error 'permission denied' as_user 1000 cat "$mount_dir/private"
}

test_timeouts_and_sizes() {
  set_up
  # M08: 3, 6, 9 and 12 seconds.
  try_line 'soft,timeo=30,retrans=3.*fails after 30.0 s' soft,timeo=30,retrans=3
  # M09
  try_line 'rsize=99328,wsize=1048576' rsize=100000,wsize=4194304
}

test_background_and_retry() { # M11
  local waiting
  install_helpers
  refused_line 32 '^[^;]*refused[^;]*;[^;]*$' tcp,fg,retry=0
  write_fstab "tcp,bg,retry=5,logfile=$mount_log"
  expect_exit 0 'trying again for 5 min in process' mount -a
  expect_exit 0 'already trying' mount -a
  expect_mounts 0

  mkdir "$second_dir" absent
  mount -t rpcrdma -o tcp "$share" "$second_dir" 2>logs/waiting &
  waiting=$!
  wait_until 'the first try to fail' grep -q 'trying again for 2 min (' logs/waiting
  mount -t rpcrdma -o "tcp,bg,logfile=$work/logs/absent.json" "$share/absent" absent 2>/dev/null
  start_server
  wait "$waiting"
  wait_until 'the mount in the background' has_mounts 2
  expect_json "$(await_record logs/absent.json mount_failed)" '.msg | test("no exported directory")'
  umount "$second_dir"
}

test_a_name_is_awaited_only_when_asked() {
  set_up
  mount --bind hosts /etc/hosts
  refused_line 32 "cannot resolve 'nas'" tcp "nas:$export_dir"
  write_fstab tcp,_netdev "nas:$export_dir"
  mount "$mount_dir" 2>logs/waiting &
  wait_until 'the first try to fail' grep -q 'trying again' logs/waiting
  echo '127.0.0.1 nas' >>hosts
  wait $!
  expect_mounts 1
}

test_caching() {
  set_up
  # M13
  echo old >"$export_dir/file"
  mount_line ro,noatime,nodiratime,nocto,actimeo=600
  expect_match 'the settings' "$said" 'acregmin=600,acregmax=600,acdirmin=600,acdirmax=600,nocto'
  expect_equal 'the file' "$(<"$mount_dir/file")" old
  echo longer >"$export_dir/file"
  expect_equal 'the file, from the cache' "$(<"$mount_dir/file")" old
  expect_error 'read-only file system' touch "$mount_dir/new"
  umount "$mount_dir"
  # M14
  expect_fresh_attributes noac
  expect_flags ',sync'
  umount "$mount_dir"
  expect_fresh_attributes actimeo=0
  [[ $(findmnt -no OPTIONS "$mount_dir") != *sync* ]] || fail 'actimeo=0 made writes synchronous'
  umount "$mount_dir"
  # M15
  expect_names pos 'gone new'
  expect_names none new
}

# expect_names LOOKUPCACHE NAMES: which of two are there, after changes behind the mount's back.
expect_names() {
  local name seen=()
  touch "$export_dir/gone"
  rm -f "$export_dir/new"
  mount_line "lookupcache=$1,nocto,actimeo=600"
  [[ -e $mount_dir/gone && ! -e $mount_dir/new ]] || fail 'the names are wrong before any change'
  mv "$export_dir"/{gone,new}
  for name in gone new; do
    [[ ! -e $mount_dir/$name ]] || seen+=("$name")
  done
  expect_equal "what lookupcache=$1 sees" "${seen[*]}" "$2"
  umount "$mount_dir"
}

expect_fresh_attributes() {
  local size
  mount_line "$1"
  for size in 100 200; do
    truncate -s "$size" "$export_dir/file"
    expect_equal "the size with $1" "$(stat -c %s "$mount_dir/file")" "$size"
  done
}

test_locks_on_version_3_are_local_only_if_asked() { # M16
  local held
  set_up
  mount_line vers=3,local_lock=flock
  expect_match 'the notice' "$said" 'local_lock=flock: on version 3, other locks fail with ENOLCK'
  expect_match 'the status' "$(ask_status "$mount_dir")" 'locks +mixed: .* fail with ENOLCK'
  unmount_in_silence
  mount_line lock
  mount_is '.locks == "server"'
  unmount_in_silence
  mount_line vers=3,nolock
  mount_is '.locks == "local"'
  expect_match 'the status' "$(ask_status "$mount_dir")" 'locks +local'
  exec {held}>"$mount_dir/file"
  flock "$held"
  expect_exit 1 '' flock --nonblock "$mount_dir/file" true
  flock --nonblock "$export_dir/file" true
  exec {held}>&-
}

test_an_ordinary_user() { # M17
  local pid
  set_up
  open_fuse_to_users
  chown 1000 "$export_dir" "$mount_dir"
  write_fstab noauto,user,exec,noresvport,proto=softrdma
  mount -a
  expect_mounts 0
  expect_exit 32 "'insecure'" as_user 1000 mount "$mount_dir"
  stop_server
  export_with rw,insecure
  start_server

  as_user 1000 mount "$mount_dir"
  expect_flags '^rw,nosuid,nodev,relatime,user_id=1000'
  as_user 1000 cp /bin/true "$mount_dir/"
  as_user 1000 "$mount_dir/true"
  expect_error 'permission denied' as_user 1001 ls "$mount_dir"
  kill -KILL "$(mount_pid)"
  as_user 1000 cmp /bin/true "$mount_dir/true"
  as_user 1000 rpcrdmactl upgrade
  pid=$(mount_pid)
  as_user 1000 umount "$mount_dir"
  expect_mounts 0
  wait_until 'its process to end' is_gone "$pid"

  # With no line in fstab, and over a mount whose process was killed.
  : >fstab
  as_user 1000 mount.rpcrdma "$share" "$mount_dir" -o tcp,user
  expect_flags noexec
  kill_mount
  as_user 1000 mount.rpcrdma "$share" "$mount_dir" -o tcp
  expect_mounts 1
  as_user 1000 cmp /bin/true "$mount_dir/true"
  as_user 1000 fusermount3 -u "$mount_dir"
}

test_pasted_lines() { # M18
  local pasted=rw,relatime,vers=3,rsize=65536,namlen=255,hard,proto=softrdma,port=20049,timeo=600
  pasted+=,retrans=2,sec=sys,mountaddr=127.0.0.1,mountvers=3,mountport=20048,mountproto=udp
  pasted+=,clientaddr=127.0.0.1,local_lock=none,addr=127.0.0.1
  set_up
  mount_line "$pasted,ro"
  expect_match 'the notice' "$said" 'local_lock=none: on version 3, all locks fail with ENOLCK'
  grep ' fuse.rpcrdma ' /proc/self/mounts >fstab
  umount "$mount_dir"
  mount -a
  expect_flags '^ro,'
}

test_flags() { # M20
  set_up
  refused_line 1 "'prot=20049': unknown.*did you mean 'proto'" tcp,prot=20049
  expect_exit 0 'would mount' mount -sfv "$mount_dir"
  expect_mounts 0
  expect_exit 0 '^$' mount -sn "$mount_dir"
  [[ ! -s /run/mount/utab ]] || fail '-n made a record'
  umount "$mount_dir"
  try_line 'through tcp' tcp,prot=20049,sloppy
  expect_exit 1 'one directory' mount.rpcrdma "$share"
  expect_exit 32 'no exported directory' mount -f -t rpcrdma "$share/absent" "$mount_dir"
  expect_exit 2 'cannot enter' mount.rpcrdma "$share" "$mount_dir" -N "$work/absent"
}

test_another_namespace() { # M20
  local other
  set_up
  echo hello >"$export_dir/file"
  unshare --mount sh -c 'touch ready; exec sleep infinity' &
  other=$!
  wait_until 'the namespace' test -e ready
  mount -N "$other" -t rpcrdma -o tcp "$share" "$mount_dir"
  expect_mounts 0
  expect_equal 'the file' "$(<"/proc/$other/root$mount_dir/file")" hello
  umount -N "$other" "$mount_dir"
  expect_equal 'the mounts there' "$(findmnt -N "$other" -t fuse.rpcrdma)" ''
}

test_spaces_and_quotes() {
  set_up
  # M21
  mkdir "$export_dir/My Data, 2" 'My Data'
  echo hello >"$export_dir/My Data, 2/file"
  write_fstab tcp "$share/My\\040Data,\\0402" "$work/My\\040Data"
  mount -a
  mount -a
  expect_mounts 1
  expect_equal 'the source' "$(findmnt -no SOURCE "$work/My Data")" "$share/My Data, 2"
  expect_equal 'the file' "$(<'My Data/file')" hello
  umount 'My Data'
  # M22: mount(8) skips the line, and runs no helper.
  refused_line 1 'parse error at line 1' 'rw, tcp'
  printf '%s %s rpcrdma tcp\r\n' "$share" "$mount_dir" >fstab
  mount -a
  umount "$mount_dir"
  # M23: mount(8) would drop the label where there is no SELinux.
  expect_exit 0 'context="system_u:object_r:nfs_t:s0:c1,c2"' \
    mount.rpcrdma "$share" "$mount_dir" -v -o 'tcp,context="system_u:object_r:nfs_t:s0:c1,c2",ro'
  expect_flags '^ro,'
}

test_remount() { # M24
  local pid writing
  set_up
  mount_line tcp,nosuid,timeo=100
  pid=$(mount_pid)
  exec {writing}>"$mount_dir/file"
  expect_exit 32 'open for writing' mount -o remount,ro "$mount_dir"
  exec {writing}>&-
  mount -o remount,ro "$mount_dir"
  expect_flags '^ro,nosuid,nodev,'
  expect_error 'read-only file system' touch "$mount_dir/new"
  expect_exit 32 "'proto=softrdma' cannot be changed" mount -o remount,rw,proto=softrdma "$mount_dir"
  expect_exit 32 "'vers=3' cannot be changed" mount -o remount,rw,vers=3 "$mount_dir"
  expect_flags '^ro,'

  # Without a line in fstab, mount(8) takes type and options from the mount table.
  : >fstab
  mount -o remount,rw,noexec "$mount_dir"
  expect_flags '^rw,nosuid,nodev,noexec'
  touch "$mount_dir/new"
  expect_mounts 1
  expect_equal 'the process' "$(mount_pid)" "$pid"
  umount "$mount_dir"
  expect_exit 32 'not mounted' mount.rpcrdma "$share" "$mount_dir" -o remount,ro
}

run_tests "$@"
