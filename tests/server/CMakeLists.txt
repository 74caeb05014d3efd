add_subdirectory(vfs)

rpcrdma_add_test(server
  SOURCES access_test.cpp hostile_client_test.cpp service_test.cpp v4/refusals_test.cpp
          v4/rules_test.cpp v4/sessions_test.cpp v4/snapshot_test.cpp
  USES rpcrdma_server rpcrdma_nfs)

foreach(case command_line default_listeners)
  add_test(NAME rpcrdmad.${case}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/daemon_test $<TARGET_FILE:rpcrdmad> ${case})
  set_tests_properties(rpcrdmad.${case} PROPERTIES LABELS system TIMEOUT 120 SKIP_RETURN_CODE 77)
endforeach()
