rpcrdma_add_test(fabric
  SOURCES codec_test.cpp conformance_test.cpp rig.cpp socket_test.cpp soft_wire_test.cpp
          verbs_test.cpp
  USES rpcrdma_fabric)

# UBSan's check of dynamic types needs a descriptor, and one test takes them all away.
if(RPCRDMA_SANITIZE MATCHES undefined)
  foreach(target fabric_test rpcrdma_testing rpcrdma_fabric rpcrdma_base)
    target_compile_options(${target} PRIVATE -fno-sanitize=vptr)
  endforeach()
endif()
