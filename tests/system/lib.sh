# shellcheck shell=bash
# What the shell tests share, on the host and in the lab's guests. Sourcing it only defines
# functions. Those that read logs need jq.

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# The reason must be the last line of output, and 77 is what CTest is told means a skip.
skip() {
  echo "$*"
  exit 77
}

# wait_until DESCRIPTION COMMAND...: polls until COMMAND succeeds. The deadline only catches hangs.
wait_until() {
  local description=$1 deadline=$((SECONDS + ${RPCRDMA_TEST_TIMEOUT:-60}))
  shift
  until "$@"; do
    ((SECONDS < deadline)) || fail "gave up waiting for $description"
    sleep 0.05
  done
}

# expect_equal DESCRIPTION ACTUAL EXPECTED
expect_equal() {
  [[ $2 == "$3" ]] || fail "$1 is '$2', not '$3'"
}

# expect_match DESCRIPTION TEXT REGEX
expect_match() {
  [[ $2 =~ $3 ]] || fail "$1 does not match '$3': $2"
}

# expect_json JSON CONDITION...: each is a jq expression that must be true.
expect_json() {
  local condition
  [[ -n $1 ]] || fail "there is no JSON to hold to: ${*:2}"
  for condition in "${@:2}"; do
    jq -e "$condition" <<<"$1" >/dev/null || fail "expected $condition in $1"
  done
}

# log_records FILE EVENT: the records of that event in a JSON log, which may be half written.
log_records() {
  [[ ! -e $1 ]] || jq -cR --arg event "$2" 'fromjson? | select(.event == $event)' "$1"
}

# count_records FILE EVENT: without jq, which is too slow to start for polling.
count_records() {
  if [[ -e $1 ]]; then grep -c "\"event\":\"$2\".*}\$" "$1" || true; else echo 0; fi
}

# log_has FILE EVENT [COUNT]
log_has() {
  (($(count_records "$1" "$2") >= ${3:-1}))
}

# await_record FILE EVENT [N]: waits for the Nth record of that event, and prints it.
await_record() {
  wait_until "record ${3:-1} of '$2' in $1" log_has "$@"
  log_records "$1" "$2" | sed -n "${3:-1}p"
}

# ask_status [ARGUMENT...]: `rpcrdmactl status`, which gives up on a process after 750 ms. A busy
# machine can take longer, so this asks again, unless the test has stopped one of our processes.
ask_status() {
  local said status deadline=$((SECONDS + ${RPCRDMA_TEST_TIMEOUT:-60}))
  while true; do
    status=0
    said=$(rpcrdmactl status "$@") || status=$?
    [[ $said == *'its process does not answer'* ]] || break
    if ((SECONDS >= deadline)) || pgrep --runstates T rpcrdma >/dev/null; then break; fi
  done
  echo "$said"
  return "$status"
}

# metrics_match REGEX [MOUNT_POINT]: for wait_until, since a process that answers late is left out.
metrics_match() {
  [[ $(rpcrdmactl metrics "${@:2}")$'\n' =~ $1 ]]
}

# make_awkward_files DIRECTORY: random bytes, each file named by its size. The sizes cover every XDR
# padding, and straddle the points where a transfer changes shape: inline limits of 1 KiB and 4 KiB
# (which headers of 100 to 250 bytes share), pages, and the largest transfer of 1 MiB.
make_awkward_files() {
  local size
  mkdir -p "$1"
  for size in 0 1 2 3 4 5 511 {789..1013..32} 1023 1024 1025 {3847..4071..32} 4095 4096 4097 8193 \
    65535 65537 131074 1048575 1048576 1048577 2097155 5242882; do
    head -c "$size" /dev/urandom >"$1/$size"
  done
}

# expect_same_tree EXPECTED ACTUAL: the same names, bytes and link targets.
expect_same_tree() {
  [[ -n $(ls -A "$1") ]] || fail "$1 is empty, so comparing it proves nothing"
  diff --recursive --brief --no-dereference "$1" "$2" >&2 || fail "$2 differs from $1"
}
