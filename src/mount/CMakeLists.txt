# The kernel's side of a mount: options, the FUSE session and its requests.
pkg_check_modules(FUSE3 REQUIRED IMPORTED_TARGET fuse3>=3.14)
pkg_check_modules(MOUNT REQUIRED IMPORTED_TARGET mount)
rpcrdma_add_layer(mount
  SOURCES alias_operations.cpp background.cpp backward_reads.cpp blocking_jobs.cpp command_line.cpp
          extent_operations.cpp file_operations.cpp fuse_kernel.cpp held_names.cpp
          inode_table.cpp kernel_cache.cpp last_page.cpp lock_operations.cpp memory_reserve.cpp
          mount_point.cpp name_operations.cpp open_operations.cpp open_retries.cpp operations.cpp
          option_words.cpp options.cpp partial_pages.cpp permissions.cpp process_state.cpp
          read_ahead.cpp request.cpp retry.cpp revalidator.cpp session.cpp settings.cpp shared.cpp
          source.cpp system_call.cpp trimmer.cpp watchdog.cpp write_throttle.cpp writer_memory.cpp
          xattr_operations.cpp
  USES rpcrdma_client
  USES_PRIVATELY rpcrdma_support PkgConfig::FUSE3 PkgConfig::MOUNT Threads::Threads)
target_compile_definitions(rpcrdma_mount PRIVATE FUSE_USE_VERSION=35 _FILE_OFFSET_BITS=64)
