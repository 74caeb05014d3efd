#pragma once

// The answering half of an RDMA connection. A call passes through these stages:
//
//   queued     for one loan that holds its Read chunks and has room for its bulk result
//   reading    its Read chunks
//   running    in the layer above, which may take any time
//   staging    only if the reply has data that is neither in the loan nor registered(): the old
//              loan ends, and a new one is awaited
//   replying   its Writes, and then its Send
//
// A call that cannot be moved gets ERR_CHUNK, so that each gets exactly one answer and the
// connection lives on.

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>

#include "lib/transport/memory/quotas.hpp"
#include "lib/transport/rdma/protocol/call_layout.hpp"
#include "lib/transport/rdma/channel_context.hpp"

namespace rpcrdma::transport {

class Responder {
 public:
  /// A client's responder serves the reverse direction, where chunks are refused (RFC 8167 §5.3).
  Responder(Scheduler& scheduler, Link& link, Shares& shares, Slots& slots, Role role);

  void on_call(DecodedMessage decoded, Buffer body);
  void reply(Ticket ticket, Message reply);
  void stop();

  std::uint32_t grant() const;
  std::size_t in_flight() const { return calls_.size(); }
  bool replying() const { return replying_ > 0; }

 private:
  struct Incoming {
    Header header;
    Buffer body;
    CallLayout layout;
    BufferPool::Loan loan;
    BufferPool::Loan in_place;  ///< Of a bulk result in the application's own memory.
    std::optional<ReplyLayout> reply;
    bool answered = false;  ///< Its answer is with the send queue, so its credit is the peer's.
  };

  std::optional<Shares::Progress> progress() const;
  std::optional<ChunkProblem> admit(Incoming& call) const;
  std::size_t loan_size(const Incoming& call) const;
  void serve_queues();
  bool serve_first(std::deque<Ticket>& queue);
  bool is_within_share(const Incoming& call, std::size_t size);
  void read_chunks(Ticket ticket, Incoming& call);
  void dispatch(Ticket ticket);
  bool can_reply_in_place(Incoming& call);
  void stage_reply(Incoming& call);
  void send_reply(Ticket ticket, Incoming& call);
  void refuse(Ticket ticket, HeaderError error, ChunkProblem problem);
  void submit_answer(Incoming& call, Job job);
  void set_loan(Incoming& call, BufferPool::Loan loan);
  void finish(Ticket ticket);

  Link& link_;
  Slots& slots_;
  Role role_;
  std::unordered_map<Ticket, Incoming> calls_;
  Ticket next_ticket_ = 0;
  std::uint32_t holding_credit_ = 0;
  std::uint32_t granted_ = 0;  ///< What was available at the last reply.
  std::size_t replying_ = 0;

  std::deque<Ticket> queued_calls_;
  std::deque<Ticket> queued_replies_;
  std::size_t borrowed_ = 0;
  std::size_t promised_ = 0;  ///< What the share has admitted, and the pool has yet to lend.
  Shares::Share share_;
  BufferPool::Borrower borrower_;
  Waits::Queue account_;
  Timer next_turn_;
  bool stopped_ = false;
};

}  // namespace rpcrdma::transport
