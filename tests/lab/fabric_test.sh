#!/usr/bin/env bash
# The fabric's conformance suite, which the host runs on softrdma alone, on real verbs.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"

# conform DRIVER SUITE...: every case passes on that device, and each SUITE had cases for it.
conform() {
  local log=$lab_dir/client/logs/fabric_test.out suite
  on client use_device "$1"
  if ! on client env RPCRDMA_TEST_RDMA_ADDRESS='192.0.2.1 2001:db8::1' RPCRDMA_TEST_RDMA_DISPOSABLE="$1" \
    /lab/build/tests/lib/fabric/fabric_test --gtest_filter='Fabric/*:VerbsAnywhere.*-*/soft0' >"$log"; then
    grep -Ev '^\[ +(RUN|OK) +\]' "$log"
    fail "the fabric does not conform on $1"
  fi
  if grep -F '[  SKIPPED ]' "$log"; then fail "cases were skipped on $1"; fi
  for suite in "${@:2}"; do
    grep -qF "OK ] Fabric/$suite." "$log" || fail "no case of $suite ran on $1"
  done
  tail -n 1 "$log"
}

conforms_on_rxe() {
  conform rxe Connecting Connected EachFailingCall Windows Verbs DisposableDevice
}

conforms_on_siw() {
  conform siw Connecting Connected EachFailingCall Verbs DisposableDevice
}

# rxe comes first: once siw is loaded, the suite expects no memory windows.
run_scenarios conforms_on_rxe conforms_on_siw
