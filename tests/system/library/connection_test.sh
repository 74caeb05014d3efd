#!/usr/bin/env bash
# Connections open, close and come back, and both logs say so.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

test_the_two_logs_can_be_joined() {
  local ours theirs log
  start_server
  mount_export proto=softrdma
  ours=$(await_record "$mount_log" connected)
  theirs=$(await_record "$server_log" connected)
  expect_json "$ours" '.peer == "127.0.0.1:20049"' '.msg | test("^connection to 127.0.0.1:20049 on ")'
  expect_json "[$ours, $theirs]" '.[0].local == .[1].peer and .[0].peer == .[1].local' \
    'all(.level == "info" and .transport == "softrdma" and has("conn"))' \
    'all(.device, .memreg | type == "string" and length > 0)' \
    'all(.slots, .ird, .inline | type == "number" and . > 0)'

  unmount_export "$mount_dir"
  expect_json "$(await_record "$mount_log" closed)" '.level == "info"' '.reason == "shutdown"'
  expect_json "$(await_record "$server_log" closed)" '.reason | startswith("peer_")' \
    '.in_flight == 0' '.errno <= 0' ".conn == $(jq .conn <<<"$theirs")"
  stop_server TERM
  for log in "$mount_log" "$server_log"; do
    expect_json "$(jq -s . "$log")" 'all(keys_unsorted[:4] == ["ts", "level", "event", "msg"])' \
      'all(.ts | sub("\\.[0-9]+Z$"; "Z") | now - fromdate | fabs < 600)'
  done
}

test_auto_says_what_it_fell_back_to() {
  local said
  need_fuse
  start_server
  said=$(mount.rpcrdma "127.0.0.1:$export_dir" "$mount_dir" -o "logfile=$mount_log" 2>&1)
  expect_match 'the notice' "$said" '^[^'$'\n'']*softrdma[^'$'\n'']*$'
  mount_is '.connections[0].transport == "softrdma"'
  unmount_export "$mount_dir"
  expect_json "$(jq -s . "$mount_log")" \
    'any(.event != "connected" and .event != "closed" and (.msg | test("softrdma")))'

  block_port 20049 reject with tcp reset
  expect_match 'the notice' "$(mount_export proto=auto 2>&1)" tcp
  mount_is '.connections[0].transport == "tcp"'
}

test_a_directory_alone_is_shared_with_this_machine() {
  echo hello >"$export_dir/file"
  launch_server "$export_dir"
  expect_equal 'sockets open to other machines' \
    "$(ss -Hltn | awk '$4 !~ /^(127\.0\.0\.1|\[::1\]):/')" ''
  mount_export proto=softrdma localhost
  expect_equal 'the file' "$(<"$mount_dir/file")" hello
}

test_the_server_stops_cleanly() {
  local signal closes=0
  for signal in TERM INT; do
    start_server
    mount_export proto=softrdma
    echo "$signal" >"$mount_dir/file"
    stop_server "$signal"
    expect_equal 'the file' "$(<"$export_dir/file")" "$signal"
    expect_json "$(log_records "$server_log" closed | tail -n 1)" '.reason == "shutdown"' \
      '.level == "info"'
    [[ ! -e /run/rpcrdma/rpcrdmad.sock ]] || fail 'the control socket was left behind'
    expect_json "$(await_record "$mount_log" closed $((closes + 1)))" '.reason | startswith("peer_")'
    start_server
    unmount_export "$mount_dir"
    stop_server TERM
    closes=$(log_records "$mount_log" closed | wc -l)
  done
}

# crash_under_a_copy TRANSPORT: the gate holds the copy open, so it cannot finish too soon.
crash_under_a_copy() {
  local copy
  head -c 24M /dev/urandom >sample
  start_server
  mount_export "proto=$1"
  {
    head -c 8M
    wait_until 'the gate' test -e gate
    cat
  } <sample | dd of="$mount_dir/copy" bs=1M iflag=fullblock conv=fsync status=none &
  copy=$!
  wait_until 'the copy to begin' test -s "$export_dir/copy"
  freeze_server
  touch gate
  wait_until 'calls to be in flight' mount_is '.connections[0].in_flight > 0'
  crash_server
  expect_json "$(await_record "$mount_log" closed)" '.level == "warn"' '.errno < 0' '.in_flight > 0'
  # The first attempt may still reach the dying listener, which then hangs up on it.
  expect_json "$(await_record "$mount_log" connect_failed)" '.errno < 0' '.in_flight > 0'
  wait_until 'a refusal' mount_is '.connections[0].last_error | test("refused")'

  start_server
  wait "$copy"
  cmp sample "$export_dir/copy"
  # On tcp, which has no handshake, that first attempt even counts as a connection.
  unmount_export "$mount_dir"
  expect_json "$(log_records "$mount_log" connected | tail -n 1)" '.outage_ms > 0' '.attempts > 1' \
    '.replayed > 0'
}

test_a_copy_survives_a_crash_on_softrdma() { crash_under_a_copy softrdma; }
test_a_copy_survives_a_crash_on_tcp() { crash_under_a_copy tcp; }

test_a_tree_copy_survives_a_restart() {
  local copy
  start_server
  mount_export proto=softrdma
  # The copy goes on until the gate opens, so the restart always meets it at work.
  until [[ -e gate ]]; do
    cp -r /usr/include/linux "$(mktemp -d -p "$mount_dir")"
  done &
  copy=$!
  wait_until 'the copy to begin' mount_is '.calls > 100'
  stop_server TERM
  wait_until 'the copy to wait' mount_is '.waiting > 0'
  touch gate
  start_server
  wait "$copy"
  for copy in "$export_dir"/*; do
    expect_same_tree /usr/include/linux "$copy/linux"
  done
}

run_tests "$@"
