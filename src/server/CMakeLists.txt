pkg_check_modules(TIRPC REQUIRED IMPORTED_TARGET libtirpc)

rpcrdma_add_layer(server
  SOURCES acl_hints.cpp dispatch.cpp file_service.cpp local_peers.cpp mount3.cpp no_locks.cpp rpcbind.cpp
          v3_attributes.cpp v3_contents.cpp
          v3_acls.cpp v3_convert.cpp v3_listing.cpp v3_names.cpp worker_pool.cpp
  USES rpcrdma rpcrdma_storage
  USES_PRIVATELY rpcrdma_nfs PkgConfig::TIRPC Threads::Threads)
