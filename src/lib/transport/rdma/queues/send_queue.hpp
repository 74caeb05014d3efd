#pragma once

// src/lib/transport/rdma/queues feeds a queue pair, on the loop's thread, through the fabric's
// Endpoint. SendQueue takes WR chains of any length, and never posts more than the device's send
// queue can hold. What is submitted during one turn of the loop is posted together at its end.
//
// A device may still refuse a post. While other WRs are outstanding, that is a passing shortage,
// and the post is tried again after each completion. On an idle queue no completion is coming, so
// the chain is tried a few times with ever smaller WRs, and then fails alone.

#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "lib/base/intrusive.hpp"
#include "lib/base/recycling.hpp"
#include "lib/base/turn.hpp"
#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/quotas.hpp"
#include "lib/transport/rdma/protocol/header.hpp"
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
///
/// A call's slot derives from it, and submits it again for each step of the call. It must not move,
/// change or end while it is_queued(), nor before on_completed() if it asked for that.
class WrChain : public ListHook<WrChain> {
 public:
  enum class Ending : std::uint8_t {
    none,             ///< There are only the `wrs`.
    send,             ///< A Send of `header` and `message` follows them.
    unreported_send,  ///< The same, and on_completed() is not called.
  };

  WrChain() {}  // NOLINT(modernize-use-equals-default): or `new Slot()` would clear every byte.
  WrChain(const WrChain&) = delete;
  WrChain& operator=(const WrChain&) = delete;
  virtual ~WrChain() = default;

  /// Whether some of it has yet to be posted.
  bool is_queued() const { return posted_ < steps_; }

  WrList wrs;  ///< Emptied once they are posted.
  TransportHeader header;
  RpcMessage message;  ///< Its body is emptied once it is in a send buffer.
  std::optional<std::uint32_t> rkey_to_invalidate;

 private:
  friend class SendQueue;

  // Neither is called inside submit(). After either, the device is done with the chain's memory.
  virtual void on_completed() = 0;
  virtual void on_refused(const PostFailure& failure) = 0;

  Ending ending_ = Ending::none;
  std::uint8_t refusals_when_idle_ = 0;
  std::size_t steps_ = 0;  ///< The WRs, and the Send.
  std::size_t posted_ = 0;
  fabric::Sge send_buffer_;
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
  void submit(WrChain& chain, WrChain::Ending ending);

  /// Posts what it can now, and not at the end of the turn.
  void flush();
  void on_completed(std::size_t count);

  /// Nothing more is posted, and no chain is touched again.
  void stop();

  bool idle() const;
  bool is_reading() const { return reads_outstanding_ > 0 || !reads_.chains.empty(); }

  /// How many Sends, Reads and Writes have completed.
  std::uint64_t transfers_completed() const { return transfers_completed_; }

  /// The bytes moved, as finely as the endpoint can tell.
  QuotaTable::Progress progress() const;

 private:
  static constexpr std::size_t kMaxBatch = 64;
  using Batch = boost::container::static_vector<fabric::WorkRequest, kMaxBatch>;

  /// A posted WR. A reply may come, and end its call, before the call's Send completes, so this
  /// holds all that a completion needs.
  struct Outstanding {
    WrChain* to_report = nullptr;
    fabric::Sge memory;  ///< A Send's buffer. Of any other WR, only the bytes that it carries.
    fabric::Opcode opcode = fabric::Opcode::send;
  };

  /// Reads have a backlog of their own, so that replies never wait for Read depth.
  struct Backlog {
    explicit Backlog(Waits& waits) : account(waits) {}

    IntrusiveList<WrChain, WrChain> chains;
    Waits::Queue account;
  };

  void drain(Backlog& backlog);
  std::optional<Shortage> gather(Backlog& backlog, Batch& batch);
  bool could_run_twice(const WrChain& chain, const Batch& batch) const;
  bool load_message(WrChain& chain);
  fabric::Opcode send_opcode(const WrChain& chain) const;
  void note_posted(Backlog& backlog, const fabric::WorkRequest& wr);
  void retry_refused();

  fabric::Endpoint& endpoint_;
  MessageBuffers& buffers_;
  Limits limits_;
  Backlog reads_;
  Backlog others_;
  bool reads_first_ = false;
  RecycledDeque<Outstanding> outstanding_;
  std::size_t reads_outstanding_ = 0;
  std::uint64_t transfers_completed_ = 0;
  std::uint64_t bytes_completed_ = 0;

  /// The backlog whose first chain was refused. Nothing overtakes that chain, so that the send
  /// queue can drain.
  Backlog* refused_ = nullptr;
  int refusal_error_ = 0;
  Timer retry_;
  detail::EndOfTurn flush_;
  bool stopped_ = false;

  /// Some providers claim Send With Invalidate and refuse it. The peer then invalidates for itself.
  bool plain_sends_only_ = false;
};

}  // namespace rpcrdma::transport
