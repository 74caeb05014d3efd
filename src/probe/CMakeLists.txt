# A private RPC program that gives and takes known bytes, for `rpcrdmactl doctor` and `bench`.
rpcrdma_add_layer(probe SOURCES pattern.cpp program.cpp USES rpcrdma rpcrdma_nfs)
