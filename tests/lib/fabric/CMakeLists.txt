rpcrdma_add_test(fabric
  SOURCES codec_test.cpp conformance_test.cpp failures_test.cpp rig.cpp socket_test.cpp
          soft_wire_test.cpp verbs_test.cpp
  USES rpcrdma_fabric
  CAN_FAIL accept4 bind connect epoll_ctl listen recv recvmsg send sendmsg setsockopt socket
           ibv_alloc_pd ibv_create_comp_channel ibv_create_cq ibv_get_cq_event ibv_query_device
           rdma_accept rdma_bind_addr rdma_connect rdma_create_event_channel rdma_create_id
           rdma_listen rdma_resolve_addr rdma_resolve_route rdma_set_option)

# UBSan's check of dynamic types needs a descriptor, and one test takes them all away.
if(RPCRDMA_SANITIZE MATCHES undefined)
  foreach(target fabric_test rpcrdma_testing rpcrdma_fabric rpcrdma_base)
    target_compile_options(${target} PRIVATE -fno-sanitize=vptr)
  endforeach()
endif()

include(../../standin/add_test.cmake)
foreach(profile fast mlx5 mlx4 irdma bnxt_re cxgb4 hfi1 hns)
  set(left_out */soft0:Fabric/SoftAndSiw.*)
  if(NOT profile MATCHES "fast|mlx")
    string(APPEND left_out :Fabric/Window*)  # These cards have none.
  endif()
  rpcrdma_add_standin_test(fabric ${profile} fabric_test --gtest_filter=Fabric/*-${left_out})
endforeach()
set_tests_properties(standin.fabric.fast PROPERTIES
                     ENVIRONMENT "RPCRDMA_TEST_RDMA_ADDRESS=192.0.2.1 2001:db8::1")
