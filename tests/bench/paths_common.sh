# shellcheck shell=bash
# What the two benchmarks of several paths share. Source it after recovery_common.sh.
# shellcheck disable=SC2154  # The benchmark sets mount_log and the directory probe_logs.
#
# It defines `start_probe NAME`, `signal_probe NAME SIGNAL`, `stop_probe NAME` and `reset_paths`.

# longest_pause NAME: in ms, since the probe was last asked.
longest_pause() {
  local log=$probe_logs/$1.out before
  before=$(count_records "$log" longest)
  signal_probe "$1" USR1
  await_record "$log" longest $((before + 1)) | jq .ms
}

# time_loss CUT MEND EVENT: prints the pause of a writer that runs into the cut, that of one which
# starts half a second later, and the time from the mending to the event that ends the affair.
time_loss() {
  local resumptions endings caught bystander mended_at
  resumptions=$(count_records "$probe_logs/caught.out" resumed)
  endings=$(count_records "$mount_log" "$3")
  sleep "1.$((RANDOM % 10))"
  longest_pause caught >/dev/null
  $1
  sleep 0.5
  rm -f "$probe_logs/bystander.out"
  start_probe bystander
  wait_until 'work to resume' log_has "$probe_logs/caught.out" resumed $((resumptions + 1))
  caught=$(longest_pause caught)
  longest_pause bystander >/dev/null
  stop_probe bystander
  bystander=$(jq -s 'map(.ms) | max' "$probe_logs/bystander.out")
  $2
  mended_at=${EPOCHREALTIME/./}
  wait_until "$3" log_has "$mount_log" "$3" $((endings + 1))
  echo "$caught $bystander $(((${EPOCHREALTIME/./} - mended_at) / 1000))"
}

# report LABEL: of the lines of time_loss on standard input.
report() {
  local table
  table=$(cat)
  awk '{ print $1 / 1000 }' <<<"$table" | summarize "$1, pause of a call on the path" s
  awk '{ print $2 / 1000 }' <<<"$table" | summarize "$1, pause of later calls" s
  awk '{ print $3 / 1000 }' <<<"$table" | summarize "$1, to return" s
}

# time_losses LABEL EVENT ROUNDS CUT MEND [CUT MEND]: `reset_paths` makes the mount forget each
# failure, so that a path always returns after its shortest hold-down. $ROUNDS overrides ROUNDS.
time_losses() {
  local round
  start_probe caught
  for ((round = 0; round < ${ROUNDS:-$3}; round++)); do
    time_loss "$4" "$5" "$2"
    reset_paths
    [[ -n ${6-} ]] || continue
    time_loss "$6" "$7" "$2"
    reset_paths
  done >"$probe_logs/table"
  stop_probe caught
  report "$1" <"$probe_logs/table"
}
