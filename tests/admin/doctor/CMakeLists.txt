rpcrdma_add_test(diagnosis
  SOURCES card_test.cpp export_access_test.cpp host_checks_test.cpp measuring_test.cpp mount_daemon_test.cpp
          transfers_test.cpp
  USES rpcrdma_client_protocols rpcrdma_diagnosis rpcrdma_probe rpcrdma_server)
