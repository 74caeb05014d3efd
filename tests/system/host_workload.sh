# shellcheck shell=bash
# Runs verified_workload on the mount of a system test. Source it after harness.sh.
# shellcheck disable=SC2154  # The harness sets work, export_dir and mount_dir.
# shellcheck source=tests/system/workload.sh
source "$(dirname "${BASH_SOURCE[0]}")/workload.sh"

workload_log=$work/logs/workload.json

start_workload() {
  mkdir "$export_dir/work"
  verified_workload run "$mount_dir/work" model >"$workload_log" 2>&1 &
  workload_pid=$!
  await_work
}

# finish_workload: also holds the server's disk against the workload's model.
finish_workload() {
  await_work
  kill -TERM "$workload_pid"
  wait "$workload_pid"
  verified_workload describe "$export_dir/work" >disk
  expect_model model disk
}
