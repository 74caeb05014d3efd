add_subdirectory(vfs)

rpcrdma_add_test(server
  SOURCES service/access_test.cpp service/hostile_client_test.cpp v3/service_test.cpp
          v4/delegations_test.cpp v4/recalls_test.cpp lease/lease_table_test.cpp
          v4/refusals_test.cpp v4/sessions_test.cpp v4/snapshot_test.cpp v4/threads_test.cpp
          v4/transitions_test.cpp workers/worker_pool_test.cpp
  USES rpcrdma_server rpcrdma_nfs)

rpcrdma_add_test(config SOURCES config/config_test.cpp USES rpcrdma_daemon)

foreach(case command_line default_listeners)
  add_test(NAME rpcrdmad.${case}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/daemon/daemon_test $<TARGET_FILE:rpcrdmad> ${case})
  set_tests_properties(rpcrdmad.${case} PROPERTIES LABELS system TIMEOUT 120 SKIP_RETURN_CODE 77)
endforeach()
