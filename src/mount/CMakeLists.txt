# The kernel's side of a mount: options, the FUSE session and its requests.
pkg_check_modules(FUSE3 REQUIRED IMPORTED_TARGET fuse3>=3.14)
rpcrdma_add_layer(mount
  SOURCES command_line.cpp extent_operations.cpp file_operations.cpp kernel_pages.cpp ledger.cpp
          lock_operations.cpp mount_point.cpp name_operations.cpp operations.cpp options.cpp
          option_words.cpp
          process_state.cpp request.cpp retry.cpp session.cpp settings.cpp source.cpp trimmer.cpp
          watchdog.cpp xattr_operations.cpp
  USES rpcrdma_client
  USES_PRIVATELY rpcrdma_support PkgConfig::FUSE3)
target_compile_definitions(rpcrdma_mount PRIVATE FUSE_USE_VERSION=35 _FILE_OFFSET_BITS=64)
