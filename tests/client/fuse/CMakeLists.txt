# The handlers of a mount's requests, between a model of the kernel and the client tests' server.
rpcrdma_add_test(glue TIMEOUT 600
  SOURCES ../fakes/fake_clock.cpp ../fakes/fake_server.cpp ../fakes/fake_server_optional.cpp
          callers_test.cpp coherence_test.cpp device_test.cpp fake_fuse_device.cpp glue_parts_test.cpp glue_test.cpp
          model_inode.cpp model_kernel.cpp model_system_calls.cpp
  USES rpcrdma_mount rpcrdma_support)
