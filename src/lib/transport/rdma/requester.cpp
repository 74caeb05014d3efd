#include "lib/transport/rdma/requester.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "support/invariant.hpp"
#include "support/wording.hpp"

namespace rpcrdma::transport {
namespace {

using fabric::Opcode;

constexpr fabric::Access kReadable{.remote_read = true};
constexpr fabric::Access kWritable{.local_write = true, .remote_write = true};

fabric::Access access_for(const ChunkPlan& plan) {
  const bool is_written = plan.write_room + plan.reply_room > 0;
  return {.local_write = is_written, .remote_read = plan.read_size > 0, .remote_write = is_written};
}

}  // namespace

Requester::Requester(Scheduler& scheduler, Link& link, Slots& slots,
                     std::optional<Exposure> exposure)
    : link_(link),
      slots_(slots),
      exposure_(exposure),
      borrower_(link.pool, [this] { send_queued(); }),
      account_(link.waits),
      report_failed_(scheduler) {}

void Requester::send(OutgoingCall call) {
  const Xid xid = call.xid;
  const ChunkPlan plan =
      plan_chunks(call, link_.terms.send_threshold, link_.terms.receive_threshold);
  const auto [entry, is_new] = calls_.emplace(xid, Pending{std::move(call), plan});
  invariant(is_new, "an XID is in flight once on a connection");
  ++holding_credit_;
  grow_if_full();
  if (plan.size() == 0) {
    transmit(entry->second);
  } else if (!exposure_) {
    fail_soon(xid, {ErrorCode::too_large, EMSGSIZE,
                    "a call in the reverse direction, and its reply, must each fit in " +
                        spell_bytes(link_.terms.send_threshold)});
  } else {
    queued_.push_back(xid);
    send_queued();
  }
}

/// The calls in flight may all hang, so this cannot wait for a reply.
void Requester::grow_if_full() {
  if (holding_credit_ >= slots_.available() && granted_ > slots_.available()) {
    slots_.want_more();
  }
}

void Requester::stop() {
  stopped_ = true;
  borrower_.leave_queue();
  report_failed_.cancel();
}

void Requester::send_queued() {
  while (!queued_.empty() && !stopped_) {
    if (const std::optional<Shortage> shortage = try_to_send(calls_.at(queued_.front()))) {
      account_.stopped(*shortage, queued_.size());
      return;
    }
    queued_.pop_front();
  }
  account_.moving();
}

/// Sends the call or fails it, unless it has to wait. While it waits it holds nothing.
std::optional<Shortage> Requester::try_to_send(Pending& pending) {
  // Only once: each try ends loans, which would wake the very queue that the call waits in.
  if (!std::exchange(pending.was_tried, true) && try_in_place(pending)) {
    return std::nullopt;
  }
  if (exposure_->method == MemoryRegistration::windows) {
    const Result<bool, Fault> ready = have_windows(1);
    if (!ready) {
      give_up(pending.call.xid, ready.error());
      return std::nullopt;
    }
    if (!*ready) {
      return Shortage::window;
    }
  }
  BufferPool::Answer answer =
      borrower_.borrow(link_.zone, pending.plan.size(), access_for(pending.plan));
  if (auto* loan = std::get_if<BufferPool::Loan>(&answer)) {
    pending.openings[kPooled].loan = std::move(*loan);
    transmit(pending);
  } else if (const auto* fault = std::get_if<Fault>(&answer)) {
    give_up(pending.call.xid, *fault);
  } else {
    return Shortage::buffer;
  }
  return std::nullopt;
}

/// Sends the call with its registered() buffers where they lie, if all that it needs is at hand.
bool Requester::try_in_place(Pending& pending) {
  const bool uses_windows = exposure_->method == MemoryRegistration::windows;
  const OutgoingCall& call = pending.call;
  ChunkPlan plan = pending.plan;
  const auto lend = [&](const Buffer& bytes, fabric::Access access, std::size_t& pooled_size) {
    std::optional<BufferPool::Loan> loan = link_.pool.lend_in_place(
        link_.zone, bytes, uses_windows ? *zone_access(exposure_->method) : access);
    pooled_size = loan ? 0 : pooled_size;
    return loan;
  };
  std::array<std::optional<BufferPool::Loan>, kParts> loans;
  if (plan.form == ChunkPlan::Form::bulk_by_read && call.message.bulk.size() == 1) {
    loans[kArgument] = lend(call.message.bulk.front().data, kReadable, plan.read_size);
  }
  if (plan.write_room > 0) {
    loans[kResult] =
        lend(call.bulk_destination.slice(0, plan.write_room), kWritable, plan.write_room);
  }
  const std::size_t in_place = (loans[kArgument] ? 1U : 0U) + (loans[kResult] ? 1U : 0U);
  if (in_place == 0) {
    return false;
  }
  if (uses_windows) {
    if (const auto ready = have_windows(in_place + (plan.size() > 0 ? 1 : 0)); !ready || !*ready) {
      return false;
    }
  }
  if (plan.size() > 0) {
    BufferPool::Answer answer = borrower_.borrow(link_.zone, plan.size(), access_for(plan));
    if (!std::holds_alternative<BufferPool::Loan>(answer)) {
      return false;
    }
    loans[kPooled] = std::get<BufferPool::Loan>(std::move(answer));
  }
  for (const Part part : {kPooled, kArgument, kResult}) {
    pending.openings[part].loan = std::move(loans[part]).value_or(BufferPool::Loan());
  }
  pending.plan = plan;
  transmit(pending);
  return true;
}

/// True if that many windows are free, and false if some will be.
Result<bool, Fault> Requester::have_windows(std::size_t count) {
  while (free_windows_.size() < count) {
    const Result<fabric::Window, Fault> window = link_.endpoint.create_window();
    if (!window) {
      return windows_in_use_ > 0 ? Result<bool, Fault>(false) : window.error();
    }
    free_windows_.push_back(*window);
  }
  return true;
}

/// How the peer will reach the memory, once the job has run.
fabric::RemoteSegment Requester::open(Opening& opening, fabric::Access access, Job& job) {
  const fabric::LocalSegment memory = opening.loan.segment(opening.loan.buffer().bytes());
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data);
  if (exposure_->method != MemoryRegistration::windows) {
    return {opening.loan.region().remote_key(), memory.length, address};
  }
  opening.window = with_next_key(free_windows_.front());
  free_windows_.pop_front();
  ++windows_in_use_;
  access.local_write = false;
  job.works.push_back({.opcode = Opcode::bind,
                       .local_count = 1,
                       .local = {memory},
                       .window = *opening.window,
                       .region = &opening.loan.region(),
                       .access = access});
  return {opening.window->key, memory.length, address};
}

