rpcrdma_add_layer(fabric
  SOURCES faults.cpp
          socket/closer.cpp socket/network.cpp socket/path_monitor.cpp socket/socket_stream.cpp
  USES rpcrdma_base)
