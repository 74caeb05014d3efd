#pragma once

// Feeds a queue pair's send queue with jobs of any size, never posting more than it can take.
//
// A device may still refuse a post. While other work is outstanding, that is a passing shortage,
// and each completion is a new chance. On an idle queue nothing will cure it, so the job is tried a
// few times in ever simpler shapes, and then fails alone.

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

/// A post that the device went on refusing. Everything before it in its job has completed.
struct RefusedPost {
  fabric::Opcode opcode = fabric::Opcode::send;
  int error = 0;
  std::string detail;  ///< Names the device and the verb.
};

/// Work requests that are posted in order. Either all are Reads, or none is. Binds and
/// invalidations come first.
struct Job {
  std::vector<fabric::Work> works;

  /// If not empty, it is sent after the works.
  Buffer message;
  std::optional<std::uint32_t> key_to_invalidate;

  /// Runs when the device is done with the job's memory, and never inside submit().
  Function<void(Result<void, RefusedPost>)> on_done;
};

class SendQueue {
 public:
  struct Limits {
    std::uint32_t depth = 0;
    std::uint32_t read_depth = 0;
  };

  SendQueue(Scheduler& scheduler, fabric::Endpoint& endpoint, MessageBuffers& buffers, Waits& waits,
            Limits limits);

  /// Adds to `job` the Reads or Writes that move these bytes, shaped for this device.
  void plan(Job& job, fabric::Opcode opcode, std::span<const fabric::LocalSegment> local,
            std::span<const fabric::RemoteSegment> remote) const;

  /// The job must have something to post.
  void submit(Job job);
  void on_completed(std::size_t count);

  /// Nothing more is posted, and no job is told anything.
  void stop();

  bool idle() const;

  /// How many Sends, Reads and Writes have completed.
  std::uint64_t transfers_completed() const { return transfers_completed_; }

  /// As finely as the endpoint can tell.
  Shares::Progress progress() const;

 private:
  struct Active {
    Job job;
    std::size_t posted = 0;
    std::size_t completed = 0;
    std::size_t refusals_when_idle = 0;
  };

  /// Reads have a lane of their own, so that replies never wait for Read depth.
  struct Lane {
    explicit Lane(Waits& waits) : account(waits) {}

    std::deque<std::shared_ptr<Active>> jobs;
    Waits::Queue account;
  };

  void pump();
  void drain(Lane& lane);
  std::optional<Shortage> post_more(Lane& lane);
  bool could_run_twice(const fabric::Work& work) const;
  bool load_message(Active& active);
  void retry_refused();

  fabric::Endpoint& endpoint_;
  MessageBuffers& buffers_;
  Limits limits_;
  Lane reads_;
  Lane others_;
  bool reads_first_ = false;
  std::deque<std::shared_ptr<Active>> outstanding_;  ///< One for each posted work request.
  std::size_t reads_outstanding_ = 0;
  std::uint64_t transfers_completed_ = 0;
  std::uint64_t bytes_completed_ = 0;

  /// The lane whose first job was refused. Nothing overtakes it, so that the queue can run dry.
  Lane* refused_ = nullptr;
  int refusal_error_ = 0;
  Timer retry_;
  bool stopped_ = false;

  /// Some providers claim Send With Invalidate and refuse it. The peer then invalidates for itself.
  bool plain_sends_only_ = false;
};

}  // namespace rpcrdma::transport
