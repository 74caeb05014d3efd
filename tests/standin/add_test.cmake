include_guard(GLOBAL)

# rpcrdma_add_standin_test(NAME PROFILE TARGET ARGUMENT...) adds the unit test standin.NAME.PROFILE,
# which runs that program on a stand-in device of its own, whose address is 192.0.2.1.
function(rpcrdma_add_standin_test name profile target)
  add_test(NAME standin.${name}.${profile}
           COMMAND ${PROJECT_SOURCE_DIR}/tests/standin/run ${PROJECT_BINARY_DIR} ${profile}
                   $<TARGET_FILE:${target}> ${ARGN})
  set_tests_properties(standin.${name}.${profile} PROPERTIES LABELS unit TIMEOUT 300
                       ENVIRONMENT RPCRDMA_TEST_RDMA_ADDRESS=192.0.2.1
                       FAIL_REGULAR_EXPRESSION "Running 0 tests;  SKIPPED ")
endfunction()
