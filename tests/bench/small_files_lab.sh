#!/usr/bin/env bash
# The calls that work on small files costs: our client beside the kernel's, on Soft-RoCE, against each
# server. See docs/performance.md.
# [FILES=150] [VERSION=4.2] [PAUSE=65] [WORKS='untar stat ...'] small_files_lab.sh BUILD_DIRECTORY [SCENARIO...]
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/../lab/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$lab_source/tests/lab/nfs.sh"

files=${FILES:-150}
version=${VERSION:-4.2}
declare -A calls=() microseconds=()

# step GUEST STEP WORK DIRECTORY
step() {
  on "$1" /lab/source/tests/bench/comparison/small/works.sh "$2" /srv/small-inputs "${@:3}"
}

# Each prints a JSON object with the mount's calls so far, by operation.
calls_of_ours() {
  on client ask_status /mnt/ours --json | jq -ce '.mounts[0].operations | map_values(.calls)'
}

# The kernel lists no ACL calls, but its transport counts them among its sends.
calls_of_linux() {
  on client cat /proc/self/mountstats |
    awk '$1 == "xprt:" { rest = $8 }
      $1 ~ /^[A-Z_]+:$/ && $1 != "NULL:" { printf "{\"%s\": %d}\n", substr($1, 1, length($1) - 1), $2; rest -= $2 }
      END { printf "{\"ACL\": %d}\n", rest }' | jq -cs add
}

# begin_work ours|linux WORK: mount_linux names version 3 itself, and Linux takes it only once.
begin_work() {
  local mount_dir=/mnt/$1 options=vers=$version,proto=rdma
  step server prepare "$2" "$export_dir/$1.$2"
  [[ $1,$version != linux,3 ]] || options=proto=rdma
  "mount_$1" 192.0.2.2 "$options"
  [[ $2 != warm ]] || step client run warm "$mount_dir/$1.$2" >/dev/null
}

# finish_work ours|linux WORK: renewals of the lease go by the clock, and not by the work.
finish_work() {
  local mount_dir=/mnt/$1 before
  before=$("calls_of_$1")
  microseconds[$1]=$(step client run "$2" "$mount_dir/$1.$2")
  calls[$1]=$("calls_of_$1" | jq -c --argjson before "$before" \
    'del(.SEQUENCE) | with_entries(.value -= ($before[.key] // 0) | select(.value > 0))')
  unmount
  step server check "$2" "$export_dir/$1.$2"
}

# compare_clients TITLE
compare_clients() {
  local work
  on client mkdir -p /mnt/{ours,linux}
  on_both sh -c "[ -d /srv/small-inputs ] || tar -xf /lab/run/small-inputs.tar -C /srv"
  for work in ${WORKS:-untar stat list cold ordered warm remove status}; do
    begin_work ours "$work"
    begin_work linux "$work"
    [[ $work != warm ]] || sleep "${PAUSE:-65}"
    finish_work ours "$work"
    finish_work linux "$work"
    jq -nr --arg what "$1, $work" --argjson ours "${calls[ours]}" --argjson linux "${calls[linux]}" \
      --arg times "$((microseconds[ours] / 1000)) and $((microseconds[linux] / 1000)) ms" \
      '[$ours, $linux | add // 0] as [$a, $b] |
       "\($what): ours \($a) calls, Linux \($b); \($times)\n  ours  \($ours)\n  Linux \($linux)"'
  done
  on client rmdir /mnt/{ours,linux}
}

# on_our_server TITLE
on_our_server() {
  use_devices rxe rxe
  on server make_export insecure
  on server start_rpcbind
  start_our_server rdma://192.0.2.2 tcp://192.0.2.2
  compare_clients "$1"
  stop_our_server
  on server stop_rpcbind
}

# on_linux_server TITLE
on_linux_server() {
  use_devices rxe rxe
  on server make_export
  serve_by_linux
  compare_clients "$1"
  on server stop_linux_server
}

# delayed COMMAND...: a round trip takes 10 ms longer.
delayed() {
  on server modprobe sch_netem
  on server tc qdisc add dev eth0 root netem delay 10ms
  "$@"
  on server tc qdisc delete dev eth0 root
}

our_server() { on_our_server 'our server'; }
linux_server() { on_linux_server "Linux's server"; }
our_distant_server() { delayed on_our_server 'our server, 10 ms away'; }
distant_linux_server() { delayed on_linux_server "Linux's server, 10 ms away"; }

"$lab_source/tests/bench/comparison/small/works.sh" inputs "$lab_dir/small-inputs" "$files"
tar -cf "$lab_dir/small-inputs.tar" -C "$lab_dir" --exclude=project small-inputs
echo "$files files, on version $version"
run_scenarios our_server linux_server our_distant_server distant_linux_server
