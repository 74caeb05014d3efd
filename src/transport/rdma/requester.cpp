#include "transport/rdma/requester.hpp"

#include <algorithm>
#include <cerrno>

#include "base/wording.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::transport {
namespace {

using fabric::Opcode;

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
  if (exposure_->method == MemoryRegistration::windows) {
    const Result<bool, Fault> ready = have_window();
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
    pending.loan = std::move(*loan);
    transmit(pending);
  } else if (const auto* fault = std::get_if<Fault>(&answer)) {
    give_up(pending.call.xid, *fault);
  } else {
    return Shortage::buffer;
  }
  return std::nullopt;
}

/// True if a window is free, and false if one will be.
Result<bool, Fault> Requester::have_window() {
  if (free_windows_.empty()) {
    const Result<fabric::Window, Fault> window = link_.endpoint.create_window();
    if (!window) {
      return windows_in_use_ > 0 ? Result<bool, Fault>(false) : window.error();
    }
    free_windows_.push_back(*window);
  }
  return true;
}

void Requester::transmit(Pending& pending) {
  const std::span<std::byte> memory = pending.loan.buffer().bytes();
  Job job;
  std::uint32_t key = 0;
  if (!memory.empty() && exposure_->method == MemoryRegistration::windows) {
    pending.window = with_next_key(free_windows_.front());
    key = pending.window->key;
    free_windows_.pop_front();
    ++windows_in_use_;
    fabric::Access access = access_for(pending.plan);
    access.local_write = false;
    job.works.push_back({.opcode = Opcode::bind,
                         .local_count = 1,
                         .local = {pending.loan.segment(memory)},
                         .window = *pending.window,
                         .region = &pending.loan.region(),
                         .access = access});
  } else if (!memory.empty()) {
    key = pending.loan.region().remote_key();
  }
  job.message = marshal_call(pending.call, pending.plan, slots_.most(), memory, key);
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
  const bool was_bind = refusal.opcode == Opcode::bind;
  if (was_bind && exposure_->has_fallback) {
    link_.fail({Reason::registration, refusal.error, refusal.detail});
  } else if (const auto found = calls_.find(xid);
             found != calls_.end() && found->second.stage == Stage::sent) {
    --holding_credit_;
    conclude(xid, Error{ErrorCode::undeliverable, refusal.error, refusal.detail}, !was_bind);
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
  if (holding_credit_ >= slots_.available() && granted_ > slots_.available()) {
    slots_.want_more();
  }
  --holding_credit_;
  const bool closed_by_peer =
      pending.window && arrival.invalidated && arrival.invalidated_key == pending.window->key;
  conclude(header.xid,
           unmarshal_reply(header, std::move(body), pending.plan, pending.loan.buffer()),
           !closed_by_peer);
}

void Requester::conclude(Xid xid, Result<Message> outcome, bool window_is_open) {
  Pending& pending = calls_.at(xid);
  if (!pending.window || !window_is_open) {
    finish(xid, std::move(outcome));
    return;
  }
  pending.stage = Stage::revoking;
  auto on_revoked = [this, xid,
                     held = std::move(outcome)](const Result<void, RefusedPost>& posted) mutable {
    if (posted) {
      finish(xid, std::move(held));
    } else {
      // Only the end of the connection can close the window now (RFC 8166 §4.5.4).
      link_.fail({Reason::registration, posted.error().error, posted.error().detail});
    }
  };
  link_.queue.submit({.works = {{.opcode = Opcode::invalidate, .window = *pending.window}},
                      .on_done = std::move(on_revoked)});
}

void Requester::finish(Xid xid, Result<Message> outcome) {
  if (const std::optional<fabric::Window> window = calls_.at(xid).window) {
    free_windows_.push_back(*window);
    --windows_in_use_;
  }
  calls_.erase(xid);
  link_.observer.on_reply(xid, std::move(outcome));
  send_queued();
}

}  // namespace rpcrdma::transport
