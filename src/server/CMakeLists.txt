pkg_check_modules(LMDB REQUIRED IMPORTED_TARGET lmdb)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(TIRPC REQUIRED IMPORTED_TARGET libtirpc)

# The file layer. It does not use the wire types, so it knows no NFS version.
rpcrdma_add_layer(storage
  DIRECTORIES exports fh filecache lease restart vfs
  USES rpcrdma rpcrdma_nfs_common rpcrdma_support
  USES_PRIVATELY PkgConfig::SODIUM PkgConfig::LMDB)

# The RPC programs, on that layer.
rpcrdma_add_layer(server
  DIRECTORIES service v3 v4 workers
  USES rpcrdma rpcrdma_storage
  USES_PRIVATELY rpcrdma_nfs PkgConfig::TIRPC)

# rpcrdmad's settings, and its life as a process.
rpcrdma_add_layer(daemon
  DIRECTORIES config daemon
  USES rpcrdma_server rpcrdma_control
  USES_PRIVATELY rpcrdma_probe CLI11::CLI11 PkgConfig::SYSTEMD)
target_compile_definitions(rpcrdma_daemon PRIVATE RPCRDMA_VERSION="${PROJECT_VERSION}")
# Parsing a command line is not worth the time that optimising CLI11 takes.
set_source_files_properties(config/command_line.cpp PROPERTIES COMPILE_OPTIONS "-O0;-g1")
