#!/usr/bin/env bash
# Real files cross real verbs, between every pairing of our programs with the Linux kernel's.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$(dirname "$0")/nfs.sh"

# expect_only_connection FILE TRANSPORT [CONDITION...]: a reconnect would hide a fault from the copy.
expect_only_connection() {
  expect_connection "$@"
  expect_equal "the count of $2 connections" \
    "$(log_records "$1" connected | grep -c "\"transport\":\"$2\"")" 1
}

ours_to_ours_on_rxe() {
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
  mount_ours 192.0.2.2 proto=rdma
  copy_both_ways full
  expect_only_connection "$mount_log" rdma '.device == "rxe0"' '.peer == "192.0.2.2:20049"' \
    '.memreg == "windows"'
  expect_connection "$server_log" rdma '.device == "rxe0"'
  unmount
  stop_our_server
}

ours_to_ours_on_rxe_with_ipv6() {
  use_devices rxe rxe
  on server make_export
  start_our_server 'rdma://[2001:db8::2]'
  mount_ours '[2001:db8::2]' proto=rdma
  copy_both_ways brief
  expect_only_connection "$mount_log" rdma '.device == "rxe0"' '.peer == "[2001:db8::2]:20049"'
  unmount
  stop_our_server
}

# The client is told no port, so it finds MOUNT only if the daemon has registered with rpcbind.
linux_to_ours_on_rxe() {
  use_devices rxe rxe
  on server make_export
  on server start_rpcbind
  start_our_server rdma://192.0.2.2 tcp://192.0.2.2
  mount_linux 192.0.2.2 proto=rdma
  copy_both_ways full
  expect_only_connection "$server_log" rdma '.device == "rxe0"'
  unmount
  stop_our_server
  on server stop_rpcbind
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
  on server make_export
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
  on server start_linux_server
  mount_ours 192.0.2.2 proto=rdma
  copy_both_ways full
  expect_only_connection "$mount_log" rdma '.device == "rxe0"' '.peer == "192.0.2.2:20049"'
  unmount
  on server stop_linux_server
}

# arrange_acls FOLDER: runs on either guest.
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

# acls_in FOLDER: runs on either guest.
acls_in() {
  cd "$1"
  find . -print0 | sort -z | xargs -0 getfacl --numeric
}

acls_to_linux() {
  local expected=$lab_dir/acls tree
  use_devices rxe rxe
  on server make_export
  on server start_linux_server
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

# inodes_kept_by_walk FOLDER FILES: runs on the client, and prints how many more the kernel then has.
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

# The Linux client binds no reserved port on RDMA, hence `insecure`.
linux_on_siw_to_ours_on_softrdma() {
  use_devices siw none
  on server make_export insecure
  start_our_server softrdma://192.0.2.2 tcp://192.0.2.2
  mount_linux 192.0.2.2 proto=rdma,mountproto=tcp,mountport=2049
  copy_both_ways full
  expect_only_connection "$server_log" softrdma
  unmount
  stop_our_server
}

ours_on_softrdma_to_linux_on_siw() {
  use_devices none siw
  on server make_export
  on server start_linux_server
  mount_ours 192.0.2.2 proto=softrdma
  copy_both_ways full
  expect_only_connection "$mount_log" softrdma '.peer == "192.0.2.2:20049"'
  unmount
  on server stop_linux_server
}

# siw has no memory windows, so the client has to choose another way to register memory.
ours_to_ours_on_siw() {
  use_devices siw siw
  on server make_export
  start_our_server rdma://192.0.2.2
  mount_ours 192.0.2.2 proto=rdma
  copy_both_ways full
  expect_only_connection "$mount_log" rdma '.device == "siw0"' '.memreg != "windows"'
  unmount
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
  local capture=$lab_dir/roce.pcap bulk=$((1 << 20)) sent
  use_devices rxe rxe
  on server make_export
  start_our_server rdma://192.0.2.2
  start_capture "$capture"
  mount_ours 192.0.2.2 proto=rdma
  copy_both_ways brief
  unmount
  stop_capture
  stop_our_server

  # NFSv3's READ is procedure 6, and its WRITE is 7.
  at_least "$bulk" "$(total "$capture" 'rpc.msgtyp == 0 && nfs.procedure_v3 == 6' nfs.count3)" 'in READ calls'
  at_least "$bulk" "$(total "$capture" 'rpc.msgtyp == 1 && nfs.procedure_v3 == 7' nfs.count3)" 'in WRITE replies'
  # InfiniBand's opcodes: 12 asks for a Read, 6 and 10 begin a Write, 0 to 5, 22 and 23 are Sends.
  local from_server='ip.src == 192.0.2.2 && infiniband.bth.opcode'
  at_least "$bulk" "$(total "$capture" "$from_server == 12" infiniband.reth.dmalen)" 'moved by RDMA Read'
  at_least "$bulk" "$(total "$capture" "$from_server in {6, 10}" infiniband.reth.dmalen)" 'moved by RDMA Write'
  sent=$(total "$capture" 'infiniband.bth.opcode in {0..5, 22, 23}' frame.len)
  ((sent > 0 && sent < bulk / 4)) || fail "Sends carried $sent bytes, and should carry no bulk data"
}

run_scenarios \
  ours_to_ours_on_rxe \
  ours_to_ours_on_rxe_with_ipv6 \
  tshark_sees_nfs_and_bulk_data_by_rdma \
  linux_to_ours_on_rxe \
  a_lock_by_linux_is_refused \
  ours_to_linux_on_rxe \
  acls_to_linux \
  inodes_are_bounded_on_an_old_kernel \
  linux_on_siw_to_ours_on_softrdma \
  ours_on_softrdma_to_linux_on_siw \
  ours_to_ours_on_siw
