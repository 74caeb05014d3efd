# shellcheck shell=bash
# End-to-end tests of the real programs on this machine. A test file sources this, defines functions
# named test_NAME, and ends with `run_tests "$@"`. Its command line is: FILE BUILD_DIRECTORY [NAME...]
#
# Mounts get the newest NFS version. A test that follows the line "# Also on version 3." runs a
# second time, as NAME.v3, with that one.
#
# Each test has network, mount and process namespaces of its own. So it can use the standard ports
# and paths, it can reach nothing but its own loopback, and whatever it leaves behind ends with it.
set -Eeuo pipefail
shopt -s inherit_errexit nullglob
export LC_ALL=C PATH=$PATH:/usr/sbin:/sbin

# shellcheck source=tests/system/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

work=/run/test
export_dir=$work/export
mount_dir=$work/mnt
second_dir=$work/second
server_log=$work/logs/server.json
mount_log=$work/logs/mount.json
server_pid=''
server_starts=0
version_option='' # It goes in front of each mount's options.

need() {
  local program
  for program in "$@"; do
    command -v "$program" >/dev/null || skip "$program is not installed"
  done
}

need_fuse() {
  { : <>/dev/fuse; } 2>/dev/null || skip '/dev/fuse cannot be opened'
}

is_gone() {
  [[ ! -e /proc/$1 ]]
}

is_stopped() {
  [[ $(<"/proc/$1/stat") == *') T '* ]]
}

# Stops the server. Its other loops go on answering until the main thread has taken the signal.
freeze_server() {
  kill -STOP "$server_pid"
  wait_until 'rpcrdmad to be stopped' is_stopped "$server_pid"
}

