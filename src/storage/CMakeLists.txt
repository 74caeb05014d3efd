pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(LMDB REQUIRED IMPORTED_TARGET lmdb)

rpcrdma_add_layer(storage
  SOURCES acls.cpp attributes.cpp boot_stamp.cpp branches.cpp bytes.cpp change_attribute.cpp
          chore.cpp contents.cpp crossing.cpp directory_snapshots.cpp durable_file.cpp
          export_access.cpp export_errors.cpp export_history.cpp export_options.cpp export_path.cpp
          export_patience.cpp exports.cpp exports_parser.cpp exports_words.cpp extents.cpp
          file_store.cpp handle.cpp handle_index.cpp handover_file.cpp held_files.cpp hot_files.cpp
          identity.cpp index_format.cpp indexed_locator.cpp kernel_locator.cpp listing.cpp
          mounting.cpp name_cache.cpp name_service.cpp name_space.cpp names.cpp node.cpp
          open_files.cpp opening.cpp pseudo_tree.cpp refusal_log.cpp reply_file.cpp search_queue.cpp
          served_exports.cpp state_folder.cpp volume.cpp volume_id.cpp xattrs.cpp
  USES rpcrdma rpcrdma_support
  USES_PRIVATELY PkgConfig::SODIUM PkgConfig::LMDB Threads::Threads)
