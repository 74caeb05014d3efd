#!/usr/bin/env bash
# Each mistake gets one line of its own, with cause and remedy, and a non-zero exit.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

# refused_mount REGEX SOURCE OPTIONS
refused_mount() {
  need_fuse
  expect_error "$1" timeout 30 mount.rpcrdma "$2" "$mount_dir" -o "$3"
  ! grep -q fuse.rpcrdma /proc/self/mounts || fail 'a failed mount was left in the table'
}

# refused_server REGEX ARGUMENT...
refused_server() {
  expect_error "$1" timeout 30 rpcrdmad --state-dir "$work/state" --log-file logs/refused "${@:2}"
}

test_mount_mistakes() {
  local source=127.0.0.1:$export_dir
  mount -t tmpfs tmpfs /sys/class
  start_server
  refused_mount 'no-such-host.*;' "no-such-host:$export_dir" proto=softrdma
  refused_mount '20050.*(refused|listen).*;' "$source" proto=softrdma,port=20050,retry=0
  refused_mount '2050.*(refused|listen).*;' "$source" proto=tcp,port=2050,retry=0
  refused_mount '/not/exported.*;' 127.0.0.1:/not/exported proto=softrdma
  refused_mount 'no RDMA device.*; .*softrdma' "$source" proto=rdma
  refused_mount 'colour' "$source" colour=blue
  refused_mount 'pigeon.*softrdma' "$source" proto=pigeon
  refused_mount 'port.*65535' "$source" port=70000
  refused_mount 'HOST:/' "$export_dir" proto=tcp
  refused_mount 'log file' "$source" "proto=tcp,logfile=$work/absent/log"
  expect_error absent mount.rpcrdma "$source" "$work/absent" -o proto=tcp
  block_port 20049 reject with icmpx type host-unreachable
  refused_mount '127.0.0.1.*(route|reach).*;' "$source" proto=softrdma,retry=0
}

test_a_client_that_is_not_listed_is_told_so() {
  echo "$export_dir ::1(rw)" >exports
  start_server
  refused_mount 'denies access.*; .*to this machine' "127.0.0.1:$export_dir" proto=softrdma
}

# Each of these takes a connect deadline, so they run side by side.
test_silence_ends_in_an_error() {
  local pids=() pid
  need_fuse
  start_server
  block_port 20049 drop
  refused_mount '(answer|timed out).*;' "127.0.0.1:$export_dir" proto=softrdma,retry=0 &
  pids+=($!)
  expect_error '(answer|timed out).*;' timeout 30 rpcrdmactl ping softrdma://127.0.0.1 &
  pids+=($!)
  mkdir "$second_dir"
  mount_dir=$second_dir refused_mount '2049.*;' "127.0.0.1:$export_dir" proto=softrdma,port=2049,retry=0 &
  pids+=($!)
  for pid in "${pids[@]}"; do wait "$pid"; done
}

test_server_mistakes() {
  refused_server 'absent.*; name a directory' "$work/absent"
  refused_server absent --exports "$work/absent"
  refused_server '^rpcrdmad: --listen: bad URL.*softrdma://' "$export_dir" --listen udp://127.0.0.1
  refused_server 'xml.*json' "$export_dir" --log-format xml
  refused_server colour "$export_dir" --colour
  echo "$export_dir 127.0.0.1(rw,colour)" >bad-exports
  refused_server 'bad-exports.*1.*colour' --exports bad-exports
  start_server
  refused_server 'another server.*; .*--state-dir' "$export_dir" --control second.sock
  expect_error '2049 is taken.*; .*another port' timeout 30 rpcrdmad "$export_dir" --listen tcp://127.0.0.1 \
    --state-dir second --control second.sock --log-level error
}

test_rpcrdmactl_mistakes() {
  expect_error 'stats.*did you mean status' rpcrdmactl stats
  expect_error 'colour.*see rpcrdmactl logs --help' rpcrdmactl logs --colour
  expect_error 'give a command: status' rpcrdmactl
  expect_error 'absent.sock; see the journal' rpcrdmactl logs --control absent.sock
}

test_every_program_has_help_and_a_version() {
  local program
  for program in rpcrdmad mount.rpcrdma rpcrdmactl; do
    expect_match "$program's help" "$("$program" --help)" Example
    expect_match "$program's version" "$("$program" --version)" '[0-9]+\.[0-9]+\.[0-9]+'
  done
}

run_tests "$@"
