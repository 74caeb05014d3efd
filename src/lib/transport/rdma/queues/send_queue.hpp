#pragma once

// src/lib/transport/rdma/queues feeds a queue pair, on the loop's thread, through the fabric's
// Endpoint. SendQueue takes WR chains of any length, and never posts more than the device's send
// queue can hold.
//
// A device may still refuse a post. While other WRs are outstanding, that is a passing shortage,
// and the post is tried again after each completion. On an idle queue no completion is coming, so
// the chain is tried a few times with ever smaller WRs, and then fails alone.

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/quotas.hpp"
#include "lib/transport/rdma/queues/message_buffers.hpp"
#include "lib/transport/rdma/queues/transfer_plan.hpp"
#include "lib/transport/wait.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::transport {

/// A post that the device went on refusing. Every WR before it in its chain has completed.
struct PostFailure {
  fabric::Opcode opcode = fabric::Opcode::send;
  int error = 0;
  std::string detail;  ///< Names the device and the verb.
};

/// Work requests that are posted in order. Either all are Reads, or none is. Binds and
/// invalidations come first.
struct WrChain {
  std::vector<fabric::WorkRequest> wrs;

  /// If not empty, it is sent in a Send after the other WRs.
  Buffer message;
  std::optional<std::uint32_t> rkey_to_invalidate;

  /// Runs when the device is done with the chain's memory, and never inside submit().
  Function<void(Result<void, PostFailure>)> on_done;
};

class SendQueue {
 public:
  struct Limits {
    std::uint32_t depth = 0;
    std::uint32_t read_depth = 0;
  };

  SendQueue(Scheduler& scheduler, fabric::Endpoint& endpoint, MessageBuffers& buffers, Waits& waits,
            Limits limits);

  /// Adds to `chain` the Reads or Writes that move these bytes, shaped for this device.
  void plan(WrChain& chain, fabric::Opcode opcode, std::span<const fabric::Sge> local,
            std::span<const fabric::RdmaSegment> remote) const;

  /// The chain must have something to post.
  void submit(WrChain chain);
  void on_completed(std::size_t count);

  /// Nothing more is posted, and no chain's `on_done` runs.
  void stop();

  bool idle() const;

  /// How many Sends, Reads and Writes have completed.
  std::uint64_t transfers_completed() const { return transfers_completed_; }

  /// The bytes moved, as finely as the endpoint can tell.
  QuotaTable::Progress progress() const;

 private:
  struct QueuedChain {
    WrChain chain;
    std::size_t posted = 0;
    std::size_t completed = 0;
    std::size_t refusals_when_idle = 0;
  };

  /// Reads have a backlog of their own, so that replies never wait for Read depth.
  struct Backlog {
    explicit Backlog(Waits& waits) : account(waits) {}

    std::deque<std::shared_ptr<QueuedChain>> chains;
    Waits::Queue account;
  };

  void pump();
  void drain(Backlog& backlog);
  std::optional<Shortage> post_more(Backlog& backlog);
  bool could_run_twice(const fabric::WorkRequest& wr) const;
  bool load_message(QueuedChain& queued);
  void retry_refused();

  fabric::Endpoint& endpoint_;
  MessageBuffers& buffers_;
  Limits limits_;
  Backlog reads_;
  Backlog others_;
  bool reads_first_ = false;
  std::deque<std::shared_ptr<QueuedChain>> outstanding_;  ///< One for each posted work request.
  std::size_t reads_outstanding_ = 0;
  std::uint64_t transfers_completed_ = 0;
  std::uint64_t bytes_completed_ = 0;

  /// The backlog whose first chain was refused. Nothing overtakes that chain, so that the send
  /// queue can drain.
  Backlog* refused_ = nullptr;
  int refusal_error_ = 0;
  Timer retry_;
  bool stopped_ = false;

  /// Some providers claim Send With Invalidate and refuse it. The peer then invalidates for itself.
  bool plain_sends_only_ = false;
};

}  // namespace rpcrdma::transport
