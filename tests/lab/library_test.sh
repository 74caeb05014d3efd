#!/usr/bin/env bash
# The library's examples, its libtirpc handles and its use of the caller's memory, on real verbs.
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
# shellcheck source=tests/system/examples.sh
source "$lab_source/tests/system/examples.sh"

# As for an ordinary user: the locked-memory limit counts.
limited=(setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock prlimit)

# shout_zeros BYTES COMMAND...: how many bytes come back, after any error.
shout_zeros() {
  head -c "$1" /dev/zero | { "${@:2}" /lab/run/examples/shout_client rdma://192.0.2.2:3003 || true; } 2>&3 | wc -c
} 3>&1

the_installed_examples_run_on_rxe() {
  local url=rdma://192.0.2.2 name library
  install_library "$lab_build" "$lab_dir/prefix"
  build_examples_by_cmake "$lab_dir/prefix" "$lab_dir/examples"
  library=$(cd "$lab_dir" && dirname "$(find prefix -name librpcrdma.so)")
  local with_library=(env "LD_LIBRARY_PATH=/lab/run/$library")
  use_devices rxe rxe
  on server start_daemon echo "${with_library[@]}" /lab/run/examples/echo_server $url:3001
  on server start_daemon blob "${with_library[@]}" /lab/run/examples/blob_store serve $url:3002
  on server start_daemon shout "${with_library[@]}" "${limited[@]}" --memlock=$((8 << 20)) \
    /lab/run/examples/shout_server $url:3003
  for name in echo blob shout; do
    wait_until "the $name server to listen" grep -qsx listening "$lab_dir/server/logs/$name.out"
  done
  on client "${with_library[@]}" bash -euo pipefail -c "source /lab/source/tests/system/lib.sh
    source /lab/source/tests/system/examples.sh; try_examples /lab/run/examples $url"
  local within=("${with_library[@]}" "${limited[@]}")
  expect_equal 'a megabyte within 8 MiB' "$(on client shout_zeros 1000000 "${within[@]}" --memlock=$((8 << 20)))" 1000000
  expect_match '4 MiB within 8 MiB' "$(on client shout_zeros 4194304 "${within[@]}" --memlock=$((8 << 20)))" \
    'Cannot allocate memory'
  expect_equal '4 MiB within 13 MiB' "$(on client shout_zeros 4194304 "${within[@]}" --memlock=$((13 << 20)))" 4194304
  wait_until 'the blob server to have sent two in place' grep -q 'so far: 2$' "$lab_dir/server/logs/blob.out"
  for name in echo blob shout; do
    on server stop_daemon "$name" >/dev/null
  done
}

# passes_on DRIVER PROGRAM FILTER: some cases match, and all of them pass on that device.
passes_on() {
  local log=$lab_dir/client/logs/cases.out
  on client use_device "$1"
  on client env RPCRDMA_TEST_RDMA_ADDRESS=192.0.2.1 "/lab/build/tests/lib/$2" --gtest_filter="$3" >"$log" ||
    fail "$(grep -Ev '^\[ +(RUN|OK) +\]' "$log")"
  grep -E '^\[  PASSED  \] [1-9]' "$log"
}

rpcgen_stubs_run_on_rxe() {
  passes_on rxe tirpc/tirpc_test '*Handles.*/device'
}

reverse_calls_limits_and_destruction_on_rxe() {
  passes_on rxe rpc/api_test 'Api.*/rdma:Threads.*Destroy*/rdma-*ComeAndGo*'
}

connections_move_to_other_loops_on_rxe_and_siw() {
  passes_on rxe rpc/api_test 'ServerThreads.*/rdma'
  passes_on siw rpc/api_test 'ServerThreads.*/rdma'
}

callers_memory_moves_in_place_on_rxe_and_siw() {
  passes_on rxe rpc/rpc_test 'InPlace.*/real_rdma'
  passes_on siw rpc/rpc_test 'InPlace.*/real_rdma'
}

run_scenarios the_installed_examples_run_on_rxe rpcgen_stubs_run_on_rxe \
  connections_move_to_other_loops_on_rxe_and_siw \
  reverse_calls_limits_and_destruction_on_rxe callers_memory_moves_in_place_on_rxe_and_siw
