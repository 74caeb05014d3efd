#!/usr/bin/env bash
# Real files cross real verbs, between every pairing of our programs with the Linux kernel's.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"

# expect_connections COUNT FILE TRANSPORT [CONDITION...]: a reconnect would hide a fault from a copy.
expect_connections() {
  expect_connection "${@:2}"
  expect_equal "the count of $3 connections" \
    "$(log_records "$2" connected | grep -c "\"transport\":\"$3\"")" "$1"
}

# copy_by_ours HOST OPTIONS: with the version that a plain mount gets, and then with version 3.
copy_by_ours() {
  mount_ours "$1" "$2"
  expect_version 4.2
  copy_both_ways full
  unmount
  mount_ours "$1" "vers=3,$2"
  copy_both_ways full
  unmount
}

# copy_by_linux OPTIONS_FOR_VERSION_3
copy_by_linux() {
  mount_linux 192.0.2.2 vers=4.2,proto=rdma
  copy_both_ways full
  unmount
  mount_linux 192.0.2.2 "$1"
  copy_both_ways full
  unmount
}

ours_to_ours_on_rxe() {
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
  copy_by_ours 192.0.2.2 proto=rdma
  expect_connections 2 "$mount_log" rdma '.device == "rxe0"' '.peer == "192.0.2.2:20049"' \
    '.memreg == "pool"'
  expect_connection "$server_log" rdma '.device == "rxe0"'
  stop_our_server
}

ours_to_ours_on_rxe_with_ipv6() {
  use_devices rxe rxe
  on server make_export
  start_our_server 'rdma://[2001:db8::2]'
  mount_ours '[2001:db8::2]' proto=rdma
  copy_both_ways brief
  expect_connections 1 "$mount_log" rdma '.device == "rxe0"' '.peer == "[2001:db8::2]:20049"'
  unmount
  stop_our_server
}

link_local_address() {
  on "$1" ip -j -6 address show dev eth0 scope link | jq -er '[.[0].addr_info[].local | values][0]'
}

# A connect request names no interface. The server has its address on another one too, as it would
# on a VLAN.
ours_to_ours_by_link_local_addresses() {
  local address
  use_devices rxe rxe
  address=$(link_local_address server)
  on server sh -ec "modprobe dummy numdummies=0; ip link add twin0 up type dummy
    ip address add $address/64 dev twin0 nodad"
  on server make_export
  on server sed -i 's#2001:db8::1#fe80::/10#' /etc/exports
  start_our_server 'rdma://[::]'
  mount_ours "[$address%eth0]" proto=rdma,retry=0
  copy_both_ways brief
  unmount
  stop_our_server
  on server ip link delete twin0
}

a_port_that_linux_holds_is_named_and_awaited() {
  use_devices rxe rxe
  on server make_export
  on server start_linux_server
  start_our_server rdma://0.0.0.0
  expect_json "$(await_record "$server_log" listen_failed)" '.msg | test("port 20049 is taken")'
  on server stop_linux_server
  await_record "$server_log" listening >/dev/null
  stop_our_server
}

# The client is told no port, so it finds MOUNT only if the daemon has registered with rpcbind.
linux_to_ours_on_rxe() {
  use_devices rxe rxe
  on server make_export insecure
  on server start_rpcbind
  start_our_server rdma://192.0.2.2 tcp://192.0.2.2
  copy_by_linux proto=rdma
  expect_connections 2 "$server_log" rdma '.device == "rxe0"'
  stop_our_server
  on server stop_rpcbind
}

linux_opens_a_fifo_and_mounts_version_3_with_no_rpcbind() {
  use_devices rxe rxe
  on server make_export
  on server mkfifo "$export_dir/pipe"
  start_our_server tcp://192.0.2.2
  mount_linux 192.0.2.2 vers=4.2,proto=tcp
  on client sh -c "exec 3<>$mount_dir/pipe"
  unmount
  mount_linux 192.0.2.2 proto=tcp,port=2049,mountproto=tcp,mountport=2049
  on client test -p "$mount_dir/pipe"
  unmount
  stop_our_server
}

