#pragma once

#include <list>

#include "standin/device/completion_queue.hpp"
#include "standin/device/receive_queue.hpp"
#include "standin/device/visit.hpp"

namespace rpcrdma::standin {

/// A reliable connection's queue pair. Work is done as it is posted, unless it has to wait.
/// Locks are taken in this order: queue pair, completion queue, receive queue.
class QueuePair : public ibv_qp {
 public:
  static QueuePair& of(ibv_qp* qp) { return *static_cast<QueuePair*>(qp); }

  QueuePair(Domain& domain, const ibv_qp_init_attr& wanted, QpRecord& its_record);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  int modify(const ibv_qp_attr& attr, int mask);
  void query(ibv_qp_attr& attr, ibv_qp_init_attr& init_attr);
  int post_send(ibv_send_wr* wr, ibv_send_wr** bad);
  int post_receive(ibv_recv_wr* wr, ibv_recv_wr** bad);
  void retire(std::uint32_t sequence) { retired_.store(sequence, std::memory_order_relaxed); }
  ReceiveQueue& receives() {
    return srq != nullptr ? static_cast<SharedReceiveQueue*>(srq)->queue : *own_receives_;
  }

  // For the agent.
  void retry();
  void flush_if_failed();

  QpRecord& record;
  Unacknowledged unacknowledged;

  // These belong to the completion queue of its receives.
  InboxReader inbox;
  bool inbox_closed = false;
  bool receive_failed = false;

 private:
  /// Work that waits, with its own copy of what the poster may reuse.
  struct Waiting {
    Work work;
    std::vector<ibv_sge> entries;
    std::vector<std::byte> inline_data;
  };

  int check_transition(const ibv_qp_attr& attr, int mask) const;
  /// Returns 0, or the error with which the provider refuses the request.
  int describe(const ibv_send_wr& wr, Work& work) const;
  void count(const Work& work);
  void keep(const Work& work);
  /// False if the work has to wait.
  bool attempt(Visit& visit, const Work& work);
  /// Arranges a retry, or returns the error if none is left.
  ibv_wc_status postpone(const Outcome& outcome);
  void complete(const Work& work, ibv_wc_status status);
  void flush();

  Process& process_;
  ibv_qp_cap cap_;
  bool signals_all_;
  std::uint32_t inline_limit_;  ///< Which may be less than cap_ says.
  std::optional<ReceiveQueue> own_receives_;
  ibv_ah_attr path_{};

  SpinLock lock_;
  std::uint32_t posted_ = 0;
  std::atomic<std::uint32_t> retired_ = 0;
  std::list<Waiting> waiting_;
  std::uint32_t timeouts_ = 0;  ///< Of the first that waits.
  std::uint32_t rnr_naks_ = 0;
  bool flushed_ = false;
};

}  // namespace rpcrdma::standin
