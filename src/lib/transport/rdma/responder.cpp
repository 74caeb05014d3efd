#include "lib/transport/rdma/responder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "rpcrdma/call.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {
namespace {

using fabric::Opcode;

/// A client that keeps this busy for each credit gets more, even if we answer too fast to see its
/// calls pile up.
constexpr std::uint64_t kCallsPerCreditToGrow = 64;

/// A client regains a credit before we see our reply complete, so it may have this many calls here
/// for each. Past that it is not reading its replies.
constexpr std::size_t kCallsPerCredit = 4;

bool is_in_place(const ReplyLayout::Transfer& transfer, const BufferPool::Loan& loan) {
  return transfer.source.bulk.empty() && loan.contains(transfer.source.stream.bytes());
}

}  // namespace

Responder::Responder(Scheduler& scheduler, Link& link, Shares& shares, Slots& slots, Role role)
    : link_(link),
      slots_(slots),
      role_(role),
      share_(shares, link.endpoint.peer(),
             {.on_turn = [this] { serve_queues(); },
              .on_review = [this] { return progress(); },
              .on_evicted = [this](Fault fault) { link_.fail(std::move(fault)); }}),
      borrower_(link.pool, [this] { serve_queues(); }),
      account_(link.waits),
      next_turn_(scheduler) {}

void Responder::stop() {
  stopped_ = true;
  share_.stop();
  borrower_.leave_queue();
  next_turn_.cancel();
}

std::optional<Shares::Progress> Responder::progress() const {
  return link_.queue.idle() ? std::nullopt : std::optional(link_.queue.progress());
}

std::uint32_t Responder::grant() const {
  // More calls would only lengthen the queue for memory.
  const bool is_pressed =
      (link_.pool.has_queue() || share_.is_crowded_out()) && !queued_calls_.empty();
  return std::max(is_pressed ? slots_.available() / 4 : slots_.available(), 1U);
}

void Responder::on_call(DecodedMessage decoded, Buffer body) {
  if (holding_credit_ >= slots_.available() || calls_.size() >= kCallsPerCredit * slots_.most()) {
    link_.fail({Reason::protocol_error, EPROTO, "the peer sent more calls than it has credits"});
    return;
  }
  const Ticket ticket = next_ticket_++;
  ++holding_credit_;
  if (2 * calls_.size() >= slots_.available() ||
      next_ticket_ >= kCallsPerCreditToGrow * slots_.available()) {
    slots_.want_more();
  }
  Incoming& call = calls_[ticket];
  call.header = std::move(decoded.header);
  call.body = std::move(body);

  if (decoded.verdict == DecodedMessage::Verdict::wrong_version) {
    refuse(ticket, HeaderError::version,
           fmt::format("it is RPC-over-RDMA version {}, not 1", call.header.version));
  } else if (decoded.verdict == DecodedMessage::Verdict::malformed) {
    refuse(ticket, HeaderError::chunk, "its RPC-over-RDMA header is malformed");
  } else if (std::optional<ChunkProblem> problem = admit(call)) {
    refuse(ticket, HeaderError::chunk, std::move(*problem));
  } else if (loan_size(call) == 0) {
    dispatch(ticket);
  } else {
    queued_calls_.push_back(ticket);
    serve_queues();
  }
}

/// Whatever would keep us from answering is found here, before the call has had any effect.
std::optional<ChunkProblem> Responder::admit(Incoming& call) const {
  const Header& header = call.header;
  if (role_ == Role::client && header.has_chunks()) {
    return "calls in the reverse direction may not have chunks";
  }
  if (header.size() - header.reads.size() * kReadEntrySize > link_.terms.send_threshold) {
    return "it has more segments than a reply's header can repeat";
  }
  Result<CallLayout, ChunkProblem> layout = lay_out_call(header, call.body.size());
  if (!layout) {
    return layout.error();
  }
  if (layout->read_size > 0 && link_.terms.read_depth == 0) {
    return "it has Read chunks, and the client allows no RDMA Reads";
  }
  call.layout = std::move(*layout);
  return std::nullopt;
}

