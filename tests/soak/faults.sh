# shellcheck shell=bash
# The soak's faults. Each has been undone when its function returns. Part of soak.sh.
# shellcheck disable=SC2154

# A name that stands twice is drawn twice as often.
gentle_faults=(short_cut short_cut long_cut reset reset reconnect freeze reload reload bad_reload)
deadly_faults=(kill kill kill restart restart kill_in_a_cut restart_in_a_cut)
kills=0
# To chase a failure: the faults to take in turn, instead of drawing them.
read -ra chosen_faults <<<"${SOAK_FAULTS-}"
strikes=0

fault_short_cut() {
  cut_link
  draw 2 30
  sleep "${drawn}e-1"
  mend_link
}

# Long enough for the client to notice, and at times the server too. The lease, of 90 s, outlasts it.
fault_long_cut() {
  cut_link
  draw 6 30
  sleep "$drawn"
  mend_link
}

fault_reset() {
  reset_connections
}

fault_reconnect() {
  local mount
  for mount in "${mounts[@]}"; do
    ! is_ours "$mount" || on client rpcrdmactl reconnect "$mounts_dir/$mount" >/dev/null
  done
}

fault_freeze() {
  signal_server STOP
  draw 1 8
  sleep "$drawn"
  signal_server CONT
}

# reload_with LINE EVENT: the daemon reads the first exports and that line. A restart finds no such line.
reload_with() {
  local before
  before=$(count_records "$server_log" "$2")
  on server sh -c "{ cat $exports_file.first; echo '$1'; } >$exports_file"
  signal_server HUP
  wait_until "the server to log $2" log_has "$server_log" "$2" $((before + 1))
  on server cp "$exports_file.first" "$exports_file"
}

# Another export comes, and the last such one goes.
fault_reload() {
  draw 1 3
  on server mkdir -p "$export_dir-$drawn"
  reload_with "$export_dir-$drawn 127.0.0.1(ro,fsid=10$drawn)" reloaded
}

fault_bad_reload() {
  reload_with "$export_dir 127.0.0.1(no_such_option)" reload_failed
}

# replace_server stop_server|crash_server
replace_server() {
  [[ $1 != crash_server ]] || kills=$((kills + 1))
  "$1"
  draw 0 15
  sleep "${drawn}e-1"
  start_server
  find_process rpcrdmad
}

fault_kill() { replace_server crash_server; }
fault_restart() { replace_server stop_server; }

# in_a_cut COMMAND...: no client hears of it until it is over.
in_a_cut() {
  cut_link
  draw 0 7
  sleep "$drawn"
  "$@"
  mend_link
}

fault_kill_in_a_cut() { in_a_cut fault_kill; }
fault_restart_in_a_cut() { in_a_cut fault_restart; }

# One fault, at random. The daemon is left alive for the last third, so that a leak has time to show.
strike() {
  local fault choices=("${gentle_faults[@]}")
  (($(elapsed) >= SOAK_SECONDS * 2 / 3)) || choices+=("${deadly_faults[@]}")
  draw 0 $((${#choices[@]} - 1))
  fault=${choices[drawn]}
  ((${#chosen_faults[@]} == 0)) || fault=${chosen_faults[strikes++ % ${#chosen_faults[@]}]}
  step "fault $fault"
  hurry_workloads
  draw 0 60
  sleep "${drawn}e-3"
  "fault_$fault"
}
