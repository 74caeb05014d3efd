add_subdirectory(rpcrdmad)
add_subdirectory(mount.rpcrdma)
add_subdirectory(rpcrdmactl)
add_subdirectory(packaging)
