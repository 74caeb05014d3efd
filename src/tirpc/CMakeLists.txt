# A library of its own, so that C++ programs need no libtirpc. It uses only the public interface.
pkg_check_modules(RPCRDMA_LIBTIRPC REQUIRED IMPORTED_TARGET GLOBAL libtirpc)

rpcrdma_add_layer(tirpc
  SOURCES client_handle.cpp common.cpp server_handle.cpp
  USES rpcrdma rpcrdma_support PkgConfig::RPCRDMA_LIBTIRPC)

rpcrdma_add_library(rpcrdma-tirpc
  LAYERS tirpc
  DESCRIPTION "libtirpc handles that run over RDMA"
  REQUIRES libtirpc)
target_link_libraries(rpcrdma-tirpc PUBLIC PkgConfig::RPCRDMA_LIBTIRPC)