# check_access: runs on the client, whose kernel takes any failed lookup to mean that a name is gone.
check_access() {
  local user=(setpriv --reuid=1001 --regid=1001 --clear-groups)
  echo 1 >/proc/sys/fs/protected_symlinks
  echo precious >/srv/victim
  "${user[@]}" ln -sf /srv/victim /mnt/tmp/link
  ! (echo clobbered >/mnt/tmp/link) 2>/dev/null || fail 'root followed a planted link'
  mount --no-canonicalize -t tmpfs below /mnt/open/below
  ls /mnt/open/beside
  "${user[@]/1001/1000}" chmod 700 /mnt/open
  ! "${user[@]}" ls /mnt/open/below 2>/dev/null || fail 'a stranger got in'
  wait_until 'the names that let a squashed root in to lapse' sh -c '! ls /mnt/open/beside 2>/dev/null'
  # The server refuses this LOOKUP too, but root may reach what it mounted.
  ls /mnt/open/below &>/dev/null || true
  grep -q ' /mnt/open/below ' /proc/mounts || fail 'a refusal detached a mount'
  "${user[@]/1001/1000}" chmod 755 /mnt/open
  umount /mnt/open/below
}

access_is_checked_and_a_refusal_detaches_nothing() {
  local option
  use_devices rxe rxe
  on server make_export root_squash
  on server sh -c "cd $export_dir && mkdir -m 1777 tmp && install -d -o 1000 open open/below open/beside"
  start_our_server rdma://192.0.2.2
  for option in defaults nodefault_permissions; do
    mount_ours 192.0.2.2 "proto=rdma,$option"
    on client check_access
    unmount
  done
  stop_our_server
}

# Without its own statd the client would refuse the lock by itself, and ask the server nothing.
start_statd() {
  mkdir -p /var/lib/nfs/sm{,.bak}
  start_rpcbind
  start_daemon statd rpc.statd --foreground --no-notify
  wait_until 'statd to answer' rpc_answers status 1
}

a_lock_by_linux_is_refused() {
  use_devices rxe rxe
  on server make_export insecure
  on server start_rpcbind
  start_our_server rdma://192.0.2.2 tcp://192.0.2.2
  on client start_statd
  mount_linux 192.0.2.2 proto=rdma,lock
  expect_match 'what flock said' "$(on client flock "$mount_dir/file" true 2>&1 || true)" 'No locks available'
  unmount
  on client stop_daemon statd >/dev/null
  on_both stop_rpcbind
  stop_our_server
}

ours_to_linux_on_rxe() {
  use_devices rxe rxe
  on server make_export
  serve_by_linux
  copy_by_ours 192.0.2.2 proto=rdma
  expect_connections 2 "$mount_log" rdma '.device == "rxe0"' '.peer == "192.0.2.2:20049"'
  on server stop_linux_server
}

# use_extras: runs on the client.
use_extras() {
  cd /mnt
  head -c 300000 /dev/urandom >source
  setfattr -n user.colour -v blue source
  expect_equal 'the attribute' "$(getfattr --only-values -n user.colour source)" blue
  expect_equal 'the list of attributes' "$(getfattr source | grep -c user)" 1
  head -c 100000 /dev/urandom >dense
  cp dense dense-copy
  fallocate --punch-hole --offset 100K --length 100K source
  cp --sparse=auto source copy
  cmp source copy
  fallocate --length 1M allocated
  mkdir -p directory/inner
  ln -s "$(printf 'x%.0s' {1..4000})" directory/link
  expect_equal "the link's length" "$(readlink directory/link | wc -c)" 4001
  ln source directory/second
  mkfifo directory/fifo
  chown 1234:5678 directory/second
  mv directory/second directory/inner/third
  expect_equal 'the listing' "$(ls -am directory)" '., .., fifo, inner, link'
  expect_equal 'the owners' "$(stat -c %u:%g directory/inner/third)" 1234:5678
  rm -r directory
}

# is_held FILE: runs on the server.
is_held() {
  [[ $(locker fcntl "$1" try) == *EAGAIN* ]]
}

knows_no_client() {
  [[ -z $(ls /proc/fs/nfsd/clients) ]]
}

version_4_extras_to_linux() {
  use_devices rxe rxe
  on server make_export
  serve_by_linux
  mount_ours 192.0.2.2 proto=rdma
  on client use_extras
  on server cmp "$export_dir"/{source,copy}
  on server cmp "$export_dir"/dense{,-copy}
  expect_equal "the allocated file's size" "$(on server stat -c %s "$export_dir/allocated")" 1048576
  expect_json "$(on client ask_status "$mount_dir" --json)" \
    '.mounts[0].operations | has("COPY") and has("SEEK") and has("DEALLOCATE")'

  on server start_daemon holder locker fcntl "$export_dir/copy" range=5+10 lock stop
  wait_until 'the lock to be taken' on server is_held "$export_dir/copy"
  expect_match 'what a test finds' "$(on client locker fcntl "$mount_dir/copy" test)" 'exclusive 5\+10'
  on client start_daemon waiter locker fcntl "$mount_dir/copy" try lock stop
  wait_until 'the refusal' grep -qs EAGAIN "$lab_dir/client/logs/waiter.out"
  on server stop_daemon holder KILL >/dev/null
  wait_until 'the waiter to get the lock' grep -q 'lock: ok' "$lab_dir/client/logs/waiter.out"
  on server is_held "$export_dir/copy"
  on client stop_daemon waiter KILL >/dev/null
  unmount
  wait_until 'the server to forget the mount' on server knows_no_client
  on server stop_linux_server
}

