#include "lib/transport/rdma/requester.hpp"

#include <algorithm>
#include <cerrno>

#include "lib/transport/envelope.hpp"
#include "support/wording.hpp"

namespace rpcrdma::transport {
namespace {

using fabric::Opcode;

constexpr fabric::AccessFlags kReadable{.remote_read = true};
constexpr fabric::AccessFlags kWritable{.local_write = true, .remote_write = true};

fabric::AccessFlags access_for(const ChunkPlan& plan) {
  const bool is_written = plan.write_chunk_size + plan.reply_chunk_size > 0;
  return {.local_write = is_written, .remote_read = plan.read_size > 0, .remote_write = is_written};
}

}  // namespace

Requester::Requester(Scheduler& scheduler, ChannelContext& context, CreditPool& credit_pool,
                     std::optional<RegistrationMode> registration)
    : context_(context),
      credit_pool_(credit_pool),
      registration_(registration),
      waiter_(context.pool, [this] { send_queued(); }),
      account_(context.waits),
      report_failed_(scheduler) {}

Requester::Pending::Pending(Requester& sender, OutgoingCall& sent)
    : requester(sender),
      call(sent),
      plan(plan_chunks(call, requester.context_.negotiated.inline_send_threshold,
                       requester.context_.negotiated.inline_receive_threshold)) {
  header.xid = call.xid;
}

void Requester::send(OutgoingCall& call) {
  Pending& pending = calls_.adopt(std::make_unique<Pending>(*this, call));
  ++holding_credit_;
  grow_if_full();
  if (pending.plan.size() == 0) {
    transmit(pending);
  } else if (!registration_) {
    pending.error = Error{ErrorCode::too_large, EMSGSIZE,
                          "a call in the reverse direction, and its reply, must each fit in " +
                              format_bytes(context_.negotiated.inline_send_threshold)};
    fail_soon(pending);
  } else {
    pending.parts.emplace();
    queued_.push_back(pending);
    send_queued();
  }
}

/// Posts more Receives once they, and not the credit grant, are the limit. The calls in flight may
/// all hang, so this cannot wait for a reply.
void Requester::grow_if_full() {
  if (const std::uint32_t available = credit_pool_.available();
      holding_credit_ >= available && credit_grant_ > available) {
    credit_pool_.grow();
  }
}

void Requester::stop() {
  stopped_ = true;
  waiter_.leave_queue();
  report_failed_.cancel();
}

void Requester::send_queued() {
  while (!queued_.empty() && !stopped_) {
    Pending& pending = queued_.front();
    if (const std::optional<Shortage> shortage = find_memory(pending)) {
      account_.stopped(*shortage, queued_.size());
      return;
    }
    queued_.pop_front();
    if (stopped_) {
      break;
    }
    if (pending.error) {
      fail_soon(pending);
    } else {
      transmit(pending);
    }
  }
  account_.moving();
}

/// Gives the call its memory or an error, unless it has to wait. While it waits it holds nothing.
std::optional<Shortage> Requester::find_memory(Pending& pending) {
  // Try user MRs only once, or once more after an MR has been made: a failed try frees allocations,
  // which would wake the very queue that the call waits in.
  if (pending.awaits_mr && waiter_.await_user_mr()) {
    return Shortage::buffer;
  }
  const bool has_own_memory =
      pending.plan.form == ChunkPlan::Form::chunked_call || !pending.call.bulk_destination.empty();
  const bool is_first_try = has_own_memory && !std::exchange(pending.was_tried, true);
  if (is_first_try || std::exchange(pending.awaits_mr, false)) {
    if (try_in_place(pending)) {
      return std::nullopt;
    }
    pending.parts.emplace();
    pending.awaits_mr =
        is_first_try && context_.pool.is_making_user_mr() && waiter_.await_user_mr();
    if (pending.awaits_mr) {
      return Shortage::buffer;
    }
  }
  if (registration_->method == MemoryRegistration::windows) {
    const Result<bool, Fault> ready = have_windows(1);
    if (!ready) {
      give_up(pending, ready.error());
      return std::nullopt;
    }
    if (!*ready) {
      return Shortage::window;
    }
  }
  BufferPool::AllocateResult answer = waiter_.allocate(context_.mr_pool, pending.plan.size(),
                                                       access_for(pending.plan), pending.call.user);
  if (auto* allocation = std::get_if<BufferPool::Allocation>(&answer)) {
    (*pending.parts)[kPooled].allocation = std::move(*allocation);
  } else if (const auto* fault = std::get_if<Fault>(&answer)) {
    give_up(pending, *fault);
  } else {
    return Shortage::buffer;
  }
  return std::nullopt;
}

/// Gives the call its registered() buffers as user MRs, if it can do so without waiting. If it
/// cannot, some of the call's parts may be left filled.
bool Requester::try_in_place(Pending& pending) {
  const bool uses_windows = registration_->method == MemoryRegistration::windows;
  const OutgoingCall& call = pending.call;
  Parts& parts = *pending.parts;
  std::size_t in_place = 0;
  const auto as_user_mr = [&](const Buffer& bytes, fabric::AccessFlags access, Part part) {
    std::optional<BufferPool::Allocation> allocation = context_.pool.use_in_place(
        context_.mr_pool, bytes, uses_windows ? *mr_access_for(registration_->method) : access);
    if (allocation) {
      parts[part].allocation = std::move(*allocation);
      ++in_place;
    }
    return allocation.has_value();
  };
  ChunkPlan plan = pending.plan;
  const BulkItems& bulk = call.message.body.bulk;
  if (plan.form == ChunkPlan::Form::chunked_call && bulk.size() == 1 &&
      as_user_mr(bulk.front().data, kReadable, kArgument)) {
    plan.read_size = 0;
  }
  if (plan.write_chunk_size > 0 && !call.bulk_destination.empty() &&
      as_user_mr(call.bulk_destination.slice(0, plan.write_chunk_size), kWritable, kResult)) {
    plan.write_chunk_size = 0;
  }
  if (in_place == 0) {
    return false;
  }
  if (uses_windows) {
    if (const auto ready = have_windows(in_place + (plan.size() > 0 ? 1 : 0)); !ready || !*ready) {
      return false;
    }
  }
  if (plan.size() > 0) {
    BufferPool::AllocateResult answer =
        waiter_.allocate(context_.mr_pool, plan.size(), access_for(plan), call.user);
    if (!std::holds_alternative<BufferPool::Allocation>(answer)) {
      return false;
    }
    parts[kPooled].allocation = std::get<BufferPool::Allocation>(std::move(answer));
  }
  pending.plan = plan;
  return true;
}

/// True if that many memory windows are free, and false if the call must wait for some.
Result<bool, Fault> Requester::have_windows(std::size_t count) {
  while (free_windows_.size() < count) {
    const Result<fabric::MemoryWindow, Fault> window = context_.endpoint.create_window();
    if (!window) {
      return windows_in_use_ > 0 ? Result<bool, Fault>(false) : window.error();
    }
    free_windows_.push_back(*window);
  }
  return true;
}

/// Returns the segment by which the peer will reach the memory. With `windows`, it adds the memory
/// window bind to the chain, ahead of the call's Send.
fabric::RdmaSegment Requester::advertise(ChunkMemory& part, fabric::AccessFlags access,
                                         WrChain& chain) {
  const fabric::Sge memory = part.allocation.sge(part.allocation.buffer().bytes());
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data);
  if (registration_->method != MemoryRegistration::windows) {
    return {part.allocation.region().rkey(), memory.length, address};
  }
  part.window = with_next_rkey(free_windows_.front());
  free_windows_.pop_front();
  ++windows_in_use_;
  access.local_write = false;
  fabric::WorkRequest& bind = chain.wrs.emplace_back();
  bind.opcode = Opcode::bind_mw;
  bind.num_sge = 1;
  bind.sg_list[0] = memory;
  bind.window = *part.window;
  bind.region = &part.allocation.region();
  bind.access = access;
  return {part.window->rkey, memory.length, address};
}

