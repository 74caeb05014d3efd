# shellcheck shell=bash
# Two paths to one server on loopback, for the tests and the benchmark. Source it after harness.sh.
# shellcheck disable=SC2154  # harness.sh sets the directories.

# As on two networks, the client has another source address on each.
path_hosts=(127.0.1.2 127.0.2.2)
both_paths=remoteports=${path_hosts[0]}~${path_hosts[1]}

# start_server_on_two_paths [CLIENTS]
start_server_on_two_paths() {
  local host
  for host in "${path_hosts[@]}"; do
    ip route replace local "$host" dev lo table local src "${host%.*}.1"
  done
  echo "$export_dir ${1:-127.0.0.0/8}(rw,no_root_squash)" >"$work/exports"
  launch_server --exports "$work/exports" --listen={softrdma,tcp}://0.0.0.0
}

# filter_packets RULE...: nftables rules, which mend_link removes.
filter_packets() {
  need nft
  nft -f - <<<"table inet cut { chain in { type filter hook input priority 0; ${*/%/;} }; }"
}

# cut_path 0|1
cut_path() {
  filter_packets "ip "{s,d}"addr ${path_hosts[$1]} drop"
}

block_softrdma() {
  filter_packets "tcp "{s,d}"port 20049 drop"
}

mount_on_two_paths() {
  mount_export "proto=softrdma,$both_paths,$1" "${path_hosts[0]}"
}
