rpcrdma_add_layer(control
  SOURCES signals.cpp
  USES rpcrdma rpcrdma_support)
