pkg_check_modules(TIRPC REQUIRED IMPORTED_TARGET libtirpc)
rpcrdma_add_test(rpc
  SOURCES connection_log_test.cpp in_place_test.cpp message_test.cpp paths_test.cpp
          reconnect_test.cpp drc_test.cpp drc_journal_test.cpp statistics_test.cpp
          failure_texts_test.cpp loops_test.cpp
  USES rpcrdma_world PkgConfig::TIRPC)

# These see what a user sees: the public headers and the shared library.
rpcrdma_add_test(api SOURCES api_test.cpp oversize_test.cpp ownership_test.cpp threads_test.cpp
              server_threads_test.cpp
  USES rpcrdma)

include(../../standin/add_test.cmake)
foreach(profile mlx5 cxgb4)
  rpcrdma_add_standin_test(server_threads ${profile} api_test --gtest_filter=ServerThreads.*/rdma)
endforeach()

# It replaces malloc, as a sanitizer does too.
if(NOT RPCRDMA_SANITIZE)
  rpcrdma_add_test(allocation SOURCES allocation_test.cpp USES rpcrdma)
  rpcrdma_add_standin_test(allocation fast allocation_test)
endif()
