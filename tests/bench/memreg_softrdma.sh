#!/usr/bin/env bash
# The cost of each registration method, and of an idle connection, on softrdma over loopback.
# Its command line is: [TRIAL_SECONDS=1] [CONNECTIONS=200] memreg_softrdma.sh BUILD_DIRECTORY [calls] [idle]
# shellcheck source=tests/system/harness.sh
source "$(dirname "$0")/../system/harness.sh"
# shellcheck source=tests/bench/memreg_footprint.sh
source "$(dirname "$0")/memreg_footprint.sh"

test_calls() {
  memreg_bench serve softrdma://127.0.0.1 >logs/serve &
  wait_until 'the server to be ready' grep -qs ready logs/serve
  memreg_bench calls softrdma://127.0.0.1 "${TRIAL_SECONDS:-1}"
}

test_idle() {
  local count=${CONNECTIONS:-200} before
  start_server
  before=$(footprint)
  memreg_bench idle softrdma://127.0.0.1 "$count" >logs/idle &
  wait_until 'the connections to open' grep -qs ready logs/idle
  report_growth "$count" "$before" "$(footprint)"
}

run_tests "$@"
