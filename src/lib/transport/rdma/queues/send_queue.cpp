#include "lib/transport/rdma/queues/send_queue.hpp"

#include <fmt/core.h>

#include <algorithm>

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

/// Rebuilds the WRs from `first` on with one SGE each, short transfers and plain Sends.
void simplify(std::vector<fabric::WorkRequest>& wrs, std::size_t first, std::uint32_t max_length) {
  const std::vector rest(wrs.begin() + static_cast<std::ptrdiff_t>(first), wrs.end());
  wrs.resize(first);
  for (const fabric::WorkRequest& wr : rest) {
    if ((wr.opcode == Opcode::rdma_read || wr.opcode == Opcode::rdma_write) && wr.num_sge > 0) {
      plan_transfer(wr.opcode, wr.sges(), {&wr.remote, 1}, {1, max_length}, wrs);
    } else {
      wrs.push_back(wr);
      wrs.back().opcode = is_send(wr.opcode) ? Opcode::send : wr.opcode;
    }
  }
}

std::uint64_t bytes_carried_by(const fabric::WorkRequest& wr) {
  std::uint64_t total = 0;
  for (const fabric::Sge& sge : wr.sges()) {
    total += sge.length;
  }
  return is_mw_operation(wr.opcode) ? 0 : total;
}

}  // namespace

SendQueue::SendQueue(Scheduler& scheduler, fabric::Endpoint& endpoint, MessageBuffers& buffers,
                     Waits& waits, Limits limits)
    : endpoint_(endpoint),
      buffers_(buffers),
      limits_(limits),
      reads_(waits),
      others_(waits),
      retry_(scheduler) {}

void SendQueue::plan(WrChain& chain, Opcode opcode, std::span<const fabric::Sge> local,
                     std::span<const fabric::RdmaSegment> remote) const {
  const fabric::DeviceInfo& device = endpoint_.device();
  const std::uint32_t max_sges =
      opcode == Opcode::rdma_read ? device.max_read_sge : device.max_send_sge;
  plan_transfer(opcode, local, remote,
                {std::max(max_sges, 1U), std::max(device.max_transfer_size, 1U)}, chain.wrs);
}

void SendQueue::submit(WrChain chain) {
  if (!chain.message.empty()) {
    chain.wrs.push_back({.opcode = chain.rkey_to_invalidate && !plain_sends_only_
                                       ? Opcode::send_with_invalidate
                                       : Opcode::send,
                         .remote = {.rkey = chain.rkey_to_invalidate.value_or(0)}});
  }
  invariant(!chain.wrs.empty(), "a WR chain has something to post");
  Backlog& backlog = chain.wrs.front().opcode == Opcode::rdma_read ? reads_ : others_;
  backlog.chains.push_back(std::make_shared<QueuedChain>(QueuedChain{std::move(chain)}));
  if (refused_ == nullptr) {
    pump();
  }
}

void SendQueue::on_completed(std::size_t count) {
  for (; count > 0 && !stopped_; --count) {
    invariant(!outstanding_.empty(), "only posted work completes");
    const std::shared_ptr<QueuedChain> queued = std::move(outstanding_.front());
    outstanding_.pop_front();
    const fabric::WorkRequest& wr = queued->chain.wrs[queued->completed++];
    reads_outstanding_ -= wr.opcode == Opcode::rdma_read ? 1 : 0;
    transfers_completed_ += is_mw_operation(wr.opcode) ? 0U : 1U;
    bytes_completed_ += bytes_carried_by(wr);
    if (is_send(wr.opcode)) {
      buffers_.give_back(wr.sg_list[0]);
    }
    if (queued->completed == queued->chain.wrs.size() && queued->chain.on_done) {
      queued->chain.on_done({});
    }
  }
  pump();
}

void SendQueue::stop() {
  stopped_ = true;
  retry_.cancel();
}

bool SendQueue::idle() const {
  return outstanding_.empty() && reads_.chains.empty() && others_.chains.empty();
}

QuotaTable::Progress SendQueue::progress() const {
  const std::optional<std::uint64_t> moved = endpoint_.bytes_moved();
  if (moved || outstanding_.empty()) {
    return {.moved = moved.value_or(bytes_completed_)};
  }
  const QueuedChain& oldest = *outstanding_.front();
  return {.moved = bytes_completed_, .step = bytes_carried_by(oldest.chain.wrs[oldest.completed])};
}

