# shellcheck shell=bash
# What the soak measures, and its summary. Part of soak.sh.
# shellcheck disable=SC2154

declare -A pids=() # Of rpcrdmad, and of each of our mounts.

# save_status rpcrdmad|MOUNT: fails if a busy machine made the answer late.
save_status() {
  local machine=client filter='.mounts[0]' subject=("$mounts_dir/$1")
  [[ $1 != rpcrdmad ]] || machine=server filter=.daemon subject=()
  { on "$machine" ask_status "${subject[@]}" --json || true; } |
    jq -ce "$filter | select(.pid)" >"$SOAK_RESULTS/status-$1.json"
}

# find_process rpcrdmad|MOUNT
find_process() {
  wait_until "$1 to answer" save_status "$1"
  pids[$1]=$(jq .pid "$SOAK_RESULTS/status-$1.json")
}

# footprints NAME:PID[:REPLY_FILE]...: on their machine. For each it prints the name, the id, KiB resident,
# KiB locked or pinned, descriptors, threads, and KiB of cached replies. Resident pages of files are left
# out, since the kernel drops them at will.
footprints() {
  local process name pid file descriptors replies
  for process in "$@"; do
    IFS=: read -r name pid file <<<"$process"
    descriptors=("/proc/$pid/fd"/*) replies=0
    [[ ! -e $file ]] || replies=$(($(stat -c %s "$file") / 1024))
    awk -v process="$name $pid" -v descriptors="${#descriptors[@]}" -v replies="$replies" '{ value[$1] = $2 } END {
      print process, value["RssAnon:"] + value["RssShmem:"], value["VmLck:"] + value["VmPin:"], descriptors,
        value["Threads:"], replies }' "/proc/$pid/status"
  done
}

daemon_descriptors() {
  on server footprints "rpcrdmad:${pids[rpcrdmad]}" | cut -d' ' -f5
}

take_samples() {
  local mount processes=()
  step 'taking samples'
  for mount in "${mounts[@]}"; do
    ! is_ours "$mount" || processes+=("$mount:${pids[$mount]}")
  done
  {
    on server footprints "rpcrdmad:${pids[rpcrdmad]}:$state_dir/replies"
    on client footprints "${processes[@]}"
  } | sed "s/^/$(elapsed) /" >>"$SOAK_RESULTS/samples"
}

judge_footprints() {
  awk -v must_judge=$((SOAK_SECONDS >= 900)) -f "$soak_source/flatness.awk" "$SOAK_RESULTS/samples"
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
