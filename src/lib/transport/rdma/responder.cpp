#include "lib/transport/rdma/responder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "rpcrdma/call.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::transport {
namespace {

using fabric::Opcode;

/// After this many calls for each credit, the grant grows even if we answer too fast for calls to
/// pile up.
constexpr std::uint64_t kCallsPerCreditToGrow = 64;

/// A client regains a credit before our Send of the reply completes, so we may hold more calls than
/// it has credits. With over this many for each credit, the client is not reading its replies.
constexpr std::size_t kCallsPerCredit = 4;

/// Linux's client opens its congestion window to a new grant before it posts the Receives for it,
/// so the grant starts low and rises in small steps.
constexpr std::uint32_t kFirstGrant = 8;
constexpr std::uint32_t kGrantStep = 4;

/// Assignment would cost several times as much. `to` has no chunks yet.
void copy_header(const TransportHeader& from, TransportHeader& to) {
  const auto append = [](const auto& entries, auto& list) {
    for (const auto& entry : entries) {
      list.push_back(entry);
    }
  };
  to.xid = from.xid;
  to.version = from.version;
  to.proc = from.proc;
  append(from.read_list, to.read_list);
  for (const Chunk& chunk : from.write_list) {
    append(chunk, to.write_list.emplace_back());
  }
  if (from.reply_chunk) {
    append(*from.reply_chunk, to.reply_chunk.emplace());
  }
}

std::span<const fabric::RdmaSegment> segments_of(const Chunk& chunk) {
  return {chunk.data(), chunk.size()};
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
      next_turn_(scheduler, [this] { serve_queues(); }) {}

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
      !queued_calls_.empty() && (context_.pool.has_queue() || quota_.is_crowded_out());
  const std::uint32_t available = credit_pool_.available();
  return std::clamp(is_short_of_memory ? available / 4 : available, 1U,
                    last_grant_ == 0 ? kFirstGrant : last_grant_ + kGrantStep);
}

void Responder::on_call(const DecodedMessage& decoded, Buffer&& body) {
  const std::uint32_t available = credit_pool_.available();
  const std::uint32_t maximum = credit_pool_.maximum();
  if (holding_credit_ >= available || calls_.size() >= kCallsPerCredit * maximum) {
    context_.fail({Reason::protocol_error, EPROTO, "the peer sent more calls than it has credits"});
    return;
  }
  ++holding_credit_;
  ++calls_received_;
  if (available < maximum &&
      (calls_received_ >= kCallsPerCreditToGrow * available || 2 * calls_.size() >= available)) {
    credit_pool_.grow();
  }
  Incoming& call = calls_.adopt(std::make_unique<Incoming>(*this, std::move(body)));
  const TransportHeader& header = decoded.header;
  if (decoded.status == DecodedMessage::Status::valid && header.proc == RdmaProc::RDMA_MSG &&
      !header.has_chunks()) {
    call.header.xid = header.xid;
    dispatch(call);
    return;
  }
  copy_header(header, call.header);
  if (decoded.status == DecodedMessage::Status::wrong_version) {
    refuse(call, RdmaErrorCode::ERR_VERS,
           fmt::format("it is RPC-over-RDMA version {}, not 1", header.version));
  } else if (decoded.status == DecodedMessage::Status::malformed) {
    refuse(call, RdmaErrorCode::ERR_CHUNK, "its RPC-over-RDMA header is malformed");
  } else if (std::optional<std::string> problem = admit(call)) {
    refuse(call, RdmaErrorCode::ERR_CHUNK, std::move(*problem));
  } else if (call.wanted_size = room_for(call); call.wanted_size == 0) {
    dispatch(call);
  } else {
    queued_calls_.push_back(call);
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
  if (header.read_list.empty() && header.proc == RdmaProc::RDMA_MSG) {
    return std::nullopt;
  }
  if (const Result<void> laid_out = lay_out_call(call.header, call.body.size(), call.layout);
      !laid_out) {
    return laid_out.error().message;
  }
  if (call.layout.read_size > 0 && context_.negotiated.read_depth == 0) {
    return "it has Read chunks, and the client allows no RDMA Reads";
  }
  return std::nullopt;
}

std::size_t Responder::room_for(const Incoming& call) const {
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

bool Responder::serve_first(Queue& queue) {
  Incoming& call = queue.front();
  if (call.awaits_mr && waiter_.await_user_mr()) {
    return false;
  }
  if (std::exchange(call.awaits_mr, false) && can_reply_in_place(call)) {
    queue.pop_front();
    send_reply(call);
    return true;
  }
  call.in_place = {};
  const std::size_t size = call.wanted_size;
  if (!is_within_quota(call, size)) {
    waiter_.leave_queue();
    return false;
  }
  BufferPool::AllocateResult answer = waiter_.allocate(context_.mr_pool, size);
  if (std::holds_alternative<BufferPool::Queued>(answer)) {
    return false;
  }
  queue.pop_front();
  const std::size_t footprint = std::exchange(promised_, 0);
  if (const auto* fault = std::get_if<Fault>(&answer)) {
    quota_.hold(allocated_);
    refuse(call, RdmaErrorCode::ERR_CHUNK, fault->detail);
    return true;
  }
  // The quota holds this much already.
  call.footprint = footprint;
  allocated_ += footprint;
  call.allocation = std::get<BufferPool::Allocation>(std::move(answer));
  if (call.stage == Stage::staging) {
    stage_reply(call);
    send_reply(call);
  } else {
    read_chunks(call);
  }
  return true;
}

bool Responder::is_within_quota(const Incoming& call, std::size_t size) {
  // A reply may exceed the quota while no other reply is being sent: the calls that hold the memory
  // could be waiting for this one.
  const bool may_exceed =
      call.stage == Stage::staging && allocated_ > 0 && replying_ == queued_replies_.size();
  const std::size_t footprint = context_.pool.footprint(size);
  if (promised_ == 0 && !may_exceed && !quota_.admits(footprint)) {
    return false;
  }
  quota_.leave_queue();
  promised_ = footprint;
  quota_.hold(allocated_ + promised_);
  return true;
}

void Responder::read_chunks(Incoming& call) {
  for (const CallLayout::ReadChunk& chunk : call.layout.chunks) {
    const fabric::Sge sink =
        call.allocation.sge(call.allocation.buffer().bytes().subspan(chunk.offset, chunk.size));
    context_.queue.plan(call, Opcode::rdma_read, {&sink, 1}, segments_of(chunk.source));
  }
  if (call.wrs.empty()) {
    dispatch(call);
  } else {
    context_.queue.submit(call, WrChain::Ending::none);
  }
}

void Responder::dispatch(Incoming& call) {
  const Buffer& memory = call.allocation.buffer();
  IncomingCall incoming{reinterpret_cast<std::uintptr_t>(&call),
                        {.stream = std::move(call.body)},
                        memory.slice(call.layout.read_size, memory.size()),
                        last_grant_ != 0 ? last_grant_ : credit_grant()};
  assemble_call(call.layout, memory, incoming.message);
  const Buffer& stream = incoming.message.stream;
  if (stream.size() < sizeof(Xid) || word_at(stream.data(), 0) != call.header.xid) {
    refuse(call, RdmaErrorCode::ERR_CHUNK, "its two XIDs differ");
  } else if (!stopped_) {
    context_.observer->on_call(std::move(incoming));
  }
}

void Responder::reply(RequestId request_id, RpcMessage&& reply) {
  Incoming& call = *reinterpret_cast<Incoming*>(request_id);
  invariant(reply.header.size() <= kReplyHeaderRoom, "a reply's header fits its room");
  std::copy_n(reply.header.data(), reply.header.size(), call.reply_header.data());
  call.message.header = std::span(call.reply_header).first(reply.header.size());
  move_into(call.message.body, reply.body);
  if (context_.negotiated.may_invalidate_remotely && call.header.has_chunks()) {
    call.rkey_to_invalidate = sole_rkey(call.header);
  }
  if (const Result<void> laid_out = lay_out_reply(
          call.header, call.message, context_.negotiated.inline_send_threshold, call.transfers);
      !laid_out) {
    refuse(call, RdmaErrorCode::ERR_CHUNK, laid_out.error().message);
  } else if (call.transfers.empty() || can_reply_in_place(call)) {
    send_reply(call);
  } else {
    call.stage = Stage::staging;
    call.wanted_size = 0;
    for (const ChunkTransfer& transfer : call.transfers) {
      call.wanted_size += transfer.source.size();
    }
    ++replying_;
    call.awaits_mr = context_.pool.is_making_user_mr();
    call.in_place = {};
    free_allocation(call);
    queued_replies_.push_back(call);
    // Serving the queues may dispatch a call, which must not happen inside our caller.
    next_turn_.request();
  }
}

/// Whether each transfer lies in the call's allocation, but for one that may be a user MR.
bool Responder::can_reply_in_place(Incoming& call) {
  bool has_user_mr = false;
  for (ChunkTransfer& transfer : call.transfers) {
    const Buffer& bytes = transfer.source.body.stream;
    if (!transfer.source.header.empty() || !transfer.source.body.bulk.empty()) {
      return false;
    }
    if (call.allocation.contains(bytes.bytes())) {
      transfer.registered = call.allocation.sge(bytes.bytes());
      continue;
    }
    if (std::exchange(has_user_mr, true)) {
      return false;
    }
    std::optional<BufferPool::Allocation> user_mr =
        context_.pool.use_in_place(context_.mr_pool, bytes, {});
    if (!user_mr) {
      return false;
    }
    call.in_place = std::move(*user_mr);
    transfer.registered = call.in_place.sge(bytes.bytes());
  }
  if (has_user_mr) {
    context_.pool.count_in_place();
  }
  return true;
}

void Responder::stage_reply(Incoming& call) {
  std::byte* next = call.allocation.buffer().data();
  for (ChunkTransfer& transfer : call.transfers) {
    std::byte* start = std::exchange(next, transfer.source.copy_to(next));
    transfer.registered = call.allocation.sge({start, next});
    transfer.source = {};
  }
}

void Responder::send_reply(Incoming& call) {
  for (const ChunkTransfer& transfer : call.transfers) {
    context_.queue.plan(call, Opcode::rdma_write, {&transfer.registered, 1},
                        segments_of(*transfer.target));
  }
  submit_answer(call, Stage::replying);
}

[[gnu::cold]] void Responder::refuse(Incoming& call, RdmaErrorCode error, std::string problem) {
  call.header.proc = RdmaProc::RDMA_ERROR;
  call.header.error = error;
  call.message = {};
  call.rkey_to_invalidate.reset();
  call.problem = std::move(problem);
  submit_answer(call, Stage::refusing);
}

void Responder::submit_answer(Incoming& call, Stage stage) {
  replying_ += call.stage == Stage::arriving ? 1 : 0;
  holding_credit_ -= call.stage < Stage::replying ? 1 : 0;
  call.stage = stage;
  call.header.credits = last_grant_ = credit_grant();
  context_.queue.submit(call, WrChain::Ending::send);
}

void Responder::on_completed(Incoming& call) {
  if (call.stage == Stage::arriving) {
    dispatch(call);
    return;
  }
  if (call.stage == Stage::refusing) {
    context_.observer->on_undeliverable(call.header.xid, call.problem);
  }
  free_allocation(call);
  calls_.extract(call);
  --replying_;
  if (!queued_replies_.empty() || !queued_calls_.empty()) {
    serve_queues();
  }
}

void Responder::on_refused(Incoming& call, const PostFailure& failure) {
  if (call.stage == Stage::refusing) {
    // With no way to answer, only a disconnect tells the caller (RFC 8166 §4.5.4).
    context_.fail({Reason::device_error, failure.error, failure.detail});
  } else {
    refuse(call, RdmaErrorCode::ERR_CHUNK, failure.detail);
  }
}

void Responder::free_allocation(Incoming& call) {
  if (call.footprint == 0) {
    return;
  }
  allocated_ -= std::exchange(call.footprint, 0);
  quota_.hold(allocated_ + promised_);
  call.allocation = {};
}

}  // namespace rpcrdma::transport
