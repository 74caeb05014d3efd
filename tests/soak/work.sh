# shellcheck shell=bash
# The soak's work, and the checks on it. Part of soak.sh.
# shellcheck disable=SC2034,SC2154

mapped_file_steps=40

# watch_mount NAME: points the functions of workload.sh at it.
watch_mount() {
  workload_log=$client_dir/logs/work-$1.out mount_log=$client_dir/logs/mount-$1.json
}

# count_in_mount_logs EVENT
count_in_mount_logs() {
  count_records <(cat "$client_dir"/logs/mount-*.json) "$1"
}

counter_outputs() {
  printf '%s\n' "${locking_mounts[@]/#/$client_dir/logs/count-}" | sed 's/$/.out/'
}

# They last the whole run: one lock that is never let go, and a counter that each mount adds to.
start_lockers() {
  local mount how=count
  step 'starting the lockers'
  on server sh -c "touch $export_dir/held && printf %10d 0 >$export_dir/counter"
  on client start_daemon holder locker fcntl "$mounts_dir/${locking_mounts[0]}/held" lock stop write=kept sync unlock
  wait_until 'the lock to be taken' grep -qs 'lock: ok' "$client_dir/logs/holder.out"
  for mount in "${locking_mounts[@]}"; do
    on client start_daemon "count-$mount" locker fcntl "$mounts_dir/$mount/counter" "rest=$((rest_ms / 10))" "$how"
    how='count-mapped'
  done
}

finish_lockers() {
  local mount outputs
  step 'stopping the lockers'
  for mount in "${locking_mounts[@]}"; do
    expect_equal "the exit status of the locker on $mount" "$(on client stop_daemon "count-$mount" USR1)" 0
  done
  mapfile -t outputs < <(counter_outputs)
  expect_exact_count "$(on server cat "$export_dir/counter")" "${outputs[@]}" >/dev/null
  on client stop_daemon holder CONT >/dev/null
  expect_equal 'what the holder met' "$(cut -d' ' -f2 "$client_dir/logs/holder.out" | xargs)" 'ok ok ok ok ok'
  expect_equal 'what the holder wrote' "$(on server cat "$export_dir/held")" kept
}

# seed_for SHIFT MOUNT_INDEX
seed_for() {
  echo $((SOAK_SEED * 100000 + $1 * ${#mounts[@]} + $2))
}

# start_workloads SHIFT
start_workloads() {
  local index mount
  local -A rounds=()
  for index in "${!mounts[@]}"; do
    mount=${mounts[index]}
    step "starting shift $1 on $mount"
    watch_mount "$mount"
    rounds[$mount]=$(count_records "$workload_log" round)
    on client mkdir "$mounts_dir/$mount/$mount.$1"
    on client start_daemon "work-$mount" verified_workload run "$mounts_dir/$mount/$mount.$1" \
      "$client_dir_in_guests/logs/model-$mount.$1" "$(seed_for "$1" "$index")" "$rest_ms"
  done
  # Only then is it safe to signal them.
  for mount in "${mounts[@]}"; do
    await_rounds "$mount" $((rounds[$mount] + 1))
  done
}

# await_rounds MOUNT COUNT
await_rounds() {
  watch_mount "$1"
  step "waiting for the work on $1 to go on"
  wait_until "the work on $1 to go on" work_has_reached "$2"
}

# A fault that meets no call in flight proves little.
hurry_workloads() {
  on client signal_each USR1 "${mounts[@]/#/work-}"
}

# signal_each SIGNAL NAME...: one that has ended is left for its log to explain.
signal_each() {
  local name
  for name in "${@:2}"; do
    signal_daemon "$name" "$1" || true
  done
}

# Lets a calm spell pass, and returns once everything has done work that began after this call.
await_progress() {
  local mount output outputs
  local -A before=()
  mapfile -t outputs < <(counter_outputs)
  for mount in "${mounts[@]}"; do
    before[$mount]=$(count_records "$client_dir/logs/work-$mount.out" round)
  done
  for output in "${outputs[@]}"; do
    before[$output]=$(additions_in "$output")
  done
  draw 4 10
  sleep "$drawn"
  take_samples
  for mount in "${mounts[@]}"; do
    await_rounds "$mount" $((before[$mount] + 2))
  done
  for output in "${outputs[@]}"; do
    step "waiting for more additions in ${output##*/}"
    wait_until "more additions in $output" has_added "$output" $((before[$output] + 2))
  done
}

# expect_tree MODEL MACHINE DIRECTORY
expect_tree() {
  on "$2" verified_workload describe "$3" | diff "$1" - >&2 || fail "$3 on the $2 differs from ${1##*/}"
}

# finish_workloads SHIFT
finish_workloads() {
  local mount status
  for mount in "${mounts[@]}"; do
    step "ending shift $1 on $mount"
    watch_mount "$mount"
    status=$(on client stop_daemon "work-$mount")
    work_has_reached 1
    expect_equal "the exit status of the work on $mount" "$status" 0
    expect_tree "$client_dir/logs/model-$mount.$1" server "$export_dir/$mount.$1"
    ! log_has "$workload_log" ran_twice || ! is_ours "$mount" || expect_doubts_were_logged
  done
  expect_equal 'the number of lost locks' "$(count_in_mount_logs lock_lost)" 0
  expect_equal "a local program's attempt at the held lock" \
    "$(on server locker fcntl "$export_dir/held" try)" 'try: EAGAIN'
}

# audit_shift SHIFT: what each mount left is read through itself and through another, which changes
# from shift to shift. So is one more file, of mapped, direct and appended writes. The other removes it all.
audit_shift() {
  local index mount other directory model count=${#mounts[@]} expected=$client_dir_in_guests/logs/expected
  for index in "${!mounts[@]}"; do
    mount=${mounts[index]} other=${mounts[(index + 1 + $1 % (count - 1)) % count]}
    directory=$mount.$1 model=$client_dir/logs/model-$mount.$1
    step "auditing $directory through $other"
    on client model_workload "$mounts_dir/$mount/$directory.mapped" "$(seed_for "$1" "$index")" \
      "$mapped_file_steps" "$expected"
    on server cmp "$expected" "$export_dir/$directory.mapped"
    on client cmp "$expected" "$mounts_dir/$other/$directory.mapped"
    expect_tree "$model" client "$mounts_dir/$mount/$directory"
    expect_tree "$model" client "$mounts_dir/$other/$directory"
    on client rm -rf "$mounts_dir/$other/$directory"{,.mapped}
    on server test ! -e "$export_dir/$directory" -a ! -e "$export_dir/$directory.mapped"
    cat "$model" >>"$SOAK_RESULTS/audited"
    rm "$model"
  done
}
