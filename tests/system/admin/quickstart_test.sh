#!/usr/bin/env bash
# Both forms of tools/quickstart, on the finished build.
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../harness.sh"

quickstart=$(realpath "$(dirname "$0")/../../../tools/quickstart")
output=$work/logs/quickstart
export RPCRDMA_BUILD_DIR=$work TMPDIR=$work/tmp

prepare() {
  need_fuse
  mkdir "$TMPDIR"
}

expect_nothing_left() {
  expect_equal 'what is left in the temporary directory' "$(ls -A "$TMPDIR")" ''
  expect_equal 'the mounts left' "$(findmnt -n -t fuse.rpcrdma)" ''
  expect_equal 'the programs left' "$(ps -e -o comm= | awk '/rpcrdma/')" ''
}

# follow DIR MOUNTPOINT: as a terminal would start it, in a process group that can be sent Ctrl-C.
follow() {
  setsid env --default-signal=INT "$quickstart" "$@" >"$output" 2>&1 &
  quickstart_pid=$!
  wait_until 'quickstart to be ready' grep -qs '^Ready' "$output"
}

test_demonstration_beside_another_server() {
  prepare
  start_server
  "$quickstart" >"$output" 2>&1
  expect_match 'its output' "$(<"$output")" \
    'client \|.*connection to.*SIGKILL.*client \|.*closed \(-[0-9]+\).*client \|.*connection to.*All equal'
  stop_server TERM
  expect_nothing_left
}

test_serves_a_directory_until_ctrl_c() {
  local directory="$work/a directory" mount_point="$work/a new mount point" held
  prepare
  mkdir "$directory"
  cp -r /usr/include/linux/netfilter "$directory/down"
  follow "$directory" "$mount_point"
  cp -r "$mount_point/down" "$mount_point/up"
  exec {held}<"$mount_point/up"
  kill -INT -- "-$quickstart_pid"
  wait "$quickstart_pid"
  exec {held}<&-

  expect_same_tree /usr/include/linux/netfilter "$directory/up"
  expect_match 'its output' "$(<"$output")" 'client \|.*connection to 127\.0\.0\.1'
  [[ ! -e $mount_point ]] || fail 'the mount point that it made is still there'
  expect_nothing_left
}

test_cleans_up_when_its_server_dies() {
  prepare
  follow "$export_dir" "$mount_dir"
  kill -KILL "$(pgrep -P "$quickstart_pid" -x rpcrdmad)"
  if wait "$quickstart_pid"; then fail 'it reported success'; fi
  expect_match 'its output' "$(<"$output")" 'stopped by itself'
  expect_nothing_left
}

test_explains_wrong_arguments() {
  prepare
  expect_error 'both a directory and a mount point' "$quickstart" "$export_dir"
  expect_error 'absent is not a directory' "$quickstart" "$work/absent" "$mount_dir"
  expect_error 'is inside' "$quickstart" "$export_dir" "$export_dir/below"
  expect_error 'mounted on .* already' "$quickstart" "$export_dir" "$work/bin"
  expect_nothing_left
}

run_tests "$@"
