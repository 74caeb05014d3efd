rpcrdma_add_test(fabric
  SOURCES codec_test.cpp conformance_test.cpp rig.cpp socket_test.cpp soft_wire_test.cpp
          verbs_test.cpp
  USES rpcrdma_fabric)
