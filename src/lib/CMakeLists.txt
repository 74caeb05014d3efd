# The layers of librpcrdma, from the bottom up.
pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET GLOBAL libisal)
pkg_check_modules(RDMA_CORE REQUIRED IMPORTED_TARGET GLOBAL librdmacm libibverbs)
# Boost's containers are headers only, and stay out of include/.
find_package(Boost 1.74 REQUIRED CONFIG)
set_target_properties(Boost::headers PROPERTIES IMPORTED_GLOBAL ON)

rpcrdma_add_layer(base
  DIRECTORIES base
  USES rpcrdma_headers rpcrdma_support Boost::headers Threads::Threads)
# Or no exported function could be inlined in another, and XDR would pay two calls for each word.
target_compile_options(rpcrdma_base PRIVATE -fno-semantic-interposition)

rpcrdma_add_layer(fabric
  DIRECTORIES fabric
  USES rpcrdma_base
  USES_PRIVATELY PkgConfig::ISAL PkgConfig::RDMA_CORE)
# It needs the kernel's tcp.h, which cannot share a unit with the C library's.
set_source_files_properties(fabric/socket/keepalive_monitor.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

rpcrdma_add_layer(transport DIRECTORIES transport USES rpcrdma_fabric)
rpcrdma_add_layer(rpc DIRECTORIES rpc USES rpcrdma_transport USES_PRIVATELY PkgConfig::ISAL)

# A call passes through some fifty short functions, and entering and leaving them costs it 100 to 300
# instructions. The parameters are GCC's, and under a sanitizer they only slow the build.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT RPCRDMA_SANITIZE)
  foreach(layer fabric transport rpc)
    target_compile_options(rpcrdma_${layer} PRIVATE -fno-semantic-interposition -fno-plt
                           --param=max-inline-insns-auto=80 --param=max-inline-insns-single=200
                           --param=early-inlining-insns=14)
  endforeach()
endif()

# What programs link: all of the library's code, and only its public headers. Raise SOVERSION, and
# the number in rpcrdma.map, with any release that programs must be compiled again for.
rpcrdma_add_library(rpcrdma
  SOVERSION 2
  LAYERS base fabric transport rpc
  DESCRIPTION "ONC RPC over RDMA, for C++20")
target_compile_features(rpcrdma INTERFACE cxx_std_20)
target_link_libraries(rpcrdma PUBLIC Threads::Threads)

if(NOT RPCRDMA_TIRPC)
  return()
endif()

# A library of its own, so that C++ programs need no libtirpc. It uses only the public interface.
pkg_check_modules(RPCRDMA_LIBTIRPC REQUIRED IMPORTED_TARGET GLOBAL libtirpc)
rpcrdma_add_layer(tirpc DIRECTORIES tirpc USES rpcrdma rpcrdma_support PkgConfig::RPCRDMA_LIBTIRPC)
target_compile_options(rpcrdma_tirpc PRIVATE ${RPCRDMA_ALLOW_XDR_CALLS})

# It exposes no layout of ours, so its soname stays when the C++ library's moves.
rpcrdma_add_library(rpcrdma-tirpc
  SOVERSION 0
  LAYERS tirpc
  DESCRIPTION "libtirpc handles that run over RDMA"
  REQUIRES libtirpc)
target_link_libraries(rpcrdma-tirpc PUBLIC PkgConfig::RPCRDMA_LIBTIRPC)
