rpcrdma_add_test(client
  SOURCES acl_test.cpp cache_test.cpp coherence_test.cpp fake_clock.cpp fake_server.cpp
          failures_test.cpp features_test.cpp locks_test.cpp file_system_test.cpp
          integrity_test.cpp v3_test.cpp v4_operations_test.cpp v4_recovery_test.cpp
          v4_server.cpp v4_session_test.cpp
  USES rpcrdma_client rpcrdma_nfs rpcrdma_support)
