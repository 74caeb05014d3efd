add_library(rpcrdma_headers INTERFACE)
target_include_directories(rpcrdma_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)

add_subdirectory(support)

# The library, from the bottom up.
add_subdirectory(base)
add_subdirectory(fabric)
add_subdirectory(transport)
add_subdirectory(rpc)

# What programs link: all of the library's code, and only its public headers.
add_library(rpcrdma INTERFACE)
target_link_libraries(rpcrdma INTERFACE rpcrdma_headers $<LINK_ONLY:rpcrdma_rpc>)

# NFS and the programs' own layers, from the bottom up.
add_subdirectory(nfs)
add_subdirectory(storage)
add_subdirectory(client)
add_subdirectory(server)
add_subdirectory(mount)
add_subdirectory(control)