void SendQueue::pump() {
  if (stopped_) {
    return;
  }
  // The backlogs take turns at going first, or a shallow queue would serve only one.
  reads_first_ = refused_ != nullptr ? refused_ == &reads_ : !reads_first_;
  refused_ = nullptr;
  retry_.cancel();
  drain(reads_first_ ? reads_ : others_);
  if (refused_ == nullptr) {
    drain(reads_first_ ? others_ : reads_);
  }
  if (refused_ != nullptr && outstanding_.empty()) {
    const std::size_t tried = refused_->chains.front()->refusals_when_idle;
    retry_.start(tried < kRetries.size() ? kRetries[tried].delay : Duration(),
                 [this] { retry_refused(); });
  }
}

void SendQueue::drain(Backlog& backlog) {
  while (!backlog.chains.empty()) {
    if (const std::optional<Shortage> shortage = post_more(backlog)) {
      backlog.account.stopped(*shortage, backlog.chains.size());
      return;
    }
  }
  backlog.account.moving();
}

/// Posts what fits of the backlog's first chain, or says why nothing more can go.
std::optional<Shortage> SendQueue::post_more(Backlog& backlog) {
  const std::shared_ptr<QueuedChain> queued = backlog.chains.front();
  std::vector<fabric::WorkRequest>& wrs = queued->chain.wrs;
  std::size_t count = std::min(wrs.size() - queued->posted, limits_.depth - outstanding_.size());
  if (count == 0 || could_run_twice(wrs[queued->posted])) {
    return Shortage::send_queue;
  }
  if (&backlog == &reads_) {
    count = std::min(count, limits_.read_depth - reads_outstanding_);
  } else if (queued->posted + count == wrs.size() && !load_message(*queued)) {
    --count;
  }
  if (count == 0) {
    return &backlog == &reads_ ? Shortage::read_depth : Shortage::send_buffer;
  }

  const fabric::PostResult outcome = endpoint_.post(std::span(wrs).subspan(queued->posted, count));
  outstanding_.insert(outstanding_.end(), outcome.posted, queued);
  reads_outstanding_ += &backlog == &reads_ ? outcome.posted : 0;
  queued->posted += outcome.posted;
  if (outcome.posted > 0) {
    queued->refusals_when_idle = 0;
  }
  if (outcome.posted < count) {
    refused_ = &backlog;
    refusal_error_ = outcome.error;
    return Shortage::device;
  }
  if (queued->posted == wrs.size()) {
    backlog.chains.pop_front();
  }
  return std::nullopt;
}

/// Binds and invalidates come first in their chain. Posted on an empty send queue, they follow no
/// packet that the device could retransmit.
bool SendQueue::could_run_twice(const fabric::WorkRequest& wr) const {
  return is_mw_operation(wr.opcode) && !outstanding_.empty() &&
         endpoint_.device().repeats_mw_operations;
}

/// Moves the chain's message, if it still has one, into a send buffer. False if none is free.
bool SendQueue::load_message(QueuedChain& queued) {
  WrChain& chain = queued.chain;
  if (chain.message.empty()) {
    return true;
  }
  std::optional<fabric::Sge> buffer = buffers_.take_for_send();
  if (!buffer) {
    return false;
  }
  invariant(chain.message.size() <= buffer->length, "a message fits the inline threshold");
  buffer->length = static_cast<std::uint32_t>(chain.message.size());
  std::ranges::copy(std::exchange(chain.message, {}).bytes(), buffer->data);
  chain.wrs.back().sg_list[0] = *buffer;
  chain.wrs.back().num_sge = 1;
  return true;
}

void SendQueue::retry_refused() {
  const std::shared_ptr<QueuedChain> queued = refused_->chains.front();
  WrChain& chain = queued->chain;
  if (queued->refusals_when_idle < kRetries.size()) {
    plain_sends_only_ |= chain.wrs[queued->posted].opcode == Opcode::send_with_invalidate;
    simplify(chain.wrs, queued->posted, kRetries[queued->refusals_when_idle++].max_length);
    pump();
    return;
  }
  std::exchange(refused_, nullptr)->chains.pop_front();
  if (const fabric::WorkRequest& last = chain.wrs.back();
      is_send(last.opcode) && last.num_sge > 0) {
    buffers_.give_back(last.sg_list[0]);
  }
  if (chain.on_done) {
    const Opcode opcode = chain.wrs[queued->posted].opcode;
    chain.on_done(PostFailure{opcode, refusal_error_,
                              fmt::format("{} refuses to post {}: {}", endpoint_.device().name,
                                          verb_name(opcode), describe_errno(refusal_error_))});
  }
  if (refused_ == nullptr) {
    pump();
  }
}

}  // namespace rpcrdma::transport
