#!/usr/bin/env bash
# rpcrdmad's config file, --check, and what it tells a service manager.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

sample=$(realpath "$(dirname "$0")/../../../systemd/rpcrdmad.conf")

# settings_in FILE [FLAG...]: as rpcrdmad understood them.
settings_in() {
  rpcrdmad --check --config "$@" | sed -n 's/^# from the config file: //p'
}

listening_ports() {
  ss --no-header --listening --tcp --numeric | grep -oP ':\K\d+' | sort | xargs
}

test_keys_take_effect_and_flags_override_them() {
  mkdir conf
  printf '%s\n' 'exports = ../exports' 'listen = tcp://127.0.0.1:3001' 'listen = tcp://127.0.0.1:3002' \
    'metrics = 127.0.0.1:3004' >conf/server.conf
  [[ $(settings_in conf/server.conf "$export_dir") != *exports* ]] || fail 'a shared directory left the exports in force'
  launch_server --config conf/server.conf
  expect_equal 'the ports' "$(listening_ports)" '3001 3002 3004'
  stop_server
  launch_server --config conf/server.conf --listen tcp://127.0.0.1:3003 --metrics off
  expect_equal 'the ports' "$(listening_ports)" 3003

  expect_equal 'a reload' "$(rpcrdmactl exports --reload | grep -c 'config file' || true)" 0
  echo 'tos = 106' >>conf/server.conf
  expect_match 'a reload' "$(rpcrdmactl exports --reload)" 'config file has changed; restart'
  echo 'tos = 107' >>conf/server.conf
  expect_match 'a reload' "$(rpcrdmactl exports --reload)" 'a restart would fail: conf/server.conf:6'
}

test_connections_leave_descriptors_for_files() {
  local count socket
  ulimit -n 128
  start_server
  expect_json "$(await_record "$server_log" connections_limited)" '.connections == 32'
  mount_export proto=tcp
  for ((count = 0; count < 40; count++)); do
    # shellcheck disable=SC2034  # It is only held open.
    exec {socket}<>/dev/tcp/127.0.0.1/2049 || true
  done
  expect_json "$(await_record "$server_log" connect_failed)" '.msg | test("limit of 32 connections")'
  echo served >"$mount_dir/file"
  expect_equal 'the file' "$(<"$export_dir/file")" served
}

test_opens_past_their_share_of_descriptors_work_and_are_logged() {
  local count file files=()
  ulimit -n 128
  start_server
  mount_export vers=4.2
  for ((count = 0; count < 30; count++)); do
    exec {file}>"$mount_dir/$count"
    files+=("$file")
  done
  expect_json "$(await_record "$server_log" refused)" '.reason == "too_many_open_files"'
  echo served >&"$file"
  for file in "${files[@]}"; do
    exec {file}>&-
  done
  expect_equal 'the file' "$(<"$export_dir/29")" served
}

test_the_sample_has_every_flag_as_a_key() {
  local flags
  flags=$(rpcrdmad --help | grep -oP '^  --\K[a-z-]+' | grep -vxE 'version|config|check' | sort)
  sed -E "s/^#([a-z])/\1/; s|/etc/rpcrdma/exports|$work/exports|" "$sample" >all.conf
  expect_equal 'the keys' "$(settings_in all.conf | cut -d' ' -f1 | sort -u)" "$flags"
  expect_equal 'what the sample sets' "$(settings_in "$sample" --exports exports)" ''
}

# tests/server/config has the wording of every mistake. This is how the program reports them.
test_a_mistake_is_printed_safely_and_ends_the_start() {
  local status=0
  printf '# A comment\n\x1b[2J = 1\n' >bad.conf
  expect_error '^rpcrdmad: bad.conf:2: unknown key ..x1b' rpcrdmad --config bad.conf --exports exports --check
  expect_error 'cannot read the config file missing: No such file' rpcrdmad --config missing

  printf 'tos = x\nbad = 1\n' >bad.conf
  rpcrdmad --config bad.conf 2>said || status=$?
  expect_equal 'the status, which the unit does not retry, and the mistakes' "$status $(wc -l <said)" '2 2'
}

test_only_the_systems_server_reads_the_systems_file() {
  mkdir -p etc/rpcrdma
  echo 'tos = 106' >etc/rpcrdma/rpcrdmad.conf
  cp exports etc/rpcrdma/
  mount -t overlay -o "lowerdir=$work/etc:/etc" overlay /etc
  expect_match 'the check' "$(rpcrdmad --check)" 'tos = 106'
  [[ $(rpcrdmad --check "$export_dir" && rpcrdmad --check --exports exports) != *tos* ]] ||
    fail "a private server read the system's file"
}

