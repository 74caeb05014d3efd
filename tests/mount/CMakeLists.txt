rpcrdma_add_test(mount SOURCES mount_test.cpp USES rpcrdma_mount)