# Version 4 calls this export `/`, and only version 3 knows it by its path.
a_path_that_version_4_lacks_is_mounted_with_version_3() {
  use_devices rxe rxe
  on server make_export fsid=0
  serve_by_linux
  mount_ours 192.0.2.2 proto=rdma
  expect_version 3
  expect_json "$(await_record "$mount_log" version_fallback)" '.msg | test("no exported directory")'
  unmount
  on server stop_linux_server
}

# arrange_acls DIRECTORY: runs on either guest.
arrange_acls() {
  mkdir -p "$1"/{team,cleared,long}
  cd "$1"
  touch shared masked cleared/file
  setfacl -m u:1000:rw,u:1001:-,g:2000:r shared masked cleared/file
  setfacl -d -m g:2000:rwx,o::r team cleared
  # Together these are too long to travel inline.
  setfacl -m "$(printf 'u:%s:rx,' {3000..3200})$(printf 'd:u:%s:r,' {3000..3200})o::-" long
  chmod g-w masked
  setfacl -R -b cleared
  umask 077
  mkdir team/inner
  touch team/file private
  dd of=team/exclusive conv=excl count=0 status=none
}

# acls_in DIRECTORY: runs on either guest.
acls_in() {
  cd "$1"
  find . -print0 | sort -z | xargs -0 getfacl --numeric
}

acls_to_linux() {
  local expected=$lab_dir/acls tree
  use_devices rxe rxe
  on server make_export
  serve_by_linux
  mount_ours 192.0.2.2 proto=rdma
  on client arrange_acls /srv/acls
  on client arrange_acls "$mount_dir/made"
  on client cp -a /srv/acls "$mount_dir/copied"
  on server arrange_acls "$export_dir/found"
  on client acls_in /srv/acls >"$expected"
  grep -q 'user:3200:r-x' "$expected"
  for tree in made copied; do
    diff "$expected" <(on server acls_in "$export_dir/$tree")
  done
  for tree in made found; do
    diff "$expected" <(on client acls_in "$mount_dir/$tree")
  done
  on client setpriv --reuid=1000 tee "$mount_dir/found/shared"
  expect_match 'what a barred user is told' \
    "$(on client setpriv --reuid=1001 cat "$mount_dir/found/shared" 2>&1 || true)" 'Permission denied'
  unmount
  on server stop_linux_server
}

# inodes_kept_by_walk DIRECTORY FILES: runs on the client, and prints how many more the kernel then has.
inodes_kept_by_walk() {
  local before after
  read -r before _ </proc/sys/fs/inode-nr
  expect_equal 'the number of files' "$(find "$1" -type f -size 0 | wc -l)" "$2"
  read -r after _ </proc/sys/fs/inode-nr
  echo $((after - before))
}

# The guests' kernel is too old to drop chosen inodes, so this is the mount's other way.
inodes_are_bounded_on_an_old_kernel() {
  local kept
  use_devices rxe rxe
  on server make_export
  on server bash -c "cd $export_dir && mkdir {1..5} && touch {1..5}/{1..500}"
  start_our_server rdma://192.0.2.2
  mount_ours 192.0.2.2 "proto=rdma,inodes=1024"
  kept=$(on client inodes_kept_by_walk "$mount_dir" 2500)
  ((kept < 2048)) || fail "the kernel kept $kept inodes"
  unmount
  stop_our_server
}

linux_on_siw_to_ours_on_softrdma() {
  use_devices siw none
  on server make_export insecure
  start_our_server softrdma://192.0.2.2 tcp://192.0.2.2
  copy_by_linux proto=rdma,mountproto=tcp,mountport=2049
  expect_connections 2 "$server_log" softrdma
  stop_our_server
}

ours_on_softrdma_to_linux_on_siw() {
  use_devices none siw
  on server make_export
  serve_by_linux
  copy_by_ours 192.0.2.2 proto=softrdma
  expect_connections 2 "$mount_log" softrdma '.peer == "192.0.2.2:20049"'
  on server stop_linux_server
}

