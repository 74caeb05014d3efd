# shellcheck shell=bash
# The soak: shifts of verified work under random faults, and then a verdict. See docs/dev/testing.md.
#
# `host` and `lab` each describe a site, and call `soak`. A site has these variables:
#
#   mounts, locking_mounts    names; that of a mount of the kernel's client begins with `linux`
#   rest_ms                   the pause after each round of work
#   mounts_dir, export_dir, exports_file, state_dir     on their machines
#   client_dir, client_dir_in_guests                    holds `logs`; as this script and as `on` see it
#   server_log
#
# and these functions: on, attach MOUNT, start_server, stop_server, crash_server, signal_server SIGNAL,
# cut_link, mend_link, reset_connections.
# shellcheck disable=SC2154

soak_source=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
# shellcheck source=tests/system/workload.sh
source "$soak_source/../system/workload.sh"
# shellcheck source=tests/system/counter.sh
source "$soak_source/../system/counter.sh"
# shellcheck source=tests/soak/work.sh
source "$soak_source/work.sh"
# shellcheck source=tests/soak/faults.sh
source "$soak_source/faults.sh"
# shellcheck source=tests/soak/watchdog.sh
source "$soak_source/watchdog.sh"
# shellcheck source=tests/soak/figures.sh
source "$soak_source/figures.sh"

faults_in_a_shift=5

# read_command_line BUILD_DIRECTORY SECONDS [SEED]: into the environment, which reaches the namespaces.
read_command_line() {
  if [[ $# -gt 3 || ! -d ${1-} || ! ${2-} =~ ^[1-9][0-9]*$ || ! ${3:-1} =~ ^[1-9][0-9]{0,8}$ ]]; then
    echo "usage: $0 BUILD_DIRECTORY SECONDS [SEED]" >&2
    exit 2
  fi
  SOAK_SECONDS=$2 SOAK_SEED=${3:-$((SRANDOM % 1000000 + 1))}
  SOAK_RESULTS=$(realpath "$1")/soak/${0##*/}-$(date +%Y%m%d-%H%M%S)
  export SOAK_SECONDS SOAK_SEED SOAK_RESULTS
  mkdir -p "$SOAK_RESULTS"
  echo "Seed $SOAK_SEED. Logs and results go to $SOAK_RESULTS"
}

is_ours() {
  [[ $1 != linux* ]]
}

# draw LEAST MOST: sets `drawn`. A subshell would lose the seed, so nothing is printed.
draw() {
  drawn=$(($1 + RANDOM % ($2 - $1 + 1)))
}

elapsed() {
  echo $((SECONDS - soak_began))
}

time_is_left() {
  ((SECONDS - soak_began < SOAK_SECONDS))
}

set_up() {
  local mount
  step 'starting the server'
  on server cp "$exports_file" "$exports_file.first"
  start_server
  find_process rpcrdmad
  idle_descriptors=$(daemon_descriptors)
  for mount in "${mounts[@]}"; do
    step "mounting $mount"
    on client mkdir -p "$mounts_dir/$mount"
    attach "$mount"
    ! is_ours "$mount" || find_process "$mount"
  done
  start_lockers
}

# work_a_shift NUMBER: the one before it is audited meanwhile, under the same faults.
work_a_shift() {
  local left audit='' doubts kills_before=$kills
  doubts=$(count_in_mount_logs in_doubt)
  start_workloads "$1"
  if (($1 > 1)); then
    audit_shift $(($1 - 1)) &
    audit=$!
  fi
  for ((left = faults_in_a_shift; left > 0; left--)); do
    time_is_left || break
    strike
    await_progress
    take_samples
  done
  if [[ -n $audit ]]; then
    step "waiting for the audit of shift $(($1 - 1))"
    wait "$audit"
  fi
  finish_workloads "$1"
  ((kills > kills_before)) || expect_equal "the count of calls in doubt, after shift $1 with no kill," \
    "$(count_in_mount_logs in_doubt)" "$doubts"
}

tear_down() {
  local mount
  for mount in "${mounts[@]}"; do
    step "unmounting $mount"
    ! is_ours "$mount" || wait_until "$mount to answer" save_status "$mount"
    on client umount "$mounts_dir/$mount"
    ! is_ours "$mount" || wait_until "the process of $mount to end" on client test ! -e "/proc/${pids[$mount]}"
  done
  step "waiting for rpcrdmad to be back at its first $idle_descriptors descriptors"
  reload_with '' reloaded
  until (($(daemon_descriptors) <= idle_descriptors)); do
    sleep 2
  done
  step 'stopping the server'
  stop_server
}

conduct() {
  local shift_number=0
  RANDOM=$SOAK_SEED soak_began=$SECONDS
  set_up
  soak_began=$SECONDS # Only the shifts count.
  while time_is_left; do
    work_a_shift $((++shift_number))
  done
  audit_shift "$shift_number"
  finish_lockers
  tear_down
  expect_equal 'the number of errors that the server logged' "$(errors_in_server_log)" 0
  summarize_work "$shift_number" | tee "$SOAK_RESULTS/summary"
  judge_footprints | tee -a "$SOAK_RESULTS/summary"
}

soak() {
  under_watchdog conduct
  echo 'The soak passed.' | tee -a "$SOAK_RESULTS/summary"
}
