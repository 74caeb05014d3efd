# A server that lies, and the whole client against it in the simulator. The fuzz targets share it.
add_library(rpcrdma_liar STATIC
  lying_server.cpp server_model.cpp simulated_mount.cpp v3_answers.cpp v4_answers.cpp)
rpcrdma_expose_headers(rpcrdma_liar)
target_compile_options(rpcrdma_liar PRIVATE -O0 -g1 -fno-sanitize=undefined -Wall -Wextra
                                            -Wno-missing-field-initializers)
if(RPCRDMA_SANITIZE MATCHES fuzzer-no-link)
  target_compile_options(rpcrdma_liar PRIVATE -O1 -fno-sanitize=fuzzer-no-link)
endif()
target_link_libraries(rpcrdma_liar PUBLIC rpcrdma_world rpcrdma_client_protocols rpcrdma_nfs)

rpcrdma_add_test(liar
  SOURCES delegation_test.cpp lying_at_mount_test.cpp lying_server_test.cpp lying_v4_server_test.cpp
  USES rpcrdma_liar)
