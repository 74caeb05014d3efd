#include "lib/transport/rdma/queues/send_queue.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "support/errors.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;
using fabric::Opcode;

/// What is tried, in turn, for a chain that an idle device refuses.
struct Retry {
  Duration delay;
  std::uint32_t max_length;
};
constexpr std::array<Retry, 4> kRetries{
    {{1ms, 1U << 20}, {4ms, 1U << 16}, {16ms, 4096}, {64ms, 4096}}};

bool is_send(Opcode opcode) {
  return opcode == Opcode::send || opcode == Opcode::send_with_invalidate;
}

std::string_view verb_name(Opcode opcode) {
  switch (opcode) {
    case Opcode::rdma_read:
      return "an RDMA Read";
    case Opcode::rdma_write:
      return "an RDMA Write";
    case Opcode::bind_mw:
      return "a window bind";
    case Opcode::local_inv:
      return "a window invalidation";
    case Opcode::send:
    case Opcode::send_with_invalidate:
      break;
  }
  return "a Send";
}

/// Rebuilds the WRs from `first` on with one SGE each, and short transfers.
void simplify(WrList& wrs, std::size_t first, std::uint32_t max_length) {
  const WrList rest(wrs.begin() + static_cast<std::ptrdiff_t>(first), wrs.end());
  wrs.resize(first);
  for (const fabric::WorkRequest& wr : rest) {
    if (is_mw_operation(wr.opcode) || wr.num_sge == 0) {
      wrs.push_back(wr);
    } else {
      plan_transfer(wr.opcode, wr.sges(), {&wr.remote, 1}, {1, max_length}, wrs);
    }
  }
}

}  // namespace

SendQueue::SendQueue(Scheduler& scheduler, fabric::Endpoint& endpoint, MessageBuffers& buffers,
                     Waits& waits, Limits limits)
    : endpoint_(endpoint),
      buffers_(buffers),
      limits_(limits),
      reads_(waits),
      others_(waits),
      retry_(scheduler),
      flush_(scheduler, [this] { flush(); }) {}

void SendQueue::plan(WrChain& chain, Opcode opcode, std::span<const fabric::Sge> local,
                     std::span<const fabric::RdmaSegment> remote) const {
  const fabric::DeviceInfo& device = endpoint_.device();
  const std::uint32_t max_sges =
      opcode == Opcode::rdma_read ? device.max_read_sge : device.max_send_sge;
  plan_transfer(opcode, local, remote,
                {std::max(max_sges, 1U), std::max(device.max_transfer_size, 1U)}, chain.wrs);
}

void SendQueue::submit(WrChain& chain, WrChain::Ending ending) {
  chain.ending_ = ending;
  chain.steps_ = chain.wrs.size() + (ending == WrChain::Ending::none ? 0 : 1);
  chain.posted_ = 0;
  invariant(chain.is_queued(), "a WR chain has something to post");
  const bool reads = !chain.wrs.empty() && chain.wrs.front().opcode == Opcode::rdma_read;
  (reads ? reads_ : others_).chains.push_back(chain);
  if (refused_ == nullptr) {
    flush_.request();
  }
}

void SendQueue::on_completed(std::size_t count) {
  for (; count > 0 && !stopped_; --count) {
    invariant(!outstanding_.empty(), "only posted work completes");
    const Outstanding done = outstanding_.front();
    outstanding_.pop_front();
    reads_outstanding_ -= done.opcode == Opcode::rdma_read ? 1 : 0;
    transfers_completed_ += is_mw_operation(done.opcode) ? 0U : 1U;
    bytes_completed_ += done.memory.length;
    if (is_send(done.opcode)) {
      buffers_.give_back(done.memory);
    }
    if (done.to_report != nullptr) {
      done.to_report->on_completed();
    }
  }
  if (!stopped_ && !(reads_.chains.empty() && others_.chains.empty())) {
    flush_.request();
  }
}

void SendQueue::stop() {
  stopped_ = true;
  retry_.cancel();
  flush_.cancel();
}

bool SendQueue::idle() const {
  return outstanding_.empty() && reads_.chains.empty() && others_.chains.empty();
}

QuotaTable::Progress SendQueue::progress() const {
  const std::optional<std::uint64_t> moved = endpoint_.bytes_moved();
  if (moved || outstanding_.empty()) {
    return {.moved = moved.value_or(bytes_completed_)};
  }
  return {.moved = bytes_completed_, .step = outstanding_.front().memory.length};
}

void SendQueue::flush() {
  if (stopped_) {
    return;
  }
  // The backlogs take turns at going first, or a shallow queue would serve only one.
  reads_first_ = refused_ != nullptr ? refused_ == &reads_ : !reads_first_;
  refused_ = nullptr;
  retry_.cancel();
  flush_.cancel();
  drain(reads_first_ ? reads_ : others_);
  if (refused_ == nullptr) {
    drain(reads_first_ ? others_ : reads_);
  }
  if (refused_ != nullptr && outstanding_.empty()) {
    const std::size_t tried = refused_->chains.front().refusals_when_idle_;
    retry_.start(tried < kRetries.size() ? kRetries[tried].delay : Duration(),
                 [this] { retry_refused(); });
  }
}

