#pragma once

// The calling half of an RDMA connection. A call passes through these stages:
//
//   queued     for registered memory and a window; one that needs no chunk skips this
//   sent       its memory is open to the peer
//   revoking   the reply is here, and the window is being closed
//
// Only then is the reply handed up (RFC 8166 §4.4.1). A call that is resent on a new connection
// starts afresh, with other memory and other keys.

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "lib/transport/rdma/protocol/chunk_plan.hpp"
#include "lib/transport/rdma/registration/registration_mode.hpp"
#include "lib/transport/rdma/channel_context.hpp"

namespace rpcrdma::transport {

class Requester {
 public:
  /// With no exposure, as in the reverse direction, every call must fit inline.
  Requester(Scheduler& scheduler, Link& link, Slots& slots, std::optional<Exposure> exposure);

  bool can_call() const { return holding_credit_ < credits(); }
  void send(OutgoingCall call);
  void on_reply(const Header& header, Buffer body, const fabric::Arrival& arrival);
  void stop();

  std::uint32_t credits() const { return std::min(granted_, slots_.available()); }
  std::size_t in_flight() const { return calls_.size(); }

 private:
  enum class Stage : std::uint8_t { queued, sent, revoking };

  /// Memory that is open to the peer under one key.
  struct Opening {
    bool is_used() const { return !loan.buffer().empty(); }

    BufferPool::Loan loan;
    std::optional<fabric::Window> window;
  };

  /// Most calls have only the first. The others are the caller's own registered() buffers.
  enum Part : std::uint8_t { kPooled, kArgument, kResult, kParts };

  struct Pending {
    OutgoingCall call;
    ChunkPlan plan;
    Stage stage = Stage::queued;
    bool was_tried = false;
    std::array<Opening, kParts> openings;
  };

  void grow_if_full();
  void send_queued();
  std::optional<Shortage> try_to_send(Pending& pending);
  Result<bool, Fault> have_windows(std::size_t count);
  bool try_in_place(Pending& pending);
  fabric::RemoteSegment open(Opening& opening, fabric::Access access, Job& job);
  void transmit(Pending& pending);
  void on_refused(Xid xid, const RefusedPost& refusal);
  void give_up(Xid xid, const Fault& fault);
  void fail_soon(Xid xid, Error error);
  void conclude(Xid xid, Result<Message> outcome, std::optional<std::uint32_t> closed_key);
  void finish(Xid xid, Result<Message> outcome);

  Link& link_;
  Slots& slots_;
  std::optional<Exposure> exposure_;

  /// A new connection has one credit until the first reply says more (RFC 8166 §3.3.3).
  std::uint32_t granted_ = 1;
  std::uint32_t holding_credit_ = 0;

  std::unordered_map<Xid, Pending> calls_;
  std::deque<Xid> queued_;
  BufferPool::Borrower borrower_;
  Waits::Queue account_;

  std::deque<fabric::Window> free_windows_;
  std::size_t windows_in_use_ = 0;

  std::deque<std::pair<Xid, Error>> failed_;  ///< Reported from the loop, never inside send().
  Timer report_failed_;
  bool stopped_ = false;
};

}  // namespace rpcrdma::transport
