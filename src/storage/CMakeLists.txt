pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(LMDB REQUIRED IMPORTED_TARGET lmdb)

rpcrdma_add_layer(storage
  SOURCES acls.cpp attributes.cpp branches.cpp bytes.cpp chore.cpp contents.cpp crossing.cpp
          durable_file.cpp export_access.cpp
          boot_stamp.cpp handover_file.cpp reply_file.cpp
          export_options.cpp export_path.cpp export_patience.cpp
          exports.cpp exports_parser.cpp exports_words.cpp extents.cpp
          name_space.cpp pseudo_tree.cpp xattrs.cpp
          file_store.cpp handle.cpp handle_index.cpp held_files.cpp hot_files.cpp identity.cpp
          index_format.cpp indexed_locator.cpp kernel_locator.cpp listing.cpp name_cache.cpp name_service.cpp
          names.cpp node.cpp open_files.cpp opening.cpp refusal_log.cpp search_queue.cpp
          served_exports.cpp state_folder.cpp volume.cpp volume_id.cpp
  USES rpcrdma rpcrdma_support
  USES_PRIVATELY PkgConfig::SODIUM PkgConfig::LMDB Threads::Threads)
