rpcrdma_add_test(client
  SOURCES acl_test.cpp cache_test.cpp coherence_test.cpp fake_clock.cpp fake_server.cpp
          failures_test.cpp features_test.cpp locks_test.cpp file_system_test.cpp
          integrity_test.cpp v3_test.cpp v4/operations_test.cpp v4/recovery_test.cpp
          v4/server.cpp v4/session_test.cpp
  USES rpcrdma_client_protocols rpcrdma_nfs rpcrdma_support)

add_subdirectory(fuse)
add_subdirectory(liar)
add_subdirectory(options)
