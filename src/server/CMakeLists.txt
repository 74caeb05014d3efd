pkg_check_modules(TIRPC REQUIRED IMPORTED_TARGET libtirpc)

rpcrdma_add_layer(server
  SOURCES acl_hints.cpp dispatch.cpp file_service.cpp local_peers.cpp mount3.cpp no_locks.cpp rpcbind.cpp
          v3_attributes.cpp v3_contents.cpp
          v3_acls.cpp v3_convert.cpp v3_listing.cpp v3_names.cpp worker_pool.cpp
          reading.cpp v4/attribute_operations.cpp v4/attributes.cpp v4/content_operations.cpp
          v4/extent_operations.cpp v4/handle_operations.cpp v4/listing_operations.cpp
          v4/name_operations.cpp v4/xattr_operations.cpp
  USES rpcrdma rpcrdma_storage
  USES_PRIVATELY rpcrdma_nfs PkgConfig::TIRPC Threads::Threads)
