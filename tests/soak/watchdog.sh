# shellcheck shell=bash
# Notices that the soak has stopped moving, and saves the evidence of any failure. Part of soak.sh.
# shellcheck disable=SC2154

hang_seconds=${SOAK_HANG_SECONDS:-180}
# The harnesses' own deadlines come later, so that every hang is reported in one way.
export RPCRDMA_TEST_TIMEOUT=$((hang_seconds + 120))

# step DESCRIPTION: what the soak does next. It must take its next step within hang_seconds.
step() {
  printf '%(%FT%T%z)T %5d s  %s\n' -1 $((SECONDS - soak_began)) "$1" >>"$SOAK_RESULTS/steps"
}

# It runs on either machine, and touches no mount. Tracing a process can block, so that comes last.
describe_machine() {
  local thread pid
  timeout 60 rpcrdmactl report -o - || true
  ps -eLo pid,tid,stat,wchan:30,args || true
  ss --tcp --all --numeric --info || true
  dmesg | tail -n 100 || true
  for pid in $(pgrep '^(rpcrdmad|rpcrdma-keeper|mount\..*rpcr|verified_work|model_work|locker)'); do
    echo "==== process $pid, $(cat "/proc/$pid/comm")"
    ls -l "/proc/$pid/fd" || true
    for thread in "/proc/$pid/task"/*; do
      echo "-- thread ${thread##*/}"
      cat "$thread/stack" || true
    done
  done
  for pid in $(pgrep '^(rpcrdmad|rpcrdma-keeper|mount\..*rpcr)'); do
    timeout -s KILL 60 gdb -batch -nx -iex 'set debuginfod enabled off' -p "$pid" -ex 'thread apply all backtrace' || true
  done
}

save_evidence() {
  local machine
  for machine in client server; do
    on "$machine" describe_machine >"$SOAK_RESULTS/evidence-$machine" 2>&1 || true
  done
  on server tar -cf - -C / "${export_dir#/}" "${state_dir#/}" >"$SOAK_RESULTS/server-disk.tar" || true
}

# under_watchdog COMMAND: it runs in a process of its own, since a shell that waits for a hung mount
# can do nothing else.
under_watchdog() {
  local conductor problem=''
  : >"$SOAK_RESULTS/steps"
  "$1" &
  conductor=$!
  while [[ -z $problem && -e /proc/$conductor ]]; do
    sleep 2
    ((EPOCHSECONDS - $(stat -c %Y "$SOAK_RESULTS/steps") < hang_seconds)) || problem="hung for $hang_seconds s"
  done
  if [[ -n $problem ]]; then
    kill -STOP "$conductor"
  elif wait "$conductor"; then
    return
  fi
  echo "The soak ${problem:-failed}. Its last fault and its last steps:" >&2
  grep ' fault ' "$SOAK_RESULTS/steps" | tail -n 1 >&2 || true
  tail -n 3 "$SOAK_RESULTS/steps" >&2
  save_evidence
  [[ -z $problem ]] || kill -KILL "$conductor"
  fail "seed $SOAK_SEED; the evidence is in $SOAK_RESULTS"
}
