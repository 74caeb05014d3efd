# shellcheck shell=bash
# The lab: two emulated Linux machines, `client` and `server`, joined by one cable and to nothing
# else. A test runs on the host and drives both with `on`. See docs/dev/testing.md.
#
# A test sources this file, defines its scenarios as functions, and ends with `run_scenarios`.
# Its command line is: TEST BUILD_DIRECTORY [SCENARIO...]
set -euo pipefail
shopt -s inherit_errexit

lab_chosen=("${@:2}")
# Under tests/lab/together, all that follows is in place and the guests are running.
[[ ! -v lab_is_shared ]] || return 0

lab_source=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
lab_build=$(realpath -e "${1:?usage: $0 BUILD_DIRECTORY [SCENARIO...]}")
# Seconds that one command or wait may take. It only catches hangs: a loaded host is many times slower.
RPCRDMA_TEST_TIMEOUT=${RPCRDMA_TEST_TIMEOUT:-180}
# A test that sets this to 2 also gets eth1, on 198.51.100.0/24.
lab_cables=1

# shellcheck source=tests/system/lib.sh
source "$lab_source/tests/system/lib.sh"
# shellcheck source=tests/lab/machine.sh
source "$lab_source/tests/lab/machine.sh"

# on GUEST COMMAND...: runs it there as root, and gives back its output and exit status. COMMAND is
# a program, or a function of guest/commands.sh, of tests/system/lib.sh or of the test itself.
# Several may run at once: put `on` in the background and `wait` for it.
on() {
  local guest=$1 job answer status=0
  shift
  job=$(mktemp -d "$lab_dir/$guest/jobs/XXXXXXXX")
  {
    declare -f -- "$1" || true
    printf '%q ' "$@"
  } >"$job/script"
  mkfifo "$job/answer"
  exec {answer}<>"$job/answer"
  echo "${job##*/}" 1<>"$lab_dir/$guest/agent.in"
  (await_answer "$guest" "$answer" "\`$*\`") || status=$?
  exec {answer}>&-
  [[ ! -s $job/stdout ]] || cat "$job/stdout"
  [[ ! -s $job/stderr ]] || cat "$job/stderr" >&2
  return "$status"
}

# on_both COMMAND...: on both guests at the same time.
on_both() {
  on server "$@" &
  on client "$@"
  wait $!
}

# use_devices CLIENT_DEVICE SERVER_DEVICE: each is rxe, siw or none.
use_devices() {
  on server use_device "$2" &
  on client use_device "$1"
  wait $!
}

# start_systemd GUEST: systemd becomes its process 1, and stays so for the scenarios that follow.
# `on` works as before. The journal is copied to logs/journal.out for this scenario.
start_systemd() {
  if on "$1" test -d /run/systemd/system; then
    on "$1" stop_daemon journal >/dev/null
  else
    tar -cf "$lab_dir/$1/units.tar" -C /usr/lib/systemd/system --exclude='rpcrdma*' \
      --exclude={sysinit,basic,sockets,timers,local-fs,multi-user}.target.wants .
    on "$1" trim_systemd
    echo systemd 1<>"$lab_dir/$1/agent.in"
  fi
  on "$1" await_systemd
}

# cut_cable [2]: every packet is lost and both ends keep their carrier, as when a switch between
# them fails.
# shellcheck disable=SC2120  # Most tests have one cable.
cut_cable() {
  monitor server "$(jq -cn --arg n "${1-}" '{execute: "object-add", arguments: {
    "qom-type": "filter-redirector", id: "cut\($n)", netdev: "cable\($n)", outdev: "void\($n)"}}')"
}

# mend_cable [2]
# shellcheck disable=SC2120
mend_cable() {
  monitor server "{\"execute\": \"object-del\", \"arguments\": {\"id\": \"cut${1-}\"}}"
}

# attach_disk GUEST FILE: a raw image on the host becomes /dev/vda, once virtio_blk is loaded.
attach_disk() {
  monitor "$1" "$(jq -cn --arg filename "$2" '{execute: "blockdev-add",
    arguments: {driver: "file", "node-name": "disk", $filename}}')"
  monitor "$1" '{"execute": "device_add", "arguments": {"driver": "virtio-blk-pci", "drive": "disk"}}'
}

# cut_power GUEST: it loses its memory with no warning, and boots again. Only its disk is kept.
cut_power() {
  local booted
  exec {booted}<>"$lab_dir/$1/jobs/boot/answer"
  monitor "$1" '{"execute": "set-action", "arguments": {"reboot": "reset"}}'
  monitor "$1" '{"execute": "system_reset"}'
  # This boot is slow: QEMU has to drop its translations of the old kernel one by one.
  RPCRDMA_TEST_TIMEOUT=$((RPCRDMA_TEST_TIMEOUT * 3)) await_answer "$1" "$booted" 'its boot'
  exec {booted}>&-
  monitor "$1" '{"execute": "set-action", "arguments": {"reboot": "shutdown"}}'
}

