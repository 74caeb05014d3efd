#pragma once

#include "standin/device/containers.hpp"
#include "standin/device/context.hpp"

namespace rpcrdma::standin {

/// Completions come from two places. Those of send queues, and flushes, are made in this process.
/// Those of receives are made by the poll, from the inboxes that senders have marked.
class CompletionQueue : public ibv_cq {
 public:
  struct Entry {
    QueuePair* qp;
    std::uint64_t wr_id;
    ibv_wc_status status;
    ibv_wc_opcode opcode;
    std::uint32_t byte_len;
    std::uint32_t invalidated_rkey;
    std::uint32_t sequence;  ///< Polling it frees the send queue's slots up to this one.
  };

  static CompletionQueue& of(ibv_cq* cq) { return *static_cast<CompletionQueue*>(cq); }
  /// The queue with that token, counted as having an event; or null if it is gone.
  static CompletionQueue* for_event(Context& context, std::uint32_t token);
  /// For a sender, once it has put messages in that queue pair's inbox.
  static void announce(Fabric& fabric, const QpRecord& qp);

  CompletionQueue(const ibv_cq& fields, CqRecord& its_record);

  int poll(std::span<ibv_wc> room);
  void push(const Entry& entry);

  /// Returns the queue pair's slot among those whose receives complete here, if one is left.
  std::optional<Index> attach(QueuePair& qp);
  /// Completes what a failed queue pair has received, and flushes its own receive queue.
  void flush_receives(QueuePair& qp);
  /// Drops a queue pair's completions, as providers do when it is destroyed.
  void forget(QueuePair& qp);

  CqRecord& record;
  Unacknowledged unacknowledged;
  std::atomic<int> users = 0;

 private:
  void harvest();
  Entry receive(QueuePair& qp);
  std::size_t take_entries(std::span<ibv_wc> room);
  std::size_t take_messages(std::span<ibv_wc> room);
  void check_room();

  Fabric& fabric_;
  SpinLock lock_;
  Fifo<Entry> entries_;
  Fifo<QueuePair*> ready_;   ///< Those with a backlog, which take turns.
  std::size_t backlog_ = 0;  ///< Of all of them.
  std::vector<QueuePair*> slots_;
  std::vector<Index> free_slots_;
  bool receives_first_ = false;
  bool overrun_ = false;
};

}  // namespace rpcrdma::standin
