#!/usr/bin/env bash
# What a crowd of clients costs rpcrdmad, and how evenly it serves them. See docs/performance.md.
# As root: [CONNECTIONS=1000] [BUSY=100] [LENGTH=2] crowd.sh BUILD_DIRECTORY [softrdma|tcp|storms]
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../system/harness.sh"

connections=${CONNECTIONS:-1000}
busy=${BUSY:-100}

# measure TRANSPORT SECONDS: on a tmpfs, with every setting at its default unless the crowd is larger.
measure() {
  local file settings=()
  ((connections <= 3000)) || settings=(--max-connections "$connections" --memory-budget 1G)
  ulimit -n "$(ulimit -Hn)"
  ip route add local 127.1.0.0/16 dev lo
  echo "$export_dir 127.0.0.0/8(rw,no_root_squash,insecure)" >"$work/exports"
  for ((file = 0; file < busy; file++)); do
    head -c 1M /dev/zero >"$export_dir/$file"
  done
  launch_server --exports "$work/exports" --listen "$1://0.0.0.0" "${settings[@]}"
  crowd_bench load "$1://127.1.0.1$export_dir" "$server_pid" "$connections" "$busy" "$2"
  echo "they came from $(jq -r 'select(.event == "connected").peer | sub(":.*"; "")' "$server_log" |
    sort -u | wc -l) addresses"
}

test_softrdma() { measure softrdma "${LENGTH:-2}"; }
test_tcp() { measure tcp "${LENGTH:-2}"; }
test_storms() { measure softrdma 0; }

run_tests "$@"