void Requester::transmit(Pending& pending) {
  auto& [pooled, argument, result] = pending.openings;
  // Nothing shows which bytes the peer has really written, and the memory has served other calls.
  if (const std::size_t room = pending.plan.write_room + pending.plan.reply_room; room > 0) {
    std::memset(pooled.loan.buffer().data(), 0, room);
  }
  Job job;
  const std::uint32_t key = pooled.is_used() ? open(pooled, access_for(pending.plan), job).key : 0;
  if (argument.is_used()) {
    pending.plan.argument_in_place = open(argument, kReadable, job);
    link_.pool.count_in_place();
  }
  if (result.is_used()) {
    pending.plan.result_in_place = open(result, kWritable, job);
    link_.pool.count_in_place();
  }
  job.message =
      marshal_call(pending.call, pending.plan, slots_.most(), pooled.loan.buffer().bytes(), key);
  job.on_done = [this, xid = pending.call.xid](const Result<void, RefusedPost>& posted) {
    if (!posted) {
      on_refused(xid, posted.error());
    }
  };
  pending.call.message = {};
  pending.stage = Stage::sent;
  link_.queue.submit(std::move(job));
}

void Requester::on_refused(Xid xid, const RefusedPost& refusal) {
  const auto found = calls_.find(xid);
  const bool was_bind = refusal.opcode == Opcode::bind;
  // Of several windows, some may be open. Only the end of the connection is sure to close them.
  const bool had_several =
      found != calls_.end() && std::ranges::count_if(found->second.openings, &Opening::is_used) > 1;
  if (was_bind && (exposure_->has_fallback || had_several)) {
    link_.fail({Reason::registration, refusal.error, refusal.detail});
  } else if (found != calls_.end() && found->second.stage == Stage::sent) {
    --holding_credit_;
    Error error{ErrorCode::undeliverable, refusal.error, refusal.detail};
    if (was_bind) {
      finish(xid, std::move(error));
    } else {
      conclude(xid, std::move(error), std::nullopt);
    }
  }
}

/// The call's memory cannot be registered, and waiting will not help.
void Requester::give_up(Xid xid, const Fault& fault) {
  if (exposure_->has_fallback && calls_.at(xid).plan.size() <= link_.pool.capacity()) {
    link_.fail({Reason::registration, fault.number, fault.detail});
  } else {
    fail_soon(xid, {ErrorCode::undeliverable, fault.number, fault.detail});
  }
}

void Requester::fail_soon(Xid xid, Error error) {
  failed_.emplace_back(xid, std::move(error));
  report_failed_.start({}, [this] {
    for (auto& [failed_xid, cause] : std::exchange(failed_, {})) {
      --holding_credit_;
      finish(failed_xid, std::move(cause));
    }
  });
}

void Requester::on_reply(const Header& header, Buffer body, const fabric::Arrival& arrival) {
  const auto found = calls_.find(header.xid);
  if (found == calls_.end() || found->second.stage != Stage::sent) {
    return;
  }
  const Pending& pending = found->second;
  granted_ = std::max(header.credits, 1U);
  grow_if_full();
  --holding_credit_;
  conclude(header.xid,
           unmarshal_reply(header, std::move(body), pending.plan,
                           pending.openings[kPooled].loan.buffer(),
                           pending.openings[kResult].loan.buffer()),
           arrival.invalidated ? std::optional(arrival.invalidated_key) : std::nullopt);
}

/// Closes the call's windows, but for one that the peer has closed, and then finishes it.
void Requester::conclude(Xid xid, Result<Message> outcome,
                         std::optional<std::uint32_t> closed_key) {
  Pending& pending = calls_.at(xid);
  Job job;
  for (const Opening& opening : pending.openings) {
    if (opening.window && opening.window->key != closed_key) {
      job.works.push_back({.opcode = Opcode::invalidate, .window = *opening.window});
    }
  }
  if (job.works.empty()) {
    finish(xid, std::move(outcome));
    return;
  }
  pending.stage = Stage::revoking;
  job.on_done = [this, xid,
                 held = std::move(outcome)](const Result<void, RefusedPost>& posted) mutable {
    if (posted) {
      finish(xid, std::move(held));
    } else {
      // Only the end of the connection can close the window now (RFC 8166 §4.5.4).
      link_.fail({Reason::registration, posted.error().error, posted.error().detail});
    }
  };
  link_.queue.submit(std::move(job));
}

void Requester::finish(Xid xid, Result<Message> outcome) {
  for (const Opening& opening : calls_.at(xid).openings) {
    if (opening.window) {
      free_windows_.push_back(*opening.window);
      --windows_in_use_;
    }
  }
  calls_.erase(xid);
  link_.observer.on_reply(xid, std::move(outcome));
  send_queued();
}

}  // namespace rpcrdma::transport
