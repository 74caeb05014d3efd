rpcrdma_add_test(keeper SOURCES keeper_test.cpp USES rpcrdma_helper)
