# The kernel's side of a mount: options, the FUSE session and its requests.
pkg_check_modules(FUSE3 REQUIRED IMPORTED_TARGET fuse3>=3.14)
rpcrdma_add_layer(mount
  SOURCES acl_operations.cpp command_line.cpp file_operations.cpp ledger.cpp mount_point.cpp
          name_operations.cpp operations.cpp options.cpp process_state.cpp request.cpp retry.cpp
          session.cpp settings.cpp trimmer.cpp watchdog.cpp
  USES rpcrdma_client
  USES_PRIVATELY rpcrdma_support PkgConfig::FUSE3)
target_compile_definitions(rpcrdma_mount PRIVATE FUSE_USE_VERSION=35 _FILE_OFFSET_BITS=64)
