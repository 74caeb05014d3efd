#include "lib/transport/rdma/responder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "rpcrdma/call.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {
namespace {

using fabric::Opcode;

/// After this many calls for each credit, the grant grows even if we answer too fast for calls to
/// pile up.
constexpr std::uint64_t kCallsPerCreditToGrow = 64;

/// A client regains a credit before our Send of the reply completes, so we may hold more calls than
/// it has credits. With over this many for each credit, the client is not reading its replies.
constexpr std::size_t kCallsPerCredit = 4;

bool is_in_place(const ReplyLayout::Transfer& transfer, const BufferPool::Allocation& allocation) {
  return transfer.source.bulk.empty() && allocation.contains(transfer.source.stream.bytes());
}

}  // namespace

Responder::Responder(Scheduler& scheduler, ChannelContext& context, QuotaTable& quotas,
                     CreditPool& credit_pool, Role role)
    : context_(context),
      credit_pool_(credit_pool),
      role_(role),
      quota_(quotas, context.endpoint.peer(),
             {.on_turn = [this] { serve_queues(); },
              .on_review = [this] { return progress(); },
              .on_evicted = [this](Fault fault) { context_.fail(std::move(fault)); }}),
      waiter_(context.pool, [this] { serve_queues(); }),
      account_(context.waits),
      next_turn_(scheduler) {}

void Responder::stop() {
  stopped_ = true;
  quota_.stop();
  waiter_.leave_queue();
  next_turn_.cancel();
}

std::optional<QuotaTable::Progress> Responder::progress() const {
  return context_.queue.idle() ? std::nullopt : std::optional(context_.queue.progress());
}

std::uint32_t Responder::credit_grant() const {
  // Grant fewer credits while memory is short: more calls would only lengthen the queue for it.
  const bool is_short_of_memory =
      (context_.pool.has_queue() || quota_.is_crowded_out()) && !queued_calls_.empty();
  return std::max(is_short_of_memory ? credit_pool_.available() / 4 : credit_pool_.available(), 1U);
}

void Responder::on_call(DecodedMessage decoded, Buffer body) {
  if (holding_credit_ >= credit_pool_.available() ||
      calls_.size() >= kCallsPerCredit * credit_pool_.maximum()) {
    context_.fail({Reason::protocol_error, EPROTO, "the peer sent more calls than it has credits"});
    return;
  }
  const RequestId request_id = next_request_id_++;
  ++holding_credit_;
  if (2 * calls_.size() >= credit_pool_.available() ||
      next_request_id_ >= kCallsPerCreditToGrow * credit_pool_.available()) {
    credit_pool_.grow();
  }
  Incoming& call = calls_[request_id];
  call.header = std::move(decoded.header);
  call.body = std::move(body);

  if (decoded.status == DecodedMessage::Status::wrong_version) {
    refuse(request_id, RdmaErrorCode::ERR_VERS,
           fmt::format("it is RPC-over-RDMA version {}, not 1", call.header.version));
  } else if (decoded.status == DecodedMessage::Status::malformed) {
    refuse(request_id, RdmaErrorCode::ERR_CHUNK, "its RPC-over-RDMA header is malformed");
  } else if (std::optional<std::string> problem = admit(call)) {
    refuse(request_id, RdmaErrorCode::ERR_CHUNK, std::move(*problem));
  } else if (allocation_size(call) == 0) {
    dispatch(request_id);
  } else {
    queued_calls_.push_back(request_id);
    serve_queues();
  }
}

/// Whatever would keep us from answering is found here, before the call has had any effect.
std::optional<std::string> Responder::admit(Incoming& call) const {
  const TransportHeader& header = call.header;
  if (role_ == Role::client && header.has_chunks()) {
    return "calls in the reverse direction may not have chunks";
  }
  if (header.size() - header.read_list.size() * kReadEntrySize >
      context_.negotiated.inline_send_threshold) {
    return "it has more segments than a reply's header can repeat";
  }
  Result<CallLayout> layout = lay_out_call(header, call.body.size());
  if (!layout) {
    return layout.error().message;
  }
  if (layout->read_size > 0 && context_.negotiated.read_depth == 0) {
    return "it has Read chunks, and the client allows no RDMA Reads";
  }
  call.layout = std::move(*layout);
  return std::nullopt;
}

