pkg_check_modules(TIRPC REQUIRED IMPORTED_TARGET libtirpc)

rpcrdma_add_layer(server
  SOURCES acl_hints.cpp dispatch.cpp file_service.cpp local_peers.cpp mount3.cpp no_locks.cpp
          reading.cpp rpcbind.cpp v3_acls.cpp v3_attributes.cpp v3_contents.cpp v3_convert.cpp
          v3_listing.cpp v3_names.cpp worker_pool.cpp v4/attribute_operations.cpp v4/attributes.cpp
          v4/backchannel.cpp v4/callbacks.cpp v4/clients.cpp v4/content_operations.cpp v4/engine.cpp
          v4/eviction.cpp v4/extent_operations.cpp v4/handle_operations.cpp v4/inheritance.cpp
          v4/keeper.cpp v4/listing_operations.cpp v4/lock_operations.cpp v4/locks.cpp
          v4/name_operations.cpp v4/open_operations.cpp v4/opens.cpp v4/range_set.cpp
          v4/record_folder.cpp v4/recovery.cpp v4/report.cpp v4/service.cpp
          v4/session_operations.cpp v4/sessions.cpp v4/slot_journal.cpp v4/snapshot_restore.cpp
          v4/snapshot_take.cpp v4/stateids.cpp v4/stored_locks.cpp v4/tallies.cpp
          v4/xattr_operations.cpp
  USES rpcrdma rpcrdma_storage
  USES_PRIVATELY rpcrdma_nfs PkgConfig::TIRPC Threads::Threads)