void SendQueue::drain(Backlog& backlog) {
  while (!backlog.chains.empty()) {
    Batch batch;
    std::optional<Shortage> shortage = gather(backlog, batch);
    if (!batch.empty()) {
      const fabric::PostResult outcome = endpoint_.post({batch.data(), batch.size()});
      for (const fabric::WorkRequest& wr : std::span(batch.data(), outcome.posted)) {
        note_posted(backlog, wr);
      }
      if (outcome.posted < batch.size()) {
        refused_ = &backlog;
        refusal_error_ = outcome.error;
        shortage = Shortage::device;
      }
    }
    if (shortage) {
      backlog.account.stopped(*shortage, backlog.chains.size());
      return;
    }
  }
  backlog.account.moving();
}

/// Fills the batch from the front of the backlog, and says what is short if that ends it.
std::optional<Shortage> SendQueue::gather(Backlog& backlog, Batch& batch) {
  const std::size_t queue_room = limits_.depth - outstanding_.size();
  const std::size_t read_room =
      &backlog == &reads_ ? limits_.read_depth - reads_outstanding_ : queue_room;
  const std::size_t room = std::min({queue_room, read_room, kMaxBatch});
  for (WrChain& chain : backlog.chains) {
    if (could_run_twice(chain, batch)) {
      return Shortage::send_queue;
    }
    for (std::size_t step = chain.posted_; step < chain.steps_; ++step) {
      if (batch.size() == room) {
        if (room == queue_room) {
          return Shortage::send_queue;
        }
        return room == read_room ? std::optional(Shortage::read_depth) : std::nullopt;
      }
      if (step < chain.wrs.size()) {
        batch.push_back(chain.wrs[step]);
      } else if (load_message(chain)) {
        fabric::WorkRequest& send = batch.emplace_back();
        send.opcode = send_opcode(chain);
        send.num_sge = 1;
        send.sg_list[0] = chain.send_buffer_;
        send.remote.rkey = chain.rkey_to_invalidate.value_or(0);
      } else {
        return Shortage::send_buffer;
      }
    }
  }
  return std::nullopt;
}

/// Binds and invalidates come first in their chain. Posted on an empty send queue, they follow no
/// packet that the device could retransmit.
bool SendQueue::could_run_twice(const WrChain& chain, const Batch& batch) const {
  return chain.posted_ < chain.wrs.size() && is_mw_operation(chain.wrs[chain.posted_].opcode) &&
         !(outstanding_.empty() && batch.empty()) && endpoint_.device().repeats_mw_operations;
}

/// Encodes the chain's message into a send buffer, unless it has one. False if none is free.
bool SendQueue::load_message(WrChain& chain) {
  if (chain.send_buffer_.data != nullptr) {
    return true;
  }
  const std::optional<fabric::Sge> buffer = buffers_.take_for_send();
  if (!buffer) {
    return false;
  }
  const std::size_t size = chain.header.size() + chain.message.size();
  invariant(size <= buffer->length, "a message fits the inline threshold");
  chain.message.copy_to(encode_header(chain.header, buffer->data));
  clear(chain.message.body);
  chain.send_buffer_ = {buffer->data, static_cast<std::uint32_t>(size), buffer->lkey};
  return true;
}

Opcode SendQueue::send_opcode(const WrChain& chain) const {
  return chain.rkey_to_invalidate && !plain_sends_only_ ? Opcode::send_with_invalidate
                                                        : Opcode::send;
}

/// `wr` is the next of the backlog's first chain.
void SendQueue::note_posted(Backlog& backlog, const fabric::WorkRequest& wr) {
  WrChain& chain = backlog.chains.front();
  Outstanding posted{.opcode = wr.opcode};
  if (is_send(wr.opcode)) {
    posted.memory = std::exchange(chain.send_buffer_, {});
  } else {
    posted.memory.length = wr.remote.length;
    reads_outstanding_ += wr.opcode == Opcode::rdma_read ? 1 : 0;
  }
  chain.refusals_when_idle_ = 0;
  if (++chain.posted_ == chain.steps_) {
    posted.to_report = chain.ending_ == WrChain::Ending::unreported_send ? nullptr : &chain;
    chain.wrs.clear();
    backlog.chains.pop_front();
  }
  outstanding_.push_back(posted);
}

void SendQueue::retry_refused() {
  WrChain& chain = refused_->chains.front();
  const bool was_send = chain.posted_ == chain.wrs.size();
  const Opcode opcode = was_send ? send_opcode(chain) : chain.wrs[chain.posted_].opcode;
  if (chain.refusals_when_idle_ < kRetries.size()) {
    plain_sends_only_ |= opcode == Opcode::send_with_invalidate;
    chain.rkey_to_invalidate.reset();
    chain.steps_ -= chain.wrs.size();
    simplify(chain.wrs, chain.posted_, kRetries[chain.refusals_when_idle_++].max_length);
    chain.steps_ += chain.wrs.size();
    flush();
    return;
  }
  std::exchange(refused_, nullptr)->chains.pop_front();
  if (chain.send_buffer_.data != nullptr) {
    buffers_.give_back(std::exchange(chain.send_buffer_, {}));
  }
  chain.wrs.clear();
  chain.steps_ = chain.refusals_when_idle_ = 0;
  chain.on_refused({opcode, refusal_error_,
                    fmt::format("{} refuses to post {}: {}", endpoint_.device().name,
                                verb_name(opcode), describe_errno(refusal_error_))});
  flush();
}

}  // namespace rpcrdma::transport
