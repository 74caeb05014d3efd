#!/usr/bin/env bash
# What the logs of real daemons and mounts say, and how rpcrdmactl shows them.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

# history ARGUMENT...: as one JSON array.
history() {
  rpcrdmactl logs --json "$@" | jq -cs .
}

# history_is CONDITION ARGUMENT...
history_is() {
  [[ $(history "${@:2}" | jq "$1") == true ]]
}

await_connection() {
  wait_until 'the mount to be connected' mount_is '.connections[0].state == "connected"'
}

# Opens a connection to the server, and closes it in good order.
connect_and_close() {
  : <>"/dev/tcp/${1:-127.0.0.1}/2049"
}

test_a_clean_stop_a_crash_and_a_black_hole_each_have_their_reason() {
  local waiter outages
  start_server
  mount_export proto=softrdma
  stop_server
  expect_json "$(await_record "$server_log" closed)" '.reason == "shutdown" and .level == "info"'
  expect_json "$(await_record "$mount_log" closed)" '.reason == "peer_closed" and .level == "info"'
  expect_json "$(await_record "$mount_log" connect_failed)" '.level == "info"'
  start_server
  await_connection
  crash_server
  expect_json "$(await_record "$mount_log" closed 2)" '.reason == "peer_reset" and .level == "warn"'
  start_server
  await_connection
  cut_link dport sport
  stat "$mount_dir/absent" &>/dev/null &
  waiter=$!
  expect_json "$(await_record "$mount_log" closed 3)" '.reason == "timeout" and .level == "warn"'
  expect_json "$(history "$mount_dir" --outages)" 'map(has("ended")) == [true, true, false]'
  expect_json "$(history "$mount_dir" --outages --since 0s)" 'map(.reason) == ["timeout"]'
  expect_match 'the list' "$(rpcrdmactl logs "$mount_dir" --outages)" 'ongoing .* server, timeout: '
  mend_link
  wait "$waiter" || true

  outages=$(history "$mount_dir" --outages)
  expect_json "$outages" 'map(.reason) == ["peer_closed", "peer_reset", "timeout"]' 'all(.ended)'
  await_record "$mount_log" connected 4 >/dev/null
  expect_equal 'the lengths' "$(jq '.[].outage_ms' <<<"$outages")" \
    "$(log_records "$mount_log" connected | jq '.outage_ms // empty')"
  rpcrdmactl logs "$mount_dir" --outages | tee outages
  expect_equal 'the number of lines' "$(grep -c 'Z over ' outages)" 3
  expect_json "$(history "$mount_dir" --level warn)" 'map(select(.event == "connected")) | length == 3' \
    'map(select(.event == "closed").reason) == ["peer_reset", "timeout"]'
}

test_the_server_pairs_a_crashed_client_with_its_return() {
  start_server
  mount_export proto=tcp
  unmount_export
  expect_json "$(await_record "$server_log" closed)" '.level == "info"' 'has("outage") | not'
  mount_export proto=tcp
  kill_mount
  umount "$mount_dir"
  expect_json "$(await_record "$server_log" closed 2)" '.reason == "peer_reset" and .level == "warn"'
  expect_json "$(history --outages)" 'map([.outage, .ended]) == [["client 127.0.0.1", null]]'
  mount_export proto=tcp
  expect_json "$(history --outages)" 'length == 1' '.[0] | .ended > .ts'
}

test_a_peer_that_made_no_call_is_no_lost_client() {
  start_server
  echo 'GET / HTTP/1.0' >/dev/tcp/127.0.0.1/2049
  expect_json "$(await_record "$server_log" closed)" '.reason == "protocol_error"' 'has("outage") | not'
}

test_a_frozen_server_is_one_outage_though_its_kernel_accepts_connections() {
  local writer
  start_server
  mount_export proto=tcp,timeo=5
  freeze_server
  mkdir "$mount_dir/directory" &
  writer=$!
  await_record "$mount_log" closed 2 >/dev/null
  wait_until 'status to show it' mount_is '.state == "degraded" and .connections[0].outage_ms >= 1500'
  expect_json "$(history "$mount_dir" --outages)" 'last | .reason == "reply_timeout" and .ended == null'
  kill -CONT "$server_pid"
  wait "$writer"
  expect_json "$(history "$mount_dir" --outages)" 'all(.ended)' 'any(.outage_ms >= 1000)'
  expect_json "$(await_record "$mount_log" answered)" '.outage == "server"'
  wait_until 'status to show it' mount_is '.state == "up"'
}

test_an_export_that_waits_is_an_outage_until_it_is_served_or_withdrawn() {
  mkdir late never
  printf '%s 127.0.0.1(rw,mountpoint,fsid=%s)\n' "$work/late" 1 "$work/never" 2 >exports
  start_server
  expect_json "$(history --outages)" 'length == 2 and all(.reason == "not_mounted" and .ended == null)'
  expect_json "$(ask_status --json || true)" '.daemon | .state == "degraded" and .exports_waiting == 2'
  mount -t tmpfs tmpfs late
  expect_json "$(await_record "$server_log" exported)" ".outage == \"export $work/late\""
  sed -i /never/d exports
  rpcrdmactl exports --reload
  expect_json "$(history --outages)" 'length == 2 and all(.ended)'
  expect_json "$(ask_status --json)" '.daemon | .state == "up" and .exports_waiting == 0'
}

