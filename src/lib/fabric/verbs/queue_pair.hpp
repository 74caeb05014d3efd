#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lib/fabric/completion_sequencer.hpp"
#include "lib/fabric/fabric.hpp"
#include "lib/fabric/verbs/device.hpp"
#include "lib/fabric/verbs/handles.hpp"

namespace rpcrdma::fabric::verbs {

/// A queue pair, with its completion queue (CQ) and its memory windows. Every WR is signalled.
class QueuePair {
 public:
  /// The id must outlive the result. Its context becomes that of the queues.
  static Result<std::unique_ptr<QueuePair>, Fault> create(rdma_cm_id& id,
                                                          std::shared_ptr<Device> device,
                                                          std::shared_ptr<VerbsDomain> domain,
                                                          QueueDepths depths,
                                                          std::uint32_t max_sges);

  Result<MemoryWindow, Fault> create_window();
  int post_receive(Sge sge);
  PostResult post(std::span<const WorkRequest> chain);

  /// Posts a zero-length RDMA Write, unless the last one is still outstanding. retire() does not
  /// count it.
  void post_zero_write();

  /// Readable when there may be completions.
  int descriptor() const { return channel_->fd; }

  /// Takes the CQ event that made the descriptor readable. No other comes until rearm().
  [[nodiscard]] bool take_cq_event();

  /// Requests a CQ event for the next completion. Poll afterwards, for completions that came
  /// before.
  [[nodiscard]] bool rearm();

  /// The part of `room` that was filled, or nothing if the queue is broken.
  std::optional<std::span<const ibv_wc>> poll(std::span<ibv_wc> room);

  /// Records successful work completions, and returns how many of the oldest WRs are now complete.
  std::size_t retire(std::span<const ibv_wc> completions);

  /// An errno value once WRs were queued and the doorbell could not be rung, and otherwise 0.
  int doorbell_error() const { return doorbell_error_; }

  /// Moves the queue pair to the error state, which stops inbound operations too.
  void halt();

  /// The opcode of a completion's WR, even if it failed. A Receive has none.
  static std::optional<Opcode> opcode_of(const ibv_wc& completion);
  static ReceiveCompletion receive_completion_of(const ibv_wc& completion);

 private:
  class Batch;

  QueuePair(std::shared_ptr<Device> device, std::shared_ptr<VerbsDomain> domain, QueueDepths depths)
      : device_reference_(std::move(device)), domain_(std::move(domain)), depths_(depths) {}

  Result<void, Fault> create_pair(rdma_cm_id& id, std::uint32_t max_sges);
  int post_error_for(const WorkRequest& wr) const;

  // These are destroyed last to first. On rxe a bound window keeps its queue pair from being
  // destroyed.
  Device::Reference device_reference_;
  std::shared_ptr<VerbsDomain> domain_;
  OwnedCompletionChannel channel_;
  OwnedCompletionQueue completions_;
  OwnedQueuePair pair_;
  std::vector<OwnedMw> windows_;

  /// Providers round depths up, and the surplus could overrun the completion queue.
  QueueDepths depths_;
  std::uint32_t inline_size_ = 0;  ///< A Send this short is posted with IBV_SEND_INLINE.
  std::uint32_t receives_ = 0;
  CompletionSequencer sequencer_;
  int doorbell_error_ = 0;
  bool zero_write_outstanding_ = false;
};

}  // namespace rpcrdma::fabric::verbs
