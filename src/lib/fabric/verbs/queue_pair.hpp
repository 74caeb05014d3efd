#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lib/fabric/completion_sequencer.hpp"
#include "lib/fabric/verbs/completions.hpp"
#include "lib/fabric/verbs/receive_batch.hpp"

namespace rpcrdma::fabric::verbs {

/// A queue pair (QP), with its memory windows. Commands create, modify and destroy it; in between,
/// the loop posts to it. It is not attached to its CM id, because librdmacm would then change its
/// state inside rdma_get_cm_event, on the loop.
class QueuePair {
 public:
  struct Config {
    std::shared_ptr<VerbsDomain> domain;
    std::shared_ptr<CompletionQueues> completions;
    std::shared_ptr<VerbsSharedQueue> shared;  ///< May be null.
    QueueDepths depths;
    std::uint32_t max_sges = 1;
    HandlerId handler_id = 0;
  };

  /// What a post found out, beside its result.
  struct Trouble {
    int doorbell_error = 0;     ///< WRs were queued, and the doorbell could not be rung.
    int unsignalled_error = 0;  ///< The WR that was to complete those before it was refused.
    int invalidate_error = 0;   ///< A Send With Invalidate was refused, and a plain one taken.
    int inline_error = 0;       ///< A Send was refused inline, and taken when it was not.
  };

  static Result<std::unique_ptr<QueuePair>, Fault> create(Config config);
  ~QueuePair();

  ibv_qp* handle() const { return pair_.get(); }
  std::uint32_t owner() const { return owner_; }
  CompletionQueues::Queue& completion_queue() const { return *completion_queue_; }

  /// Allocates the windows that Config::depths asks for, as far as the device has them.
  void stock_windows();
  Result<MemoryWindow, Fault> create_window();

  /// The Receive reaches the device at the next flush_receives(). Both return 0 or an errno value.
  int add_receive(Sge sge);
  int flush_receives();
  void retire_receive() { --receives_; }

  PostResult post(std::span<const WorkRequest> chain, Trouble& trouble);

  /// Posts a zero-length RDMA Write, unless the last one is still outstanding. retire() does not
  /// count it.
  void post_nudge();

  /// Records a successful completion, and returns how many of the oldest WRs are now complete.
  std::size_t retire(WrId id);

  /// Returns 0 or an errno value.
  int move_to(ibv_qp_state state);

 private:
  class Batch;

  explicit QueuePair(Config config) : config_(std::move(config)) {}

  std::size_t completion_entries() const;
  Result<void, Fault> create_pair(ibv_pd* domain, ibv_srq* shared);
  int allocate_window();
  int post_error_for(const WorkRequest& wr) const;

  Config config_;
  std::uint32_t owner_ = WrId::next_owner();
  CompletionQueues::Queue* completion_queue_ = nullptr;
  OwnedQueuePair pair_;
  std::vector<OwnedMw> windows_;
  std::uint32_t windows_in_use_ = 0;

  std::uint32_t inline_size_ = 0;  ///< A Send this short is posted with IBV_SEND_INLINE.
  std::uint32_t receives_ = 0;
  ReceiveBatch receive_batch_;
  CompletionSequencer sequencer_;
  bool nudge_outstanding_ = false;
};

}  // namespace rpcrdma::fabric::verbs