test_filters_and_access() {
  local all last
  expect_error 'found no daemon' rpcrdmactl logs
  start_server
  connect_and_close
  connect_and_close ::1
  await_record "$server_log" closed 2 >/dev/null
  all=$(history)
  expect_equal 'the history' "$(jq -c '.[] | del(.ts)' <<<"$all")" "$(jq -c 'del(.ts)' "$server_log")"
  expect_json "$(history --peer 0:0::1)" 'map(.event) == ["connected", "closed"]' \
    'all(.peer | startswith("[::1]:"))'
  last=$(jq -c 'last' <<<"$all")
  expect_json "$(history --peer "$(jq -r .peer <<<"$last")")" 'length == 2'
  expect_json "$(history --peer 127.0.0.1:1)" 'length == 0'
  expect_json "$(history --level error)" 'length == 0'
  expect_equal 'the last hour' "$(history --since 1h)" "$all"
  expect_equal 'the end' "$(TZ=EAST-9 history --since "$(jq -r .ts <<<"$last")")" "[$last]"
  expect_json "$(TZ=WEST+9 history --since "$(date -u '+%F %R')")" 'length == 0'
  expect_match 'the text' "$(rpcrdmactl logs)" 'Z info  connection from 127.0.0.1:[0-9]+ on tcp'

  expect_error 'only root' as_user 1001 rpcrdmactl logs
}

test_following_outlasts_a_restart_and_ends_with_a_mount() {
  local follower
  start_server
  rpcrdmactl logs -f >followed 2>complaints &
  follower=$!
  connect_and_close
  wait_until 'the new record' grep -q 'connection from 127.0.0.1.* closed' followed
  stop_server
  wait_until 'the complaint' grep -q 'waiting for it' complaints
  start_server
  connect_and_close ::1
  wait_until "the new daemon's record" grep -q 'connection from \[::1\].* closed' followed
  expect_equal 'the number of starts' "$(grep -c 'ready on' followed)" 2
  kill -TERM "$follower"

  mount_export proto=tcp
  expect_error 'only root' as_user 1001 rpcrdmactl logs "$mount_dir"
  rpcrdmactl logs "$mount_dir" -f --outages >followed 2>complaints &
  follower=$!
  rpcrdmactl reconnect "$mount_dir"
  wait_until 'the outage' grep -q 'over .* server, requested' followed
  unmount_export "$mount_dir"
  wait "$follower" || true
  expect_match 'the complaint' "$(<complaints)" 'has ended'
}

test_a_flood_of_connections_is_limited_and_counted() {
  start_server
  for _ in {1..300}; do connect_and_close; done
  wait_until 'the server to see them all' eval \
    'rpcrdmactl status --json | jq -e ".daemon.log_records | any(.event == \"closed\" and .count == 300)" >/dev/null'
  stop_server
  expect_json "$(jq -cs . "$server_log")" 'map(select(.event == "closed")) | length < 300' \
    'map(select(.event == "closed" or .repeated == "closed") | .suppressed // 1) | add == 300'
}

test_logs_of_a_running_daemon_and_mount_follow_rotation() {
  start_server
  mount_export proto=tcp
  await_record "$mount_log" connected >/dev/null
  await_record "$server_log" connected >/dev/null
  mv "$server_log" "$server_log.1"
  mv "$mount_log" "$mount_log.1"
  rpcrdmactl reconnect "$mount_dir"
  expect_json "$(await_record "$mount_log" closed)" '.reason == "requested"'
  await_record "$server_log" closed
}

# `rpcrdmactl report` leaves out a process that answers late, as status does, so these two are for
# wait_until.

# write_complete_report FILE [OPTION...]
write_complete_report() {
  rm -f "$1"
  rpcrdmactl report -o "$@" || fail "report ended with status $?"
  ! grep -q 'its process does not answer' "$1"
}

# report_matches UID REGEX: leaves the report in $text.
report_matches() {
  text=$(as_user "$1" rpcrdmactl report -o - 2>&1) || fail "report ended with status $?: $text"
  [[ $text =~ $2 ]]
}

test_report_has_all_parts_and_no_key() {
  local text key
  start_server
  mount_export proto=softrdma,timeo=123
  rpcrdmactl reconnect "$mount_dir"
  await_connection
  wait_until 'a complete report' write_complete_report report.txt
  text=$(<report.txt)
  expect_match 'the report' "$text" "kernel: $(uname -r | cut -d. -f1).*rpcrdmad is up.*--state-dir.*Max locked memory"
  expect_match 'the report' "$text" 'rpcrdmad: exports.*no_root_squash.*rpcrdmad: log.*ready on'
  expect_match 'the report' "$text" "$mount_dir: command line.*timeo=123.*$mount_dir: outages.*requested"
  expect_equal 'its mode' "$(stat -c %a report.txt)" 600
  wait_until 'a complete report' write_complete_report report.json --json
  expect_json "$(<report.json)" '.processes | length == 2 and all(.log | length > 0)'
  key=$(cut -d" " -f3 state/key | head -c 16)
  expect_equal 'the length of the sample of the key' "${#key}" 16
  ! grep -qF "$key" report.txt report.json || fail 'the key is in the report'

  expect_error 'exists.*--output' rpcrdmactl report -o report.txt
  expect_equal 'the earlier report' "$(<report.txt)" "$text"
  wait_until "another user's report" report_matches 1001 'rpcrdmad: incomplete.only root'
  [[ $text != *'ready on'* ]] || fail "another user's report holds the log"
  freeze_server
  wait_until 'a report without the server' report_matches 0 'rpcrdmad is unresponsive.*mnt: log'
  kill -CONT "$server_pid"
}

run_tests "$@"