std::size_t Responder::loan_size(const Incoming& call) const {
  if (call.reply) {
    std::size_t total = 0;
    for (const ReplyLayout::Transfer& transfer : call.reply->transfers) {
      total += transfer.source.size();
    }
    return total;
  }
  // The room is a convenience, so a huge Write chunk gets only as much as is easy to give.
  const std::uint64_t offered = call.header.writes.empty() ? 0 : chunk_size(call.header.writes[0]);
  const std::size_t most = std::min(kMaxMessageSize, link_.pool.capacity() / kPageSize * kPageSize);
  return std::max(call.layout.read_size, std::min(call.layout.read_size + offered, most));
}

void Responder::serve_queues() {
  // Replies go first: they end calls, and so free memory.
  while (!stopped_ && !(queued_replies_.empty() && queued_calls_.empty())) {
    if (!serve_first(queued_replies_.empty() ? queued_calls_ : queued_replies_)) {
      account_.stopped(Shortage::buffer, queued_replies_.size() + queued_calls_.size());
      return;
    }
  }
  account_.moving();
}

bool Responder::serve_first(std::deque<Ticket>& queue) {
  const Ticket ticket = queue.front();
  Incoming& call = calls_.at(ticket);
  const std::size_t size = loan_size(call);
  if (!is_within_share(call, size)) {
    borrower_.leave_queue();
    return false;
  }
  BufferPool::Answer answer = borrower_.borrow(link_.zone, size);
  if (std::holds_alternative<BufferPool::Queued>(answer)) {
    return false;
  }
  queue.pop_front();
  promised_ = 0;
  if (const auto* fault = std::get_if<Fault>(&answer)) {
    share_.hold(borrowed_);
    refuse(ticket, HeaderError::chunk, fault->detail);
    return true;
  }
  set_loan(call, std::get<BufferPool::Loan>(std::move(answer)));
  if (call.reply) {
    stage_reply(call);
    send_reply(ticket, call);
  } else {
    read_chunks(ticket, call);
  }
  return true;
}

bool Responder::is_within_share(const Incoming& call, std::size_t size) {
  // A reply may go past it while no other is leaving: the calls that hold the memory could be
  // waiting for that one.
  const bool may_exceed = call.reply && borrowed_ > 0 && replying_ == queued_replies_.size();
  const std::size_t footprint = link_.pool.footprint(size);
  if (promised_ == 0 && !may_exceed && !share_.admits(footprint)) {
    return false;
  }
  share_.leave_queue();
  promised_ = footprint;
  share_.hold(borrowed_ + promised_);
  return true;
}

void Responder::read_chunks(Ticket ticket, Incoming& call) {
  Job job;
  for (const CallLayout::ReadChunk& chunk : call.layout.chunks) {
    const fabric::LocalSegment sink =
        call.loan.segment(call.loan.buffer().bytes().subspan(chunk.offset, chunk.size));
    link_.queue.plan(job, Opcode::read, {&sink, 1}, chunk.source);
  }
  if (job.works.empty()) {
    dispatch(ticket);
    return;
  }
  job.on_done = [this, ticket](const Result<void, RefusedPost>& posted) {
    if (posted) {
      dispatch(ticket);
    } else {
      refuse(ticket, HeaderError::chunk, posted.error().detail);
    }
  };
  link_.queue.submit(std::move(job));
}

void Responder::dispatch(Ticket ticket) {
  Incoming& call = calls_.at(ticket);
  const Buffer& memory = call.loan.buffer();
  Message message = assemble_call(call.layout, std::move(call.body), memory);
  XdrReader reader(message.stream.bytes());
  if (reader.get_u32() != call.header.xid || !reader.ok()) {
    refuse(ticket, HeaderError::chunk, "its two XIDs differ");
    return;
  }
  link_.observer.on_call({ticket, std::move(message),
                          memory.slice(call.layout.read_size, memory.size()),
                          granted_ != 0 ? granted_ : slots_.available()});
}

