# shellcheck shell=bash
# What the two recovery benchmarks share. Every time is taken from the host's clock.
# shellcheck disable=SC2154  # The benchmark sets probe_log, the output of recovery_probe, and mount_log.

# Seconds. The default `silence=` is 5.
read -ra outages <<<"${OUTAGES:-1 2 3 6 8 10 15 20 30 45 60}"

# summarize LABEL UNIT: of the numbers on standard input.
summarize() {
  sort -g | awk -v label="$1" -v unit="$2" '{ value[NR] = $1 } END {
    if (NR > 0) printf "%s: median %.2f %s, worst %.2f %s, of %d\n", label,
      (value[int((NR + 1) / 2)] + value[int(NR / 2) + 1]) / 2, unit, value[NR], unit, NR }'
}

# time_outage SECONDS CUT MEND: prints the length of the outage, when the mount logged its loss (or
# `-`), how long after the start of MEND the first write ended, and the same for the mount's new
# connection. Up to a second is added at random, so that outages do not end in step with any timer.
time_outage() {
  local closes resumptions cut_at mend_at noticed_at=''
  sleep 2
  closes=$(count_records "$mount_log" closed)
  resumptions=$(count_records "$probe_log" resumed)
  cut_at=${EPOCHREALTIME/./}
  mend_at=$((cut_at + $1 * 1000000 + RANDOM % 1000 * 1000))
  "$2"
  while ((${EPOCHREALTIME/./} < mend_at)); do
    [[ -n $noticed_at ]] || ! log_has "$mount_log" closed $((closes + 1)) || noticed_at=${EPOCHREALTIME/./}
    sleep 0.05
  done
  expect_equal 'the number of slow writes that ended during the outage' \
    $(($(count_records "$probe_log" resumed) - resumptions)) 0
  mend_at=${EPOCHREALTIME/./}
  "$3"
  wait_until 'work to resume' log_has "$probe_log" resumed $((resumptions + 1))
  awk -v cut="$cut_at" -v mend="$mend_at" -v noticed="$noticed_at" \
    -v resumed="$(stat -c %.6Y "$probe_log")" -v logged="${noticed_at:+$(stat -c %.6Y "$mount_log")}" 'BEGIN {
    printf "%8.1f %9s %9.2f %9s\n", (mend - cut) / 1e6,
      noticed ? sprintf("%.2f", (noticed - cut) / 1e6) : "-", resumed - mend / 1e6,
      noticed ? sprintf("%.2f", logged - mend / 1e6) : "-" }'
}

# time_outages LABEL CUT MEND
time_outages() {
  local seconds table
  table=$(for seconds in "${outages[@]}"; do time_outage "$seconds" "$2" "$3"; done)
  printf '%s\n%8s %9s %9s %9s\n%s\n' "$1" outage noticed resumed connected "$table"
  awk '$2 != "-" { print $2 }' <<<"$table" | summarize "$1, to notice" s
  awk '$1 < 5 { print $3 }' <<<"$table" | summarize "$1, to resume after under 5 s" s
  awk '$1 >= 5 { print $3 }' <<<"$table" | summarize "$1, to resume after 5 s or more" s
}