# start_capture FILE: records what crosses the cable, in both directions, in a file on the host.
start_capture() {
  monitor server "$(jq -cn --arg file "$1" '{execute: "object-add",
    arguments: {"qom-type": "filter-dump", id: "capture", netdev: "cable", $file}}')"
}

stop_capture() {
  monitor server '{"execute": "object-del", "arguments": {"id": "capture"}}'
}

# The logs are in a shared directory, so they outlast a guest that has crashed.
show_logs() {
  local guest log
  for guest in client server; do
    [[ -d $lab_dir/$guest ]] || continue
    RPCRDMA_TEST_TIMEOUT=20 on "$guest" dmesg >"$lab_dir/$guest/logs/dmesg" 2>&1 || true
    for log in "$lab_dir/$guest"/logs/*; do
      [[ -s $log ]] || continue
      echo "---- $guest: ${log##*/}"
      tail -n 40 "$log"
    done
  done
}

# A kernel may survive its own fault, and the scenario would then pass.
expect_calm_kernels() {
  if grep -E 'BUG:|Oops|general protection' "$lab_dir"/{client,server}/logs/console; then
    fail 'a kernel crashed'
  fi
}

# run_scenario NAME: in a process of its own, so that its first failing command ends it alone.
run_scenario() {
  local started=$SECONDS verdict=ok
  rm -f "$lab_dir"/{client,server}/logs/*.{json,out}
  (
    set -E
    trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: ${FUNCNAME[0]} failed with status $?" >&2' ERR
    "$1"
    expect_calm_kernels
  ) &
  lab_scenario_pid=$!
  wait "$lab_scenario_pid" || verdict=FAILED
  lab_scenario_pid=
  echo "$verdict: $1 ($((SECONDS - started)) s)"
  if [[ $verdict == FAILED ]]; then
    lab_failures=$((lab_failures + 1))
    show_logs
    end_guests
  fi
}

check_host() {
  local program
  [[ $(uname -m) == x86_64 ]] || skip "the guests run this machine's programs, and are x86-64"
  [[ $(realpath /bin) == /usr/bin ]] || skip 'the guests need a host with a merged /usr'
  for program in qemu-system-x86_64 tshark jq modprobe rdma setpriv systemctl; do
    PATH=$PATH:/usr/sbin command -v "$program" >/dev/null ||
      skip "$program is not installed; tests/run installs it"
  done
  lab_cache=$("$lab_source/tests/lab/prepare") || skip "the guests' kernel could not be fetched"
}

# In a run of tests/coverage/run, each guest gets a directory for its programs' counts.
offer_counts() {
  [[ -n ${RPCRDMA_TEST_COUNTS-} ]] || return 0
  chmod 711 "$lab_dir"
  cp -a "$RPCRDMA_TEST_COUNTS/blank" "$lab_dir/counts-client"
  cp -a "$RPCRDMA_TEST_COUNTS/blank" "$lab_dir/counts-server"
}

# A mount's process writes its counts after `umount` has returned.
await_counts() {
  [[ -z ${RPCRDMA_TEST_COUNTS-} || ${#qemu_pids[@]} == 0 ]] ||
    on client timeout 60 pidwait '^mount\..*rpcr' || true
}

keep_counts() {
  [[ ! -d $lab_dir/counts-client ]] || cp -a "$lab_dir"/counts-* "$(mktemp -d -p "$RPCRDMA_TEST_COUNTS")"
}

open_lab() {
  check_host
  make_initramfs
  offer_counts
}

close_lab() {
  local status=$?
  [[ -z $lab_scenario_pid ]] || kill "$lab_scenario_pid" 2>/dev/null || true
  if ((status != 0 && ${#qemu_pids[@]} > 0)); then show_logs; fi
  end_guests
  keep_counts
  rm -rf "$lab_dir"
}

# run_scenarios NAME...: runs them in order, or those named on the command line. They share one
# boot, so each must leave nothing mounted or serving. After a failure the next gets new guests.
run_scenarios() {
  local scenario
  for scenario in "${lab_chosen[@]}"; do
    [[ " $* " == *" $scenario "* ]] || fail "no scenario is named $scenario; there are: $*"
  done
  ((${#lab_chosen[@]} == 0)) || set -- "${lab_chosen[@]}"
  if [[ -v lab_is_shared ]]; then
    for scenario in "$@"; do
      run_scenario "$scenario"
      ((lab_failures == 0)) || exit 1
    done
    return
  fi

  open_lab
  for scenario in "$@"; do
    ((${#qemu_pids[@]} > 0)) || start_guests
    run_scenario "$scenario"
  done
  await_counts
  ((lab_failures == 0))
}

lab_scenario_pid='' lab_failures=0
lab_dir=$(mktemp -d -t rpcrdma-lab.XXXXXX)
trap close_lab EXIT
trap 'end_guests; exit 130' INT TERM HUP
