rpcrdma_add_layer(transport
  SOURCES memory/buffer_pool.cpp memory/pages.cpp memory/shares.cpp memory/slab.cpp
          rdma/call_layout.cpp rdma/chunk_plan.cpp rdma/header.cpp rdma/message_buffers.cpp
          rdma/method_chooser.cpp rdma/path_monitor.cpp rdma/rdma_carrier.cpp rdma/rdma_channel.cpp
          rdma/requester.cpp rdma/resources.cpp rdma/responder.cpp rdma/self_test.cpp
          rdma/send_queue.cpp rdma/transfer_plan.cpp
          tcp/call_account.cpp tcp/record_reader.cpp tcp/record_writer.cpp tcp/tcp_channel.cpp
  USES rpcrdma_fabric)
