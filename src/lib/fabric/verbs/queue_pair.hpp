#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lib/fabric/fabric.hpp"
#include "lib/fabric/verbs/device.hpp"
#include "lib/fabric/verbs/handles.hpp"
#include "lib/fabric/completion_sequencer.hpp"

namespace rpcrdma::fabric::verbs {

/// A queue pair, with its completion queue and its windows. Every request is signalled.
class QueuePair {
 public:
  /// The id must outlive the result. Its context becomes that of the queues.
  static Result<std::unique_ptr<QueuePair>, Fault> create(rdma_cm_id& id,
                                                          std::shared_ptr<Device> device,
                                                          std::shared_ptr<VerbsDomain> domain,
                                                          QueueDepths depths,
                                                          std::uint32_t max_segments);

  Result<Window, Fault> create_window();
  int post_receive(LocalSegment segment);
  PostOutcome post(std::span<const Work> chain);

  /// Sends an empty RDMA Write, unless the last is still on its way. retire() does not count it.
  void nudge();

  /// Readable when there may be completions.
  int descriptor() const { return channel_->fd; }

  /// Takes the notice that made the descriptor readable. No other comes until rearm().
  [[nodiscard]] bool take_notice();

  /// Asks to be told of the next completion. Poll afterwards, for those that came before.
  [[nodiscard]] bool rearm();

  /// The part of `room` that was filled, or nothing if the queue is broken.
  std::optional<std::span<const ibv_wc>> poll(std::span<ibv_wc> room);

  /// Takes note of work that succeeded, and returns how many of the oldest that completes.
  std::size_t retire(std::span<const ibv_wc> completions);

  /// Not 0 once work was queued that the device could not be told about.
  int doorbell_error() const { return doorbell_error_; }

  /// Stops all work, inbound too.
  void halt();

  /// The work that a completion belongs to, even a failed one. A receive has no opcode.
  static std::optional<Opcode> opcode_of(const ibv_wc& completion);
  static Arrival arrival_of(const ibv_wc& completion);

 private:
  class Batch;

  QueuePair(std::shared_ptr<Device> device, std::shared_ptr<VerbsDomain> domain, QueueDepths depths)
      : lease_(std::move(device)), domain_(std::move(domain)), depths_(depths) {}

  Result<void, Fault> create_pair(rdma_cm_id& id, std::uint32_t max_segments);
  int refusal_of(const Work& work) const;

  // They die from the bottom up. On rxe a bound window keeps its queue pair from being destroyed.
  Device::Lease lease_;
  std::shared_ptr<VerbsDomain> domain_;
  OwnedCompletionChannel channel_;
  OwnedCompletionQueue completions_;
  OwnedQueuePair pair_;
  std::vector<OwnedWindow> windows_;

  /// Providers round depths up, and the surplus could overrun the completion queue.
  QueueDepths depths_;
  std::uint32_t inline_size_ = 0;  ///< A Send this short travels in its request.
  std::uint32_t receives_ = 0;
  WorkLedger ledger_;
  int doorbell_error_ = 0;
  bool nudging_ = false;
};

}  // namespace rpcrdma::fabric::verbs
