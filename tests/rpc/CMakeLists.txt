pkg_check_modules(TIRPC REQUIRED IMPORTED_TARGET libtirpc)
rpcrdma_add_test(rpc
  SOURCES api_test.cpp message_test.cpp reconnect_test.cpp reply_cache_test.cpp
  USES rpcrdma_world PkgConfig::TIRPC)
