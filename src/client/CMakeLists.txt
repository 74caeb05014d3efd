pkg_check_modules(MOUNT REQUIRED IMPORTED_TARGET mount)

# Caches, write-behind and locks. They do not use the wire types, so they know no NFS version.
rpcrdma_add_layer(client
  DIRECTORIES core dir fs inode io journal locks protocol
  USES rpcrdma rpcrdma_nfs_common rpcrdma_support)
# In a coroutine's loop, GCC 12.2 can build a vector before it has computed the elements, which
# silently gave Readahead::read a wrong offset. Whatever uses this layer may have coroutines too.
target_compile_options(rpcrdma_client PUBLIC $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-tree-slp-vectorize>)

# One Protocol for each NFS version, and the choice between them.
rpcrdma_add_layer(client_protocols
  DIRECTORIES connect rpc v3 v4
  USES rpcrdma_client
  USES_PRIVATELY rpcrdma_nfs)

# The kernel's side of a mount: options, the FUSE session and its requests.
rpcrdma_add_layer(mount
  DIRECTORIES fuse options
  USES rpcrdma_client_protocols
  USES_PRIVATELY PkgConfig::MOUNT)

# mount.rpcrdma's life as a helper of mount(8) and umount(8), and as the process of a mount.
rpcrdma_add_layer(helper
  DIRECTORIES helper keeper
  USES rpcrdma_mount rpcrdma_control
  USES_PRIVATELY PkgConfig::MOUNT PkgConfig::RDMA_CORE PkgConfig::SYSTEMD)
target_compile_definitions(rpcrdma_helper PRIVATE RPCRDMA_VERSION="${PROJECT_VERSION}")
