# shellcheck shell=bash
# What the soak measures, and its summary. Part of soak.sh.
# shellcheck disable=SC2154

declare -A pids=() # Of rpcrdmad, and of each of our mounts.

# save_status rpcrdmad|MOUNT: fails if a busy machine made the answer late.
save_status() {
  local machine=client filter='.mounts[0]' subject=("$mounts_dir/$1")
  [[ $1 != rpcrdmad ]] || machine=server filter=.daemon subject=()
  { on "$machine" rpcrdmactl status "${subject[@]}" --json || true; } |
    jq -ce "$filter | select(.pid)" >"$SOAK_RESULTS/status-$1.json"
}

# find_process rpcrdmad|MOUNT
find_process() {
  wait_until "$1 to answer" save_status "$1"
  pids[$1]=$(jq .pid "$SOAK_RESULTS/status-$1.json")
}

# footprint PID [REPLY_FILE]: on its machine. It prints KiB resident, KiB locked or pinned, descriptors,
# threads, and KiB of cached replies. Resident pages of files are left out: the kernel drops them at will.
footprint() {
  local descriptors=("/proc/$1/fd"/*) replies=0
  [[ ! -e ${2-} ]] || replies=$(($(stat -c %s "$2") / 1024))
  awk -v descriptors="${#descriptors[@]}" -v replies="$replies" '{ value[$1] = $2 } END {
    print value["RssAnon:"] + value["RssShmem:"], value["VmLck:"] + value["VmPin:"], descriptors, value["Threads:"], replies }' "/proc/$1/status"
}

daemon_descriptors() {
  on server footprint "${pids[rpcrdmad]}" | cut -d' ' -f3
}

take_samples() {
  local name figures
  step 'taking samples'
  for name in "${!pids[@]}"; do
    if [[ $name == rpcrdmad ]]; then
      figures=$(on server footprint "${pids[$name]}" "$state_dir/replies")
    else
      figures=$(on client footprint "${pids[$name]}")
    fi
    echo "$((SECONDS - soak_began)) $name ${pids[$name]} $figures" >>"$SOAK_RESULTS/samples"
  done
}

judge_footprints() {
  awk -f "$soak_source/flatness.awk" "$SOAK_RESULTS/samples"
}

# Those of a reload that was meant to fail do not count.
errors_in_server_log() {
  jq -c 'select(.level == "error" and (.event | IN("exports_error", "reload_failed") | not))' "$server_log" |
    tee -a /dev/stderr | wc -l
}

# summarize_work SHIFTS
summarize_work() {
  local mount outputs
  mapfile -t outputs < <(counter_outputs)
  echo "Seed $SOAK_SEED: $(elapsed) s, $1 shifts, with rests of $rest_ms ms"
  awk '$4 == "fault" { print $5 }' "$SOAK_RESULTS/steps" | sort | uniq -c |
    awk '{ all += $1; list = list ", " $1 " " $2 } END { print all " faults:" substr(list, 2) }'
  printf '%-9s %7s %11s %9s %12s %9s %10s %10s %8s %9s\n' mount rounds 'MiB written' 'MiB read' 'name changes' \
    calls reconnects 'sent again' 'in doubt' 'ran twice'
  for mount in "${mounts[@]}"; do
    summarize_mount "$mount"
  done
  awk -v mapped=$(($1 * ${#mounts[@]})) -v steps="$mapped_file_steps" 'NF == 3 { files++; bytes += $2 } END {
    printf "Compared on the disk and through two mounts: %d files of %d MiB\n", files, bytes / 2 ^ 20
    printf "Compared on the disk and through another mount: %d files, each after %d mapped, direct and other steps\n", mapped, steps
  }' "$SOAK_RESULTS/audited"
  echo "The locked counter ended exact, at $(additions_in "${outputs[@]}"), and one lock was held throughout"
  echo "With the mounts gone, rpcrdmad was back at its first $idle_descriptors descriptors"
}

# summarize_mount NAME
summarize_mount() {
  local work_done calls=(- - - -)
  watch_mount "$1"
  read -ra work_done < <(log_records "$workload_log" 'done' | jq -rs '[(map(.written_bytes), map(.read_bytes) |
    add / 1048576 | floor), (map(.name_changes) | add)] | @tsv')
  if is_ours "$1"; then
    read -ra calls < <(jq -r --argjson doubts "$(count_records "$mount_log" in_doubt)" \
      '[.calls, (.connections | map(.reconnects) | add), .replayed, $doubts] | @tsv' "$SOAK_RESULTS/status-$1.json")
  fi
  printf '%-9s %7s %11s %9s %12s %9s %10s %10s %8s %9s\n' "$1" "$(count_records "$workload_log" round)" \
    "${work_done[@]}" "${calls[@]}" "$(count_records "$workload_log" ran_twice)"
}
