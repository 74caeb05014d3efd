#!/usr/bin/env bash
# The calls that everyday commands cost: our client beside the kernel's, on Soft-RoCE, against each
# server. See docs/performance.md.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/../lab/lab.sh"
# shellcheck source=tests/lab/nfs.sh
source "$lab_source/tests/lab/nfs.sh"

declare -A calls=()

# Each prints a JSON object with the mount's calls so far, by operation.
calls_of_ours() {
  on client ask_status "$mount_dir" --json | jq -ce '.mounts[0].operations | map_values(.calls)'
}

# The kernel lists no ACL calls, but its transport counts them among its sends.
calls_of_linux() {
  on client cat /proc/self/mountstats |
    awk '$1 == "xprt:" { rest = $8 }
      $1 ~ /^[A-Z]+:$/ && $1 != "NULL:" { printf "{\"%s\": %d}\n", substr($1, 1, length($1) - 1), $2; rest -= $2 }
      END { printf "{\"ACL\": %d}\n", rest }' | jq -cs add
}

# mount_version_3 CLIENT OPTIONS: mount_linux names that version itself, and Linux takes it only once.
mount_version_3() {
  if [[ $1 == ours ]]; then mount_ours 192.0.2.2 "vers=3,$2"; else mount_linux 192.0.2.2 "$2"; fi
}

# count CLIENT LABEL COMMAND...
count() {
  local before
  before=$("calls_of_$1")
  on client "${@:3}" >/dev/null
  calls[$1 $2]=$("calls_of_$1" | jq -c --argjson before "$before" \
    'with_entries(.value -= ($before[.key] // 0) | select(.value > 0))')
}

# look_around CLIENT SUFFIX
look_around() {
  count "$1" "ls -lR$2" ls -lR "$mount_dir/$1"
  count "$1" "git status$2" git -C "$mount_dir/repository" status
}

# look_twice CLIENT SUFFIX OPTIONS: the options decide what has aged, so the guests' speed does not.
look_twice() {
  mount_version_3 "$1" "proto=rdma,$3"
  on client sh -c "ls -lR $mount_dir/$1 && git -C $mount_dir/repository status" >/dev/null
  sleep 4
  look_around "$1" "$2"
  unmount
}

# run_commands ours|linux
run_commands() {
  on server mkdir "$export_dir/$1"
  mount_version_3 "$1" proto=rdma
  count "$1" untar tar -xf /tmp/tree.tar -C "$mount_dir/$1"
  unmount
  on server diff -r -x .git "$export_dir"/{repository,"$1"}
  mount_version_3 "$1" proto=rdma
  look_around "$1" ''
  unmount
  look_twice "$1" ' again, files aged' acregmax=3,acdirmin=600,acdirmax=600
  look_twice "$1" ' again, nothing aged' actimeo=600
}

# Runs on the server. The files are older than the index, so `git status` need not read them.
make_repository() {
  mkdir "$1" && cd "$1"
  tar -xf /lab/run/tree.tar
  git init -q -b main
  git add .
  git -c user.name=bench -c user.email=bench@example.org commit -qm tree
}

# compare_clients SERVER
compare_clients() {
  local label
  on client cp /lab/run/tree.tar /tmp/
  on server make_repository "$export_dir/repository"
  run_commands ours
  run_commands linux
  for label in untar {'ls -lR','git status'}{,' again, '{files,nothing}' aged'}; do
    jq -nr --arg what "$1, $label" --argjson ours "${calls[ours $label]}" --argjson linux "${calls[linux $label]}" \
      '[$ours, $linux | add] as [$a, $b] |
       "\($what): ours \($a), Linux \($b), ratio \($a / $b * 100 | round / 100)\n  ours  \($ours)\n  Linux \($linux)"'
  done
}

our_server() {
  use_devices rxe rxe
  on server make_export insecure
  on server start_rpcbind
  start_our_server rdma://192.0.2.2 tcp://192.0.2.2
  compare_clients 'our server'
  stop_our_server
  on server stop_rpcbind
}

linux_server() {
  use_devices rxe rxe
  on server make_export
  on server start_linux_server
  compare_clients "Linux's server"
  on server stop_linux_server
}

# The tree is made up, so that runs at different commits can be compared.
for ((directory = 0; directory < ${TREE_DIRECTORIES:-10}; directory++)); do
  mkdir -p "$lab_dir/tree/top/$directory"
  for file in {1..10}; do
    seq $((file * 150)) >"$lab_dir/tree/top/$directory/$file"
  done
done
tar -cf "$lab_dir/tree.tar" --owner=0 --group=0 --mtime=2020-01-01 -C "$lab_dir/tree" top
tar -tf "$lab_dir/tree.tar" | awk '{ count[/\/$/]++ } END { print count[0], "files in", count[1], "directories" }'
run_scenarios our_server linux_server
