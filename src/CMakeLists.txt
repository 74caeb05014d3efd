add_library(rpcrdma_headers INTERFACE)
target_include_directories(rpcrdma_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)

add_subdirectory(support)

# The library, from the bottom up.
add_subdirectory(base)
add_subdirectory(fabric)
add_subdirectory(transport)
add_subdirectory(rpc)

# What programs link: all of the library's code, and only its public headers. Raise SOVERSION, and
# the number in rpcrdma.map, with any release that programs must be compiled again for.
rpcrdma_add_library(rpcrdma
  SOVERSION 2
  LAYERS base fabric transport rpc
  DESCRIPTION "ONC RPC over RDMA, for C++20")
target_compile_features(rpcrdma INTERFACE cxx_std_20)
target_link_libraries(rpcrdma PUBLIC Threads::Threads)

if(RPCRDMA_TIRPC)
  add_subdirectory(tirpc)
endif()

if(NOT RPCRDMA_PROGRAMS)
  return()
endif()

# NFS and the programs' own layers, from the bottom up.
add_subdirectory(nfs)
add_subdirectory(probe)
add_subdirectory(diagnosis)
add_subdirectory(storage)
add_subdirectory(client)
add_subdirectory(server)
add_subdirectory(mount)
add_subdirectory(control)
