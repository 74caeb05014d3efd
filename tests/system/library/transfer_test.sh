#!/usr/bin/env bash
# Bytes cross each transport unchanged, and in the form that other programs expect.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

# copy_both_ways TRANSPORT HOST: no cache can stand in for the wire. What the client writes is
# compared in the server's directory, and what it reads was put there behind its back.
copy_both_ways() {
  make_awkward_files samples/sizes
  cp -r /usr/include/linux samples/
  cp -r samples "$export_dir/down"
  start_server
  mount_export "proto=$1" "$2"
  expect_json "$(await_record "$mount_log" connected)" ".transport == \"$1\"" \
    ".peer | startswith(\"$2:\")"
  cp -r samples "$mount_dir/up"
  expect_same_tree samples "$export_dir/up"
  expect_same_tree samples "$mount_dir/down"
  rm -r "$mount_dir/up"
  expect_equal 'the export' "$(ls -A "$export_dir")" down
  expect_json "$(mount_status "$mount_dir")" 'all(.connections[]; .reconnects == 0)'
}

# Also on version 3.
test_softrdma() { copy_both_ways softrdma 127.0.0.1; }
test_softrdma_ipv6() { copy_both_ways softrdma '[::1]'; }
# Also on version 3.
test_tcp() { copy_both_ways tcp 127.0.0.1; }
test_tcp_ipv6() { copy_both_ways tcp '[::1]'; }

# The page cache rounds reads to pages. Direct I/O puts each awkward size on the wire as it is.
# Also on version 3.
test_direct_io_of_awkward_sizes() {
  local file
  make_awkward_files samples
  cp -r samples "$export_dir/down"
  mkdir "$export_dir/up" back
  start_server
  mount_export proto=softrdma
  for file in samples/*; do
    dd if="$file" of="$mount_dir/up/${file##*/}" bs=8M oflag=direct status=none
    dd if="$mount_dir/down/${file##*/}" of="back/${file##*/}" bs=8M iflag=direct status=none
  done
  expect_same_tree samples "$export_dir/up"
  expect_same_tree samples back
}

# Also on version 3.
test_many_copies_at_once() {
  local copy pids=() server_loops=16
  make_awkward_files samples
  cp -r samples "$export_dir/down"
  start_server
  mount_export proto=softrdma,nconnect=8
  for copy in {1..6}; do
    cp -r "$mount_dir/down" "$mount_dir/$copy" &
    pids+=($!)
  done
  for copy in {1..6}; do
    wait "${pids[copy - 1]}"
    expect_same_tree samples "$export_dir/$copy"
  done
  expect_json "$(ask_status --json | jq -c '.daemon')" '.threads == 16' \
    '[.connections[].thread] | unique | length == 8'
}

# libnfs_copies URL_OPTIONS
libnfs_copies() {
  local file url=nfs://127.0.0.1$export_dir
  make_awkward_files samples
  cp /usr/include/linux/nfs*.h samples/
  cp -r samples "$export_dir/down"
  mkdir "$export_dir/up" back
  for file in samples/*; do
    nfs-cp "$file" "$url/up/${file##*/}$1" >/dev/null
    nfs-cat "$url/down/${file##*/}$1" >"back/${file##*/}"
  done
  expect_same_tree samples "$export_dir/up"
  expect_same_tree samples back
}

test_libnfs() {
  local ports='?nfsport=2049&mountport=2049'
  need nfs-cp nfs-cat nfs-ls
  start_server
  libnfs_copies "$ports"

  cp -r /usr/include/linux "$export_dir/down-tree"
  libnfs_copy_tree "nfs://127.0.0.1$export_dir$ports" put /usr/include/linux /up-tree
  libnfs_copy_tree "nfs://127.0.0.1$export_dir$ports" get /down-tree back-tree
  expect_same_tree /usr/include/linux "$export_dir/up-tree"
  expect_same_tree /usr/include/linux back-tree
  diff <(nfs-ls "nfs://127.0.0.1$export_dir/down$ports" | awk '{print $5, $6}' | sort) \
    <(find samples -type f -printf '%s %f\n' | sort)
}

# decode FILTER FIELD [OPTION...]: that field of each captured packet that matches, one value a line.
decode() {
  tshark -r capture.pcapng -o tcp.try_heuristic_first:TRUE -o tcp.reassemble_out_of_order:TRUE \
    -Y "$1" -T fields -e "$2" "${@:3}" 2>/dev/null | tr , '\n'
}

capture_has() {
  [[ -n $(decode "$1" frame.number) ]]
}

# tagged_bytes OPCODE: the payload of RDMAP messages of one kind, less their 14-byte headers.
# tshark takes any READ reply with a Write chunk for malformed, Linux's too, and can then lose its
# place in the stream. So this stops at RDMAP.
tagged_bytes() {
  paste <(decode iwarp_rdma iwarp_rdma.opcode --disable-protocol rpcordma) \
    <(decode iwarp_rdma iwarp_mpa.ulpdulength --disable-protocol rpcordma) |
    awk -v opcode="$1" '$1 == opcode { total += $2 - 14 } END { print total + 0 }'
}

test_tshark_decodes_softrdma() {
  local size=300001 capture procedures procedure
  need tshark dumpcap
  head -c "$size" /dev/urandom | tee sample >"$export_dir/down"
  start_server
  dumpcap -q -i lo -B 32 -f 'tcp port 20049' -w capture.pcapng 2>logs/dumpcap &
  capture=$!
  wait_until 'the capture to start' grep -q '^File:' logs/dumpcap
  mount_export proto=softrdma,vers=3
  dd if=sample of="$mount_dir/up" bs=1M oflag=direct status=none
  cmp sample "$mount_dir/down"
  unmount_export "$mount_dir"
  wait_until 'the close to be captured' capture_has 'tcp.flags.fin == 1 || tcp.flags.reset == 1'
  kill "$capture"
  wait "$capture"

  procedures=$(decode 'rpcordma && nfs' nfs.procedure_v3)
  for procedure in LOOKUP=3 READ=6 WRITE=7 CREATE=8; do
    grep -qx "${procedure#*=}" <<<"$procedures" || fail "tshark saw no NFS ${procedure%=*}"
  done
  (($(tagged_bytes 0x00) >= size)) || fail 'what was read did not come by RDMA Write'
  (($(tagged_bytes 0x02) >= size)) || fail 'what was written did not go by RDMA Read'
}

run_tests "$@"