test_check_finds_what_a_start_would() {
  mkdir -m 700 closed
  mkdir -m 1777 temporary
  export TMPDIR=$work/temporary
  echo "$work/closed 127.0.0.1(ro)" >closed.exports
  expect_error 'closed.exports:1: cannot export .*Permission denied' as_user 1000 rpcrdmad --check --exports closed.exports

  mkdir twin
  mount --bind closed twin
  echo "$work/twin 127.0.0.1(ro)" >>closed.exports
  expect_error 'give each its own fsid' rpcrdmad --check --exports closed.exports

  expect_error 'log-file: cannot make /missing/log: No such' rpcrdmad --check --exports exports --log-file /missing/log
  expect_error 'control: /run is a directory' rpcrdmad --check --exports exports --control /run

  start_server
  export_with rw,mountpoint
  expect_match 'a check beside a server' "$(rpcrdmad --check --exports exports --state-dir state)" '# nothing is mounted on'
  expect_equal 'what the checks left' "$(ls -A temporary)" ''
}

test_an_export_waits_for_a_disk_that_fstab_lists() {
  local writer
  mkdir etc disk
  echo "tmpfs $export_dir/ tmpfs nofail" >etc/fstab
  mount -t overlay -o "lowerdir=$work/etc:/etc" overlay /etc
  mount -t tmpfs disk disk
  mount --bind disk "$export_dir"
  mkdir disk/below
  echo "$export_dir/below 127.0.0.1(ro)" >>exports
  start_server
  mount_export proto=tcp
  mkfifo words
  dd of="$mount_dir/file" conv=fsync status=none <words &
  writer=$!
  exec 3>words
  wait_until 'the file to be open' test "/proc/$writer/fd/1" -ef "$mount_dir/file"

  stop_server
  umount "$export_dir"
  expect_match 'the check' "$(rpcrdmad --check --exports exports 2>&1)" "waits for $export_dir, which is in /etc/fstab"
  start_server 3>&-
  echo kept >&3
  exec 3>&-
  expect_json "$(await_record "$server_log" refused)" '.reason == "not_mounted"'
  mount --bind disk "$export_dir"
  wait "$writer"
  expect_equal 'the file' "$(<disk/file)" kept
}

test_a_host_or_directory_that_has_gone_stops_no_unattended_start() {
  printf '%s\n' "$export_dir retired(ro) 127.0.0.1(rw,no_root_squash)" "$work/gone 127.0.0.1(rw)" >exports
  export NOTIFY_SOCKET=$work/notify
  expect_equal 'the errors of a check' "$(rpcrdmad --check --exports exports 2>&1 | grep -c '^rpcrdmad: exports:' || true)" 2
  start_server
  unset NOTIFY_SOCKET
  expect_equal 'the warnings' "$(count_records "$server_log" exports_warning)" 2
  mount_export proto=tcp
  touch "$mount_dir/file"
  expect_json "$(rpcrdmactl exports --reload --json || true)" '.errors | length == 2'
  mkdir gone
  expect_json "$(await_record "$server_log" exported 2)" ".export == \"$work/gone\""
}

heard() {
  (($(grep -c -- "$1" logs/notices || true) >= ${2:-1}))
}

test_it_reports_to_a_service_manager() {
  need perl
  # shellcheck disable=SC2016  # It is Perl.
  perl -MSocket -e '$| = 1; socket(S, AF_UNIX, SOCK_DGRAM, 0) && bind(S, pack_sockaddr_un("notify")) or die;
    print while defined recv(S, $_, 4096, 0)' >logs/notices &
  wait_until "the manager's socket" test -S notify
  NOTIFY_SOCKET=$work/notify WATCHDOG_USEC=200000 start_server
  wait_until 'readiness' heard '^READY=1'
  wait_until 'the first status' heard '^STATUS=Serving 1 export on softrdma, tcp; 0 connections$'
  exec 3<>/dev/tcp/127.0.0.1/2049
  wait_until 'the next status' heard '; 1 connection$'
  wait_until 'the watchdog to be fed' heard '^WATCHDOG=1' 5
  exec 3>&-
  stop_server
  wait_until 'the stop' heard '^STOPPING=1'
}

run_tests "$@"