std::size_t Responder::allocation_size(const Incoming& call) const {
  if (call.reply) {
    std::size_t total = 0;
    for (const ReplyLayout::Transfer& transfer : call.reply->transfers) {
      total += transfer.source.size();
    }
    return total;
  }
  // Room for the result only saves a copy, so a huge Write chunk gets no more than the pool can
  // give.
  const std::uint64_t offered =
      call.header.write_list.empty() ? 0 : chunk_size(call.header.write_list[0]);
  const std::size_t maximum =
      std::min(kMaxMessageSize, context_.pool.capacity() / kPageSize * kPageSize);
  return std::max(call.layout.read_size, std::min(call.layout.read_size + offered, maximum));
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

bool Responder::serve_first(std::deque<RequestId>& queue) {
  const RequestId request_id = queue.front();
  Incoming& call = calls_.at(request_id);
  const std::size_t size = allocation_size(call);
  if (!is_within_quota(call, size)) {
    waiter_.leave_queue();
    return false;
  }
  BufferPool::AllocateResult answer = waiter_.allocate(context_.mr_pool, size);
  if (std::holds_alternative<BufferPool::Queued>(answer)) {
    return false;
  }
  queue.pop_front();
  promised_ = 0;
  if (const auto* fault = std::get_if<Fault>(&answer)) {
    quota_.hold(allocated_);
    refuse(request_id, RdmaErrorCode::ERR_CHUNK, fault->detail);
    return true;
  }
  set_allocation(call, std::get<BufferPool::Allocation>(std::move(answer)));
  if (call.reply) {
    stage_reply(call);
    send_reply(request_id, call);
  } else {
    read_chunks(request_id, call);
  }
  return true;
}

bool Responder::is_within_quota(const Incoming& call, std::size_t size) {
  // A reply may exceed the quota while no other reply is being sent: the calls that hold the memory
  // could be waiting for this one.
  const bool may_exceed = call.reply && allocated_ > 0 && replying_ == queued_replies_.size();
  const std::size_t footprint = context_.pool.footprint(size);
  if (promised_ == 0 && !may_exceed && !quota_.admits(footprint)) {
    return false;
  }
  quota_.leave_queue();
  promised_ = footprint;
  quota_.hold(allocated_ + promised_);
  return true;
}

void Responder::read_chunks(RequestId request_id, Incoming& call) {
  WrChain chain;
  for (const CallLayout::ReadChunk& chunk : call.layout.chunks) {
    const fabric::Sge sink =
        call.allocation.sge(call.allocation.buffer().bytes().subspan(chunk.offset, chunk.size));
    context_.queue.plan(chain, Opcode::rdma_read, {&sink, 1}, chunk.source);
  }
  if (chain.wrs.empty()) {
    dispatch(request_id);
    return;
  }
  chain.on_done = [this, request_id](const Result<void, PostFailure>& posted) {
    if (posted) {
      dispatch(request_id);
    } else {
      refuse(request_id, RdmaErrorCode::ERR_CHUNK, posted.error().detail);
    }
  };
  context_.queue.submit(std::move(chain));
}

void Responder::dispatch(RequestId request_id) {
  Incoming& call = calls_.at(request_id);
  const Buffer& memory = call.allocation.buffer();
  Message message = assemble_call(call.layout, std::move(call.body), memory);
  XdrReader reader(message.stream.bytes());
  if (reader.get_u32() != call.header.xid || !reader.ok()) {
    refuse(request_id, RdmaErrorCode::ERR_CHUNK, "its two XIDs differ");
    return;
  }
  context_.observer.on_call({request_id, std::move(message),
                             memory.slice(call.layout.read_size, memory.size()),
                             last_available_ != 0 ? last_available_ : credit_pool_.available()});
}

void Responder::reply(RequestId request_id, Message reply) {
  Incoming& call = calls_.at(request_id);
  Result<ReplyLayout> layout =
      lay_out_reply(call.header, std::move(reply), context_.negotiated.inline_send_threshold);
  if (!layout) {
    refuse(request_id, RdmaErrorCode::ERR_CHUNK, layout.error().message);
    return;
  }
  call.reply = std::move(*layout);
  ++replying_;
  if (can_reply_in_place(call)) {
    send_reply(request_id, call);
    return;
  }
  set_allocation(call, {});
  queued_replies_.push_back(request_id);
  // Serving the queues may dispatch a call, which must not happen inside our caller.
  next_turn_.start({}, [this] { serve_queues(); });
}

bool Responder::can_reply_in_place(Incoming& call) {
  const std::vector<ReplyLayout::Transfer>& transfers = call.reply->transfers;
  const auto is_outside = [&](const auto& transfer) {
    return !is_in_place(transfer, call.allocation);
  };
  const auto outside = std::ranges::find_if(transfers, is_outside);
  if (outside == transfers.end()) {
    return true;
  }
  if (!outside->source.bulk.empty() || std::any_of(outside + 1, transfers.end(), is_outside)) {
    return false;
  }
  std::optional<BufferPool::Allocation> allocation =
      context_.pool.use_in_place(context_.mr_pool, outside->source.stream, {});
  if (allocation) {
    call.in_place = std::move(*allocation);
    context_.pool.count_in_place();
  }
  return allocation.has_value();
}

void Responder::stage_reply(Incoming& call) {
  std::size_t offset = 0;
  for (ReplyLayout::Transfer& transfer : call.reply->transfers) {
    Buffer staged = call.allocation.buffer().slice(offset, transfer.source.size());
    offset += transfer.source.copy_to(staged.bytes());
    transfer.source = {.stream = std::move(staged)};
  }
}

void Responder::send_reply(RequestId request_id, Incoming& call) {
  ReplyLayout& reply = *call.reply;
  WrChain chain;
  for (const ReplyLayout::Transfer& transfer : reply.transfers) {
    const BufferPool::Allocation& allocation =
        is_in_place(transfer, call.allocation) ? call.allocation : call.in_place;
    const fabric::Sge source = allocation.sge(transfer.source.stream.bytes());
    context_.queue.plan(chain, Opcode::rdma_write, {&source, 1}, transfer.target);
  }
  reply.header.credits = credit_grant();
  last_available_ = credit_pool_.available();
  chain.message = encode_message(reply.header, reply.body);
  if (context_.negotiated.may_invalidate_remotely) {
    chain.rkey_to_invalidate = sole_rkey(call.header);
  }
  chain.on_done = [this, request_id](const Result<void, PostFailure>& posted) {
    if (posted) {
      finish(request_id);
    } else {
      refuse(request_id, RdmaErrorCode::ERR_CHUNK, posted.error().detail);
    }
  };
  submit_answer(call, std::move(chain));
}

void Responder::refuse(RequestId request_id, RdmaErrorCode error, std::string problem) {
  Incoming& call = calls_.at(request_id);
  if (!call.reply) {
    call.reply.emplace();
    ++replying_;
  }
  WrChain chain{.message = encode_message({.xid = call.header.xid,
                                           .version = call.header.version,
                                           .credits = credit_grant(),
                                           .proc = RdmaProc::RDMA_ERROR,
                                           .error = error})};
  chain.on_done = [this, request_id, xid = call.header.xid,
                   cause = std::move(problem)](const Result<void, PostFailure>& posted) {
    if (posted) {
      context_.observer.on_undeliverable(xid, cause);
      finish(request_id);
    } else {
      // With no way to answer, only a disconnect tells the caller (RFC 8166 §4.5.4).
      context_.fail({Reason::device_error, posted.error().error, posted.error().detail});
    }
  };
  submit_answer(call, std::move(chain));
}

void Responder::submit_answer(Incoming& call, WrChain chain) {
  if (!std::exchange(call.answered, true)) {
    --holding_credit_;
  }
  context_.queue.submit(std::move(chain));
}

void Responder::set_allocation(Incoming& call, BufferPool::Allocation allocation) {
  allocated_ -= context_.pool.footprint(call.allocation.buffer().size());
  allocated_ += context_.pool.footprint(allocation.buffer().size());
  quota_.hold(allocated_ + promised_);
  call.allocation = std::move(allocation);
}

void Responder::finish(RequestId request_id) {
  set_allocation(calls_.at(request_id), {});
  calls_.erase(request_id);
  --replying_;
  serve_queues();
}

}  // namespace rpcrdma::transport
