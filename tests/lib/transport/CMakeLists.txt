rpcrdma_add_test(transport
  SOURCES ../fabric/rig.cpp bad_peers_test.cpp
          cards_test.cpp codec_test.cpp fairness_test.cpp raw_peer.cpp
          lying_responder_test.cpp
          requester_test.cpp responder_test.cpp self_test_test.cpp send_queue_test.cpp
  USES rpcrdma_world)

include(../../standin/add_test.cmake)
rpcrdma_add_standin_test(transport fast transport_test --gtest_filter=*/real_rdma)
# The other cases need windows, or take long. These cover every form of chunk.
foreach(profile mlx5 mlx4 irdma bnxt_re cxgb4 hfi1 hns)
  rpcrdma_add_standin_test(transport ${profile} transport_test
                           --gtest_filter=Responding.*/real_rdma:Fragments.*/real_rdma)
endforeach()
