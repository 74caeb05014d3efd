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

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>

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

  void on_call(DecodedMessage decoded, Buffer body);
  void reply(RequestId request_id, Message reply);
  void stop();

  /// The credit grant that the next reply will carry (RFC 8166 §3.3.1).
  std::uint32_t credit_grant() const;
  std::size_t in_flight() const { return calls_.size(); }
  bool replying() const { return replying_ > 0; }

 private:
  struct Incoming {
    TransportHeader header;
    Buffer body;
    CallLayout layout;
    BufferPool::Allocation allocation;
    BufferPool::Allocation in_place;  ///< The user MR of a bulk result, if it has one.
    std::optional<ReplyLayout> reply;
    bool answered = false;  ///< Its answer is in the send queue, so it no longer holds a credit.
  };

  std::optional<QuotaTable::Progress> progress() const;
  /// Returns why the call must get ERR_CHUNK, if it must.
  std::optional<std::string> admit(Incoming& call) const;
  std::size_t allocation_size(const Incoming& call) const;
  void serve_queues();
  bool serve_first(std::deque<RequestId>& queue);
  bool is_within_quota(const Incoming& call, std::size_t size);
  void read_chunks(RequestId request_id, Incoming& call);
  void dispatch(RequestId request_id);
  bool can_reply_in_place(Incoming& call);
  void stage_reply(Incoming& call);
  void send_reply(RequestId request_id, Incoming& call);
  void refuse(RequestId request_id, RdmaErrorCode error, std::string problem);
  void submit_answer(Incoming& call, WrChain chain);
  void set_allocation(Incoming& call, BufferPool::Allocation allocation);
  void finish(RequestId request_id);

  ChannelContext& context_;
  CreditPool& credit_pool_;
  Role role_;
  std::unordered_map<RequestId, Incoming> calls_;
  RequestId next_request_id_ = 0;
  std::uint32_t holding_credit_ = 0;
  std::uint32_t last_available_ = 0;  ///< The credits that were available at the last reply.
  std::size_t replying_ = 0;

  std::deque<RequestId> queued_calls_;
  std::deque<RequestId> queued_replies_;
  std::size_t allocated_ = 0;
  std::size_t promised_ = 0;  ///< What the quota has admitted, and the pool has yet to allocate.
  QuotaTable::Quota quota_;
  BufferPool::MemoryWaiter waiter_;
  Waits::Queue account_;
  Timer next_turn_;
  bool stopped_ = false;
};

}  // namespace rpcrdma::transport