void Responder::reply(Ticket ticket, Message reply) {
  Incoming& call = calls_.at(ticket);
  Result<ReplyLayout, ChunkProblem> layout =
      lay_out_reply(call.header, std::move(reply), link_.terms.send_threshold);
  if (!layout) {
    refuse(ticket, HeaderError::chunk, layout.error());
    return;
  }
  call.reply = std::move(*layout);
  ++replying_;
  if (can_reply_in_place(call)) {
    send_reply(ticket, call);
    return;
  }
  set_loan(call, {});
  queued_replies_.push_back(ticket);
  // Serving the queues may dispatch a call, which must not happen inside our caller.
  next_turn_.start({}, [this] { serve_queues(); });
}

bool Responder::can_reply_in_place(Incoming& call) {
  const std::vector<ReplyLayout::Transfer>& transfers = call.reply->transfers;
  const auto is_outside = [&](const auto& transfer) { return !is_in_place(transfer, call.loan); };
  const auto outside = std::ranges::find_if(transfers, is_outside);
  if (outside == transfers.end()) {
    return true;
  }
  if (!outside->source.bulk.empty() || std::any_of(outside + 1, transfers.end(), is_outside)) {
    return false;
  }
  std::optional<BufferPool::Loan> loan =
      link_.pool.lend_in_place(link_.zone, outside->source.stream, {});
  if (loan) {
    call.in_place = std::move(*loan);
    link_.pool.count_in_place();
  }
  return loan.has_value();
}

void Responder::stage_reply(Incoming& call) {
  std::size_t offset = 0;
  for (ReplyLayout::Transfer& transfer : call.reply->transfers) {
    Buffer staged = call.loan.buffer().slice(offset, transfer.source.size());
    offset += transfer.source.copy_to(staged.bytes());
    transfer.source = {.stream = std::move(staged)};
  }
}

void Responder::send_reply(Ticket ticket, Incoming& call) {
  ReplyLayout& reply = *call.reply;
  Job job;
  for (const ReplyLayout::Transfer& transfer : reply.transfers) {
    const BufferPool::Loan& loan = is_in_place(transfer, call.loan) ? call.loan : call.in_place;
    const fabric::LocalSegment source = loan.segment(transfer.source.stream.bytes());
    link_.queue.plan(job, Opcode::write, {&source, 1}, transfer.target);
  }
  reply.header.credits = grant();
  granted_ = slots_.available();
  job.message = encode_message(reply.header, reply.body);
  if (link_.terms.may_invalidate_remotely) {
    job.key_to_invalidate = sole_key(call.header);
  }
  job.on_done = [this, ticket](const Result<void, RefusedPost>& posted) {
    if (posted) {
      finish(ticket);
    } else {
      refuse(ticket, HeaderError::chunk, posted.error().detail);
    }
  };
  submit_answer(call, std::move(job));
}

void Responder::refuse(Ticket ticket, HeaderError error, ChunkProblem problem) {
  Incoming& call = calls_.at(ticket);
  if (!call.reply) {
    call.reply.emplace();
    ++replying_;
  }
  Job job{.message = encode_message({.xid = call.header.xid,
                                     .version = call.header.version,
                                     .credits = grant(),
                                     .kind = MessageKind::error,
                                     .error = error})};
  job.on_done = [this, ticket, xid = call.header.xid,
                 cause = std::move(problem)](const Result<void, RefusedPost>& posted) {
    if (posted) {
      link_.observer.on_undeliverable(xid, cause);
      finish(ticket);
    } else {
      // With no way to answer, only a disconnect tells the caller (RFC 8166 §4.5.4).
      link_.fail({Reason::device_error, posted.error().error, posted.error().detail});
    }
  };
  submit_answer(call, std::move(job));
}

void Responder::submit_answer(Incoming& call, Job job) {
  if (!std::exchange(call.answered, true)) {
    --holding_credit_;
  }
  link_.queue.submit(std::move(job));
}

void Responder::set_loan(Incoming& call, BufferPool::Loan loan) {
  borrowed_ -= link_.pool.footprint(call.loan.buffer().size());
  borrowed_ += link_.pool.footprint(loan.buffer().size());
  share_.hold(borrowed_ + promised_);
  call.loan = std::move(loan);
}

void Responder::finish(Ticket ticket) {
  set_loan(calls_.at(ticket), {});
  calls_.erase(ticket);
  --replying_;
  serve_queues();
}

}  // namespace rpcrdma::transport
