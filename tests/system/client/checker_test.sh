#!/usr/bin/env bash
# The concurrency checker on two mounts and the server's own directory. docs/dev/testing.md tells how to
# make these runs long.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

seconds=${RPCRDMA_CHECKER_SECONDS:-0}
read -ra extra_options <<<"${RPCRDMA_CHECKER_OPTIONS-}"
checker=(concurrency_checker --seed "${RPCRDMA_CHECKER_SEED:-1}" --seconds "$seconds"
  --passes 2 --operations $((seconds > 0 ? 200 : 25)))
checker_log=$work/logs/checker.out

# mount_twice [MORE_OPTIONS_OF_THE_SECOND]
mount_twice() {
  start_server
  mkdir "$second_dir"
  mount_export proto=softrdma,copy_threads=2
  mount_export "proto=softrdma${1:+,$1}" 127.0.0.1 "$second_dir"
  checker+=("$mount_dir" "$second_dir" --server "$export_dir")
  # Version 3 has no locks between nodes, and its server does not know that a file is open.
  [[ -z $version_option ]] || checker+=(--avoid locks --allow stale-reads)
  [[ -n $version_option ]] || checker+=(--allow leases)
}

# Also on version 3.
test_two_mounts_keep_every_promise() {
  mount_twice
  "${checker[@]}" "${extra_options[@]}"
  unmount_export "$second_dir"
}

# Also on version 3.
test_a_full_disk_loses_nothing() {
  mount -t tmpfs -o size=2m tmpfs "$export_dir"
  mount_twice
  "${checker[@]}" --full-disk "${extra_options[@]}"
  unmount_export "$second_dir"
}

phases_begun() {
  grep -c '^phase ' "$checker_log" || true
}

has_begun_phase() {
  is_gone "$checker_pid" || (($(phases_begun) >= $1))
}

kill_and_restart() {
  crash_server
  start_server
}

stop_and_restart() {
  stop_server TERM
  start_server
}

force_reconnect() {
  ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 rpcrdmactl reconnect "$mount_dir" >/dev/null
}

has_closed_a_connection() {
  is_gone "$checker_pid" || log_has "$mount_log" closed "$1"
}

# Calls still arrive, so the mounts must repeat some that have run. This is also the one outage that
# is long enough for a mount to think of giving up a call because of a signal.
lose_replies() {
  local closed
  closed=$(count_records "$mount_log" closed)
  cut_link sport
  wait_until 'a mount to give up its connection' has_closed_a_connection $((closed + 1))
  mend_link
}

# Each phase gets a fault as it begins.
# Also on version 3.
test_server_faults_break_no_promise() {
  local faults=(kill_and_restart force_reconnect stop_and_restart lose_replies) count=0 status=0
  local end=$((SECONDS + seconds))
  # A phase can be long, and the checker has a watchdog of its own.
  local RPCRDMA_TEST_TIMEOUT=900 server_loops=16
  need nft
  mount_twice nconnect=4
  : >"$checker_log"
  # While the server is down, nothing holds its clients' locks against its own processes, or keeps
  # an open file that has lost its name.
  "${checker[@]}" --seconds 0 --passes 0 --avoid server-locks --allow stale-reads \
    "${extra_options[@]}" >>"$checker_log" &
  checker_pid=$!
  while ((count < 7 || SECONDS < end)); do
    wait_until 'the next phase' has_begun_phase $(($(phases_begun) + 1))
    ! is_gone "$checker_pid" || break
    echo "fault: ${faults[count % 4]}" >>"$checker_log"
    "${faults[count++ % 4]}"
  done
  kill -TERM "$checker_pid" 2>/dev/null || true
  wait "$checker_pid" || status=$?
  cat "$checker_log"
  expect_equal "the checker's exit status" "$status" 0
  unmount_export "$second_dir"
}

test_a_local_directory_keeps_every_promise() {
  "${checker[@]}" "$export_dir" "$export_dir" "${extra_options[@]}"
  mount -t tmpfs -o size=2m tmpfs "$export_dir"
  "${checker[@]}" --full-disk "$export_dir" --server "$export_dir" "${extra_options[@]}"
}

run_tests "$@"
