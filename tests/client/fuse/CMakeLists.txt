# The handlers of a mount's requests, between a model of the kernel and the client tests' server.
pkg_check_modules(FUSE3 REQUIRED IMPORTED_TARGET fuse3>=3.14)
rpcrdma_add_test(glue TIMEOUT 600
  SOURCES ../fakes/fake_clock.cpp ../fakes/fake_server.cpp ../fakes/fake_server_optional.cpp
          coherence_test.cpp fake_fuse_device.cpp glue_parts_test.cpp glue_test.cpp
          model_inode.cpp model_kernel.cpp model_system_calls.cpp
  USES rpcrdma_mount rpcrdma_support PkgConfig::FUSE3)
target_compile_definitions(glue_test PRIVATE FUSE_USE_VERSION=35 _FILE_OFFSET_BITS=64)
