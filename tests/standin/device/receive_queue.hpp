#pragma once

#include "standin/device/containers.hpp"
#include "standin/device/context.hpp"
#include "standin/device/inbox.hpp"

namespace rpcrdma::standin {

/// The posted receives of one queue pair, or of a shared receive queue.
class ReceiveQueue {
 public:
  struct Filled {
    std::uint64_t wr_id;
    ibv_wc_status status;
  };

  ReceiveQueue(Domain& domain, std::uint32_t depth, std::uint32_t max_sge);
  ReceiveQueue(const ReceiveQueue&) = delete;
  ReceiveQueue& operator=(const ReceiveQueue&) = delete;
  ~ReceiveQueue() { fabric_.release(record_); }

  Index index() const { return fabric_->receive_queues.index_of(record_); }
  int post(ibv_recv_wr* wr, ibv_recv_wr** bad);
  /// Copies a message into the oldest buffer. Its sender has made sure that there is one.
  Filled fill(Message& message);
  /// Takes the oldest buffer untouched, if there is one.
  std::optional<std::uint64_t> flush_one();

 private:
  struct Receive {
    std::uint64_t wr_id;
    int num_sge;
  };

  Fabric& fabric_;
  ReceiveQueueRecord& record_;
  Serial domain_;
  std::uint32_t depth_;
  std::uint32_t max_sge_;
  std::uint64_t longest_ = 0;
  SpinLock lock_;
  Fifo<Receive> receives_;
  Fifo<ibv_sge> entries_;
};

struct SharedReceiveQueue : ibv_srq {
  ReceiveQueue queue;
  std::size_t pinned_bytes;
  std::atomic<int> users;
};

/// Takes one receive for a message that is about to be sent. False if none is posted.
bool claim_receive(ReceiveQueueRecord& queue);

}  // namespace rpcrdma::standin