void Requester::offer_chunks(Pending& pending) {
  std::array<ChunkMemory, kParts>& parts = *pending.parts;
  auto& [pooled, argument, result] = parts;
  const std::uint32_t rkey =
      pooled.is_used() ? advertise(pooled, access_for(pending.plan), pending).rkey : 0;
  if (argument.is_used()) {
    pending.plan.argument_in_place = advertise(argument, kReadable, pending);
    context_.pool.count_in_place();
  }
  if (result.is_used()) {
    pending.plan.result_in_place = advertise(result, kWritable, pending);
    context_.pool.count_in_place();
  }
  marshal_call(pending.plan, pooled.allocation.buffer().bytes(), rkey, pending.header,
               pending.message);
}

void Requester::transmit(Pending& pending) {
  pending.header.credits = credit_pool_.maximum();
  pending.message.header = pending.call.message.header;
  move_into(pending.message.body, pending.call.message.body);
  if (pending.parts) {
    offer_chunks(pending);
  }
  pending.stage = Stage::sent;
  context_.queue.submit(pending, WrChain::Ending::unreported_send);
}

void Requester::on_refused(Pending& pending, const PostFailure& failure) {
  const bool was_bind = failure.opcode == Opcode::bind_mw;
  // If the call has several windows, some may be bound. Only closing the connection is sure to
  // invalidate them, as it is once a local invalidate has been refused (RFC 8166 §4.5.4).
  const bool had_several =
      pending.parts && std::ranges::count_if(*pending.parts, &ChunkMemory::is_used) > 1;
  if (pending.stage == Stage::invalidating ||
      (was_bind && (registration_->has_fallback || had_several))) {
    context_.fail({Reason::registration, failure.error, failure.detail});
    return;
  }
  --holding_credit_;
  pending.error = Error{ErrorCode::undeliverable, failure.error, failure.detail};
  if (was_bind) {
    finish(pending);
  } else {
    invalidate_and_finish(pending, std::nullopt);
  }
}

