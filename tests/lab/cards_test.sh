#!/usr/bin/env bash
# The transport's tests, with the faults that they inject, over real verbs.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"

# run_cases FILTER: those cases pass on the client's device, and there are some.
run_cases() {
  local log=$lab_dir/client/logs/transport_test.out
  RPCRDMA_TEST_TIMEOUT=900 on client env RPCRDMA_TEST_RDMA_ADDRESS=192.0.2.1 \
    /lab/build/tests/lib/transport/transport_test --gtest_filter="$1" >"$log" || {
    grep -Ev '^\[ +RUN +\]' "$log"
    fail 'the transport failed on real verbs'
  }
  grep -F 'OK ]' "$log" || fail "no case matches $1"
}

faults_on_rxe() {
  on client use_device rxe
  run_cases '*/real_rdma'
}

# siw has no windows, and it is iWARP: what is left still covers every form of chunk.
chunks_on_siw() {
  on client use_device siw
  run_cases 'Responding.*/real_rdma:Fragments.*/real_rdma:Cards.EveryProfile*/real_rdma'
}

run_scenarios faults_on_rxe chunks_on_siw