# siw has no memory windows, so the client has to choose another way to register memory.
ours_to_ours_on_siw() {
  use_devices siw siw
  on server make_export
  start_our_server rdma://192.0.2.2
  copy_by_ours 192.0.2.2 proto=rdma
  expect_connections 2 "$mount_log" rdma '.device == "siw0"' '.memreg != "windows"'
  stop_our_server
}

# total CAPTURE FILTER FIELD: the sum of FIELD over the packets that match.
total() {
  tshark -n -r "$1" -Y "$2" -T fields -E occurrence=f -e "$3" 2>/dev/null |
    awk '{ sum += $1 } END { print sum + 0 }'
}

# at_least MINIMUM NUMBER WHAT
at_least() {
  (($2 >= $1)) || fail "tshark found $2 bytes $3, and there should be at least $1"
}

tshark_sees_nfs_and_bulk_data_by_rdma() {
  local capture=$lab_dir/roce.pcap bulk=$((1 << 20)) sent version
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
  start_capture "$capture"
  for version in 3 4.2; do
    mount_ours 192.0.2.2 "vers=$version,proto=rdma"
    copy_both_ways brief
    unmount
  done
  stop_capture
  stop_our_server

  # NFSv3's READ is procedure 6, and its WRITE is 7.
  at_least "$bulk" "$(total "$capture" 'rpc.msgtyp == 0 && nfs.procedure_v3 == 6' nfs.count3)" 'in READ calls'
  at_least "$bulk" "$(total "$capture" 'rpc.msgtyp == 1 && nfs.procedure_v3 == 7' nfs.count3)" 'in WRITE replies'
  # In version 4 they are operations 25 and 38.
  at_least "$bulk" "$(total "$capture" 'rpc.msgtyp == 0 && nfs.opcode == 25' nfs.count4)" 'in READ operations'
  at_least "$bulk" "$(total "$capture" 'rpc.msgtyp == 1 && nfs.opcode == 38' nfs.count4)" 'in WRITE results'
  # InfiniBand's opcodes: 12 asks for a Read, 6 and 10 begin a Write, 0 to 5, 22 and 23 are Sends.
  local from_server='ip.src == 192.0.2.2 && infiniband.bth.opcode'
  at_least $((2 * bulk)) "$(total "$capture" "$from_server == 12" infiniband.reth.dmalen)" 'moved by RDMA Read'
  at_least $((2 * bulk)) "$(total "$capture" "$from_server in {6, 10}" infiniband.reth.dmalen)" 'moved by RDMA Write'
  sent=$(total "$capture" 'infiniband.bth.opcode in {0..5, 22, 23}' frame.len)
  ((sent > 0 && sent < bulk / 4)) || fail "Sends carried $sent bytes, and should carry no bulk data"
}

# only_low_ports_pass_on DEVICE
only_low_ports_pass_on() {
  local connections
  use_devices "$1" "$1"
  on server make_export
  start_our_server rdma://192.0.2.2
  ! mount_ours 192.0.2.2 proto=rdma,retry=0,noresvport 2>/dev/null || fail 'any port was let in'
  expect_json "$(await_record "$server_log" refused)" '.reason == "insecure_port"'
  mount_ours 192.0.2.2 proto=rdma,retry=0
  connections=$(count_records "$mount_log" connected)
  on client rpcrdmactl reconnect "$mount_dir" >/dev/null
  wait_until 'the mount to reconnect' log_has "$mount_log" connected $((connections + 1))
  on client mkdir "$mount_dir/made"
  on server test -d "$export_dir/made"
  unmount
  stop_our_server
}

rdma_secure_on_rxe() { only_low_ports_pass_on rxe; }
rdma_secure_on_siw() { only_low_ports_pass_on siw; }

run_scenarios \
  ours_to_ours_on_rxe \
  ours_to_ours_on_rxe_with_ipv6 \
  ours_to_ours_by_link_local_addresses \
  a_port_that_linux_holds_is_named_and_awaited \
  tshark_sees_nfs_and_bulk_data_by_rdma \
  linux_to_ours_on_rxe \
  linux_opens_a_fifo_and_mounts_version_3_with_no_rpcbind \
  access_is_checked_and_a_refusal_detaches_nothing \
  a_lock_by_linux_is_refused \
  ours_to_linux_on_rxe \
  version_4_extras_to_linux \
  a_path_that_version_4_lacks_is_mounted_with_version_3 \
  acls_to_linux \
  inodes_are_bounded_on_an_old_kernel \
  rdma_secure_on_rxe \
  linux_on_siw_to_ours_on_softrdma \
  ours_on_softrdma_to_linux_on_siw \
  ours_to_ours_on_siw \
  rdma_secure_on_siw
