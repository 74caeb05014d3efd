rpcrdma_add_test(options SOURCES options_test.cpp USES rpcrdma_mount)
