#pragma once

// The requester of RFC 8166: the half of an RDMA connection that sends calls. A call passes through
// these stages:
//
//   queued        for registered memory and a memory window; a call with no chunk skips this
//   sent          the peer can reach its memory
//   invalidating  the reply is here, and the window's local invalidate is outstanding
//
// Only then is the reply handed up (RFC 8166 §4.4.1). A call that is retransmitted on a new
// connection starts afresh, with other memory and other rkeys.

#include <array>
#include <cstdint>
#include <optional>

#include "lib/transport/rdma/channel_context.hpp"
#include "lib/transport/rdma/credit_pool.hpp"
#include "lib/transport/rdma/protocol/chunk_plan.hpp"
#include "lib/transport/rdma/registration/registration_mode.hpp"

namespace rpcrdma::transport {

class Requester {
 public:
  /// With no registration mode, as in the reverse direction, every call must fit inline.
  Requester(Scheduler& scheduler, ChannelContext& context, CreditPool& credit_pool,
            std::optional<RegistrationMode> registration);

  bool can_call() const { return holding_credit_ < credits(); }
  void send(OutgoingCall& call);
  void on_reply(const TransportHeader& header, Buffer&& body, const fabric::ReceiveCompletion& wc);

  /// No OutgoingCall is touched again. The memory of the calls is kept.
  void stop();

  std::uint32_t credits() const { return std::min(credit_grant_, credit_pool_.available()); }
  std::size_t in_flight() const { return calls_.size(); }

 private:
  enum class Stage : std::uint8_t { queued, sent, invalidating };

  /// Memory that the peer can reach under one rkey, with its memory window if one is bound.
  struct ChunkMemory {
    bool is_used() const { return !allocation.buffer().empty(); }

    BufferPool::Allocation allocation;
    std::optional<fabric::MemoryWindow> window;
  };

  /// Most calls have only pooled memory. The other parts are the caller's own registered() buffers.
  enum Part : std::uint8_t { kPooled, kArgument, kResult, kParts };

  struct Parts : std::array<ChunkMemory, kParts> {
    Parts() {}  // NOLINT(modernize-use-equals-default): or emplace() would clear every byte first.
  };

  /// A call's slot. While the call waits here or is about to fail, the chain's hook is ours.
  struct Pending final : WrChain, ListHook<Pending>, detail::Recycled {
    Pending(Requester& sender, OutgoingCall& sent);

    void on_completed() override { requester.finish(*this); }
    void on_refused(const PostFailure& failure) override { requester.on_refused(*this, failure); }

    Requester& requester;
    OutgoingCall& call;
    ChunkPlan plan;
    Stage stage = Stage::queued;
    bool was_tried = false;
    bool awaits_mr = false;
    std::optional<Parts> parts;  ///< None if the call has no chunk.
    std::optional<Error> error;
  };

  void grow_if_full();
  void send_queued();
  std::optional<Shortage> find_memory(Pending& pending);
  Result<bool, Fault> have_windows(std::size_t count);
  bool try_in_place(Pending& pending);
  fabric::RdmaSegment advertise(ChunkMemory& part, fabric::AccessFlags access, WrChain& chain);
  void offer_chunks(Pending& pending);
  void transmit(Pending& pending);
  void take_chunks(Pending& pending, const TransportHeader& header);
  void on_refused(Pending& pending, const PostFailure& failure);
  void give_up(Pending& pending, const Fault& fault);
  void fail_soon(Pending& pending);
  void invalidate_and_finish(Pending& pending, std::optional<std::uint32_t> invalidated_rkey);
  void finish(Pending& pending);

  ChannelContext& context_;
  CreditPool& credit_pool_;
  std::optional<RegistrationMode> registration_;

  /// The responder's latest credit grant. A new connection has one credit until the first reply
  /// grants more (RFC 8166 §3.3.3).
  std::uint32_t credit_grant_ = 1;
  std::uint32_t holding_credit_ = 0;

  /// Oldest first. The credits bound it, and a reply is mostly for one of the first few.
  OwningList<Pending, Pending> calls_;
  IntrusiveList<Pending, WrChain> queued_;
  BufferPool::MemoryWaiter waiter_;
  Waits::Queue account_;

  RecycledDeque<fabric::MemoryWindow> free_windows_;
  std::size_t windows_in_use_ = 0;

  IntrusiveList<Pending, WrChain> failed_;  ///< Reported from the loop, never inside send().
  Timer report_failed_;
  bool stopped_ = false;
};

}  // namespace rpcrdma::transport