/// The call's memory cannot be registered, and waiting will not help.
void Requester::give_up(Pending& pending, const Fault& fault) {
  if (registration_->has_fallback && pending.plan.size() <= context_.pool.capacity()) {
    context_.fail({Reason::registration, fault.number, fault.detail});
  } else {
    pending.error = Error{ErrorCode::undeliverable, fault.number, fault.detail};
  }
}

/// The call has its error already.
void Requester::fail_soon(Pending& pending) {
  failed_.push_back(pending);
  report_failed_.start({}, [this] {
    for (std::size_t left = failed_.size(); left > 0 && !stopped_; --left) {
      Pending& failed = failed_.front();
      failed_.pop_front();
      --holding_credit_;
      finish(failed);
    }
  });
}

void Requester::on_reply(const TransportHeader& header, Buffer&& body,
                         const fabric::ReceiveCompletion& wc) {
  auto pending = calls_.begin();
  while (pending != calls_.end() && pending->header.xid != header.xid) {
    ++pending;
  }
  // A reply to a call that has not been posted can only be a guess.
  if (pending == calls_.end() || pending->stage != Stage::sent || pending->is_queued()) {
    return;
  }
  credit_grant_ = std::max(header.credits, 1U);
  grow_if_full();
  --holding_credit_;
  Message& reply = pending->call.reply;
  reply.stream = std::move(body);
  if (!pending->parts && header.proc == RdmaProc::RDMA_MSG && !header.has_chunks() &&
      is_reply_to(header.xid, reply.stream.bytes())) {
    finish(*pending);
  } else {
    take_chunks(*pending, header);
    invalidate_and_finish(*pending,
                          wc.invalidated ? std::optional(wc.invalidated_rkey) : std::nullopt);
  }
}

void Requester::take_chunks(Pending& pending, const TransportHeader& header) {
  const Buffer none;
  const auto memory_of = [&](Part part) -> const Buffer& {
    return pending.parts ? (*pending.parts)[part].allocation.buffer() : none;
  };
  const Result<void> whole = unmarshal_reply(header, pending.plan, memory_of(kPooled),
                                             memory_of(kResult), pending.call.reply);
  if (!whole) {
    pending.error = whole.error();
  }
}

/// Invalidates the call's memory windows, except one that the peer invalidated remotely, and then
/// finishes the call.
void Requester::invalidate_and_finish(Pending& pending,
                                      std::optional<std::uint32_t> invalidated_rkey) {
  if (pending.parts) {
    for (const ChunkMemory& part : *pending.parts) {
      if (part.window && part.window->rkey != invalidated_rkey) {
        pending.wrs.push_back({.opcode = Opcode::local_inv, .window = *part.window});
      }
    }
  }
  if (pending.wrs.empty()) {
    finish(pending);
  } else {
    pending.stage = Stage::invalidating;
    context_.queue.submit(pending, WrChain::Ending::none);
  }
}

void Requester::finish(Pending& pending) {
  const std::unique_ptr<Pending> ended = calls_.extract(pending);
  if (pending.parts) {
    for (const ChunkMemory& part : *pending.parts) {
      if (part.window) {
        free_windows_.push_back(*part.window);
        --windows_in_use_;
      }
    }
    pending.parts.reset();
  }
  pending.call.owner->on_reply(pending.call, pending.error ? &*pending.error : nullptr);
  if (!queued_.empty()) {
    send_queued();
  }
}

}  // namespace rpcrdma::transport
