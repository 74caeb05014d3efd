# shellcheck shell=bash
# Runs verified_workload on the client's mount. Source it after lab.sh and nfs.sh.
# shellcheck disable=SC2154  # Those set lab_source, lab_dir, export_dir and mount_dir.
# shellcheck source=tests/system/workload.sh
source "$lab_source/tests/system/workload.sh"

workload_log=$lab_dir/client/logs/workload.out

start_workload() {
  rm -f "$workload_log"
  on server sh -c "rm -rf $export_dir/work && mkdir $export_dir/work"
  on client start_daemon workload verified_workload run "$mount_dir/work" /lab/run/model
  await_work
}

# finish_workload: also holds the server's disk against the workload's model.
finish_workload() {
  expect_equal "the workload's exit status" "$(on client stop_daemon workload)" 0
  on server verified_workload describe "$export_dir/work" >"$lab_dir/disk"
  expect_model "$lab_dir/model" "$lab_dir/disk"
}
