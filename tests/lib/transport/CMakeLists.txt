rpcrdma_add_test(transport
  SOURCES ../fabric/rig.cpp bad_peers_test.cpp
          cards_test.cpp codec_test.cpp fairness_test.cpp raw_peer.cpp
          lying_responder_test.cpp
          requester_test.cpp responder_test.cpp self_test_test.cpp send_queue_test.cpp
  USES rpcrdma_world)