# as_user UID[:GROUP,...] COMMAND...: with the same number as its primary group.
as_user() {
  local groups=--clear-groups
  [[ $1 != *:* ]] || groups=--groups=${1#*:}
  setpriv --reuid="${1%:*}" --regid="${1%:*}" "$groups" "${@:2}"
}

# export_with OPTIONS: the exports(5) options that the next server gives to loopback.
export_with() {
  echo "$export_dir 127.0.0.1($1) ::1($1)" >"$work/exports"
}

# launch_server ARGUMENT...: returns once it serves.
launch_server() {
  rpcrdmad --state-dir "$work/state" --log-format json --log-file "$server_log" "$@" \
    2>>"$work/logs/server.stderr" &
  server_pid=$!
  server_starts=$((server_starts + 1))
  wait_until 'rpcrdmad to be ready' server_is_ready
}

server_is_ready() {
  ! is_gone "$server_pid" || fail 'rpcrdmad ended before it was ready'
  log_has "$server_log" ready "$server_starts"
}

# Serves the export on softrdma and tcp, over IPv4 and IPv6. A test may set server_loops.
start_server() {
  launch_server --exports "$work/exports" --listen={softrdma,tcp}://{127.0.0.1,'[::1]'} \
    ${server_loops:+--threads "$server_loops" --memory-budget "$((server_loops * 64))M"}
}

# stop_server [SIGNAL]
stop_server() {
  kill "-${1:-TERM}" "$server_pid"
  wait_until 'rpcrdmad to stop' is_gone "$server_pid"
  wait "$server_pid" || fail "rpcrdmad answered SIG${1:-TERM} with exit status $?"
  server_pid=''
}

crash_server() {
  kill -KILL "$server_pid"
  wait "$server_pid" 2>/dev/null || true
  server_pid=''
}

# mount_export OPTIONS [HOST [MOUNT_POINT]]
mount_export() {
  need_fuse
  mount.rpcrdma "${2:-127.0.0.1}:$export_dir" "${3:-$mount_dir}" -o "$version_option$1,logfile=$mount_log"
}

# mount_status [MOUNT_POINT]: as JSON, whether it is up or down.
mount_status() {
  { ask_status "${1:-$mount_dir}" --json || true; } | jq -c '.mounts[0]'
}

# mount_is CONDITION [MOUNT_POINT]
mount_is() {
  [[ $(ask_status "${2:-$mount_dir}" --json | jq ".mounts[0] | $1") == true ]]
}

# calls_for COMMAND...: runs it, and prints the calls that the mount made meanwhile, as a JSON
# object with a count for each operation, and `all`.
calls_for() {
  local before
  before=$(mount_answers_with '.operations | map_values(.calls)')
  "$@" >/dev/null
  mount_answers_with ".operations | with_entries(.value = .value.calls - (${before}[.key] // 0)) |
    map_values(select(. > 0)) | .all = (add // 0)"
}

# mount_answers_with FILTER [MOUNT_POINT]: it waits for the mount to have a process.
mount_answers_with() {
  wait_until 'the mount to answer' mount_answers "$@"
}

# mount_pid [MOUNT_POINT]
mount_pid() {
  mount_answers_with .pid "$@"
}

# keeper_pid [MOUNT_POINT]
keeper_pid() {
  mount_answers_with .keeper_pid "$@"
}

# Kills both processes of the mount, so that neither can replace the other.
kill_mount() {
  local pids
  pids=("$(mount_pid "$mount_dir")" "$(keeper_pid "$mount_dir")")
  kill_together "${pids[@]}"
}

kill_together() {
  local pid state
  kill -STOP "$@"
  # With no child process, which at its exit would flush the test's open files to the stopped mount.
  for pid in "$@"; do
    while read -r state <"/proc/$pid/stat" && [[ $state != *') T '* ]]; do :; done
  done
  kill -KILL "$@"
  for pid in "$@"; do
    wait_until 'a process to end' is_gone "$pid"
  done
}

mount_answers() {
  mount_status "${@:2}" | jq -ce "select(.pid) | $1"
}

# unmount_export [MOUNT_POINT]: also waits for its processes, which is when leaks are reported.
unmount_export() {
  local pids pid
  pids=$(mount_answers_with '.pid, (.keeper_pid // empty)' "${1:-$mount_dir}")
  umount "${1:-$mount_dir}"
  for pid in $pids; do
    wait_until 'the processes of the mount to end' is_gone "$pid"
  done
}

# start_second_pair OPTIONS: another server, of second.export on softrdma port 2050, and its mount
# on $second_dir, which logs to logs/second.json.
start_second_pair() {
  mkdir "$second_dir" second.export
  echo "$work/second.export 127.0.0.1(rw,no_root_squash)" >second.exports
  rpcrdmad --exports second.exports --listen softrdma://127.0.0.1:2050 --state-dir second.state \
    --control second.sock --log-format json --log-file logs/second-server.json &
  second_pid=$!
  wait_until 'the second server to be ready' log_has logs/second-server.json ready
  mount.rpcrdma "127.0.0.1:$work/second.export" "$second_dir" \
    -o "$version_option$1,port=2050,logfile=$work/logs/second.json"
}

stop_second_pair() {
  unmount_export "$second_dir"
  kill -TERM "$second_pid"
  wait "$second_pid"
}

# expect_error REGEX COMMAND...: it must fail, and say so in one line that matches, in any case.
expect_error() {
  local pattern=$1 status=0 said
  shift
  said=$("$@" 2>&1 >/dev/null) || status=$?
  ((status > 0 && status < 124)) || fail "\`$*\` ended with status $status: $said"
  [[ $said != *$'\n'* ]] || fail "\`$*\` said more than one line: $said"
  expect_match "what \`$*\` said" "${said,,}" "${pattern,,}"
  echo "$said"
}

# block_port PORT VERDICT...: puts our own server behind an nftables rule.
block_port() {
  need nft
  nft -f - <<<"table inet test { chain in { type filter hook input priority 0; tcp dport $1 ${*:2}; }; }"
}

unblock_ports() {
  nft delete table inet test
}

# cut_link [DIRECTION...]: drops what goes to the standard ports (dport) or comes from them (sport).
cut_link() {
  local direction rules=''
  need nft
  (($# > 0)) || set -- dport sport
  for direction in "$@"; do
    rules+="tcp $direction { 2049, 20049 } drop; "
  done
  nft -f - <<<"table inet cut { chain in { type filter hook input priority 0; $rules }; }"
}

mend_link() {
  nft delete table inet cut
}

# reconnect_and_write TIMES: each write is large enough to need registered memory.
reconnect_and_write() {
  local left data
  printf -v data '%20000s' ''
  for ((left = $1; left > 0; left--)); do
    ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 rpcrdmactl reconnect "$mount_dir" >/dev/null
    echo "$data" 1<>"$mount_dir/file"
  done
}

# cover_sbin DIRECTORY: lays it over /sbin, the only place where mount(8) and umount(8) look for
# helpers. It replaces an earlier cover, since the kernel stacks only two overlays.
cover_sbin() {
  local sbin
  sbin=$(realpath /sbin)
  [[ $(findmnt -no SOURCE --mountpoint "$sbin") != *test-cover ]] || umount --lazy "$sbin"
  mount -t overlay -o "ro,lowerdir=$1:$sbin" test-cover "$sbin"
}

# The helpers of an installed package are not the ones under test, and change what umount(8) does.
hide_installed_helpers() {
  local helper helpers=(/sbin/*mount*.rpcrdma)
  ((${#helpers[@]} > 0)) || return 0
  mkdir whiteouts
  for helper in "${helpers[@]}"; do
    mknod "whiteouts/${helper##*/}" c 0 0
  done
  cover_sbin "$work/whiteouts"
}

furnish_namespaces() {
  local bin lib
  exec {bin}<"$1/bin" {lib}<"$1/lib" # They may be under /run, or where other users cannot go.
  mount -t tmpfs -o mode=755 tmpfs /run
  mkdir -p "$work"/{bin,lib,logs} "$export_dir" "$mount_dir"
  mkdir -m 1777 "$work/reports"
  mount --no-canonicalize --bind "/proc/self/fd/$bin" "$work/bin"
  mount --no-canonicalize --bind "/proc/self/fd/$lib" "$work/lib"
  exec {bin}<&- {lib}<&-
  PATH=$work/bin:$PATH
  cd "$work"
  hide_installed_helpers

  ip link set lo up
  printf '%s\n' 'passwd: files' 'group: files' 'hosts: files' >nsswitch.conf
  printf '%s\n' '127.0.0.1 localhost' '::1 localhost' >hosts
  mount --bind nsswitch.conf /etc/nsswitch.conf
  mount --bind hosts /etc/hosts
  # The tests see no RDMA device, even on a machine that has one.
  [[ ! -d /dev/infiniband ]] || mount -t tmpfs tmpfs /dev/infiniband

  # A daemon's standard error goes nowhere, so reports go to files. GCC's UBSan ignores log_path
  # when ASan is linked too; it is made to abort, which ASan then reports.
  export ASAN_OPTIONS=log_path=$work/reports/asan:handle_abort=1
  export UBSAN_OPTIONS=log_path=$work/reports/ubsan:print_stacktrace=1:abort_on_error=1
  export TSAN_OPTIONS=log_path=$work/reports/tsan
}

# A test redefines this if it does something that would outlast its namespaces.
clean_up() { :; }

show_evidence() {
  local file
  for file in "$work"/logs/* "$work"/reports/*; do
    [[ -s $file ]] || continue
    echo "---- ${file#"$work"/}"
    if [[ $file == */logs/* ]]; then tail -n 25 "$file"; else cat "$file"; fi
  done >&2
}

# run_isolated BUILD_DIRECTORY NAME: as process 1 of the namespaces. Every test ends by proving that
# what it left running stops cleanly.
run_isolated() {
  local reports
  furnish_namespaces "$1"
  trap 'echo "FAILED: ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND (status $?)" >&2' ERR
  trap '(($? == 0 || $? == 77)) || show_evidence; clean_up' EXIT
  trap 'fail "the test was stopped"' INT TERM
  umask 022
  export_with rw,no_root_squash
  [[ $2 != *.v3 ]] || version_option=vers=3,
  "test_${2%.v3}"
  ! grep -q " $mount_dir " /proc/self/mounts || unmount_export "$mount_dir"
  [[ -z $server_pid ]] || stop_server TERM
  reports=("$work"/reports/*)
  ((${#reports[@]} == 0)) || fail 'a sanitizer found a fault'
}

run_tests() {
  local build name isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
  if [[ ${1-} == --isolated ]]; then
    run_isolated "$2" "$3"
    return
  fi
  build=$(realpath -e "${1:?usage: $0 BUILD_DIRECTORY [NAME...]}")
  shift
  # shellcheck disable=SC2046  # Names of functions are single words.
  (($# > 0)) || set -- $(compgen -A function test_ | cut -d_ -f2-) \
    $(grep -A1 '^# Also on version 3\.$' "$0" | sed -n 's/^test_\(\w*\).*/\1.v3/p')
  ((EUID == 0)) || skip 'mounts and namespaces need root'
  need ip jq setpriv unshare
  "${isolate[@]}" true 2>/dev/null || skip 'this machine does not allow new namespaces'
  for name in "$@"; do
    "${isolate[@]}" bash "$0" --isolated "$build" "$name" </dev/null || exit
    echo "ok: $name"
  done
}
