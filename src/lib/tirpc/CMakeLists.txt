# A library of its own, so that C++ programs need no libtirpc. It uses only the public interface.
pkg_check_modules(RPCRDMA_LIBTIRPC REQUIRED IMPORTED_TARGET GLOBAL libtirpc)
rpcrdma_allow_xdr_calls()

rpcrdma_add_layer(tirpc
  SOURCES client_handle.cpp common.cpp connection_handle.cpp server_handle.cpp
  USES rpcrdma rpcrdma_support PkgConfig::RPCRDMA_LIBTIRPC)

# It exposes no layout of ours, so its soname stays when the C++ library's moves.
rpcrdma_add_library(rpcrdma-tirpc
  SOVERSION 0
  LAYERS tirpc
  DESCRIPTION "libtirpc handles that run over RDMA"
  REQUIRES libtirpc)
target_link_libraries(rpcrdma-tirpc PUBLIC PkgConfig::RPCRDMA_LIBTIRPC)
