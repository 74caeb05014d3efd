#pragma once

// The responder of RFC 8166: the half of an RDMA connection that answers calls. A call passes
// through these stages:
//
//   queued     for one allocation that holds its Read chunks and has room for its bulk result
//   reading    its Read chunks
//   running    in the layer above, which may take any time
//   staging    only if the reply has data that is neither in that allocation nor registered():
//              the allocation is freed, and a new one is awaited to copy the data into
//   replying   its Writes, and then its Send
//
// A call that cannot be moved gets ERR_CHUNK, so that each gets exactly one answer and the
// connection lives on.

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "lib/transport/memory/quotas.hpp"
#include "lib/transport/rdma/channel_context.hpp"
#include "lib/transport/rdma/credit_pool.hpp"
#include "lib/transport/rdma/protocol/call_layout.hpp"

namespace rpcrdma::transport {

class Responder {
 public:
  /// A client's responder serves the reverse direction, where chunks are refused (RFC 8167 §5.3).
  Responder(Scheduler& scheduler, ChannelContext& context, QuotaTable& quotas,
            CreditPool& credit_pool, Role role);

  void on_call(const DecodedMessage& decoded, Buffer&& body);
  void reply(RequestId request_id, RpcMessage&& reply);
  void stop();

  /// The credit grant that the next reply will carry (RFC 8166 §3.3.1).
  std::uint32_t credit_grant() const;
  std::size_t in_flight() const { return calls_.size(); }
  bool replying() const { return replying_ > 0; }

 private:
  enum class Stage : std::uint8_t { arriving, staging, replying, refusing };

  /// A call's slot, whose address is its RequestId. The chain's header is the call's and then the
  /// reply's. While the call waits for memory, the chain's hook is ours.
  struct Incoming final : WrChain, ListHook<Incoming>, detail::Recycled {
    Incoming(Responder& receiver, Buffer&& inline_part)
        : responder(receiver), body(std::move(inline_part)) {}

    void on_completed() override { responder.on_completed(*this); }
    void on_refused(const PostFailure& failure) override { responder.on_refused(*this, failure); }

    Responder& responder;
    Buffer body;
    Stage stage = Stage::arriving;  ///< From `replying` on, it no longer holds a credit.
    bool awaits_mr = false;         ///< It tries once more in place when a user MR has been made.
    CallLayout layout;
    std::size_t wanted_size = 0;  ///< Of the allocation that it is queued for.
    std::size_t footprint = 0;    ///< Of the allocation that it has.
    BufferPool::Allocation allocation;
    BufferPool::Allocation in_place;  ///< The user MR of a bulk result, if it has one.
    std::array<std::byte, kReplyHeaderRoom> reply_header;
    ShortList<ChunkTransfer> transfers;
    std::string problem;  ///< Why it is refused.
  };
  using Queue = IntrusiveList<Incoming, WrChain>;

  std::optional<QuotaTable::Progress> progress() const;
  /// Returns why the call must get ERR_CHUNK, if it must.
  std::optional<std::string> admit(Incoming& call) const;
  std::size_t room_for(const Incoming& call) const;
  void serve_queues();
  bool serve_first(Queue& queue);
  bool is_within_quota(const Incoming& call, std::size_t size);
  void read_chunks(Incoming& call);
  void dispatch(Incoming& call);
  bool can_reply_in_place(Incoming& call);
  void stage_reply(Incoming& call);
  void send_reply(Incoming& call);
  void refuse(Incoming& call, RdmaErrorCode error, std::string problem);
  void submit_answer(Incoming& call, Stage stage);
  void on_completed(Incoming& call);
  void on_refused(Incoming& call, const PostFailure& failure);
  void free_allocation(Incoming& call);

  ChannelContext& context_;
  CreditPool& credit_pool_;
  Role role_;
  OwningList<Incoming, Incoming> calls_;
  std::uint64_t calls_received_ = 0;
  std::uint32_t holding_credit_ = 0;
  std::uint32_t last_grant_ = 0;  ///< 0 before the first answer.
  std::size_t replying_ = 0;

  Queue queued_calls_;
  Queue queued_replies_;
  std::size_t allocated_ = 0;
  std::size_t promised_ = 0;  ///< What the quota has admitted, and the pool has yet to allocate.
  QuotaTable::Quota quota_;
  BufferPool::MemoryWaiter waiter_;
  Waits::Queue account_;
  detail::EndOfTurn next_turn_;
  bool stopped_ = false;
};

}  // namespace rpcrdma::transport
