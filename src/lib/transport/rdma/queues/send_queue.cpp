#include "lib/transport/rdma/queues/send_queue.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "support/errors.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;
using fabric::Opcode;

/// What is tried, in turn, for a job that an idle device refuses.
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
    case Opcode::read:
      return "an RDMA Read";
    case Opcode::write:
      return "an RDMA Write";
    case Opcode::bind:
      return "a window bind";
    case Opcode::invalidate:
      return "a window invalidation";
    case Opcode::send:
    case Opcode::send_with_invalidate:
      break;
  }
  return "a Send";
}

/// Recasts the works from `first` on with one local segment each, short transfers and plain Sends.
void simplify(std::vector<fabric::Work>& works, std::size_t first, std::uint32_t max_length) {
  const std::vector rest(works.begin() + static_cast<std::ptrdiff_t>(first), works.end());
  works.resize(first);
  for (const fabric::Work& work : rest) {
    if ((work.opcode == Opcode::read || work.opcode == Opcode::write) && work.local_count > 0) {
      plan_transfer(work.opcode, work.segments(), {&work.remote, 1}, {1, max_length}, works);
    } else {
      works.push_back(work);
      works.back().opcode = is_send(work.opcode) ? Opcode::send : work.opcode;
    }
  }
}

std::uint64_t bytes_carried_by(const fabric::Work& work) {
  std::uint64_t total = 0;
  for (const fabric::LocalSegment& segment : work.segments()) {
    total += segment.length;
  }
  return is_window_work(work.opcode) ? 0 : total;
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

void SendQueue::plan(Job& job, Opcode opcode, std::span<const fabric::LocalSegment> local,
                     std::span<const fabric::RemoteSegment> remote) const {
  const fabric::DeviceInfo& device = endpoint_.device();
  const std::uint32_t max_segments =
      opcode == Opcode::read ? device.max_read_segments : device.max_write_segments;
  plan_transfer(opcode, local, remote,
                {std::max(max_segments, 1U), std::max(device.max_transfer_size, 1U)}, job.works);
}

void SendQueue::submit(Job job) {
  if (!job.message.empty()) {
    job.works.push_back({.opcode = job.key_to_invalidate && !plain_sends_only_
                                       ? Opcode::send_with_invalidate
                                       : Opcode::send,
                         .remote = {.key = job.key_to_invalidate.value_or(0)}});
  }
  invariant(!job.works.empty(), "a job has something to post");
  Lane& lane = job.works.front().opcode == Opcode::read ? reads_ : others_;
  lane.jobs.push_back(std::make_shared<Active>(Active{std::move(job)}));
  if (refused_ == nullptr) {
    pump();
  }
}

void SendQueue::on_completed(std::size_t count) {
  for (; count > 0 && !stopped_; --count) {
    invariant(!outstanding_.empty(), "only posted work completes");
    const std::shared_ptr<Active> active = std::move(outstanding_.front());
    outstanding_.pop_front();
    const fabric::Work& work = active->job.works[active->completed++];
    reads_outstanding_ -= work.opcode == Opcode::read ? 1 : 0;
    transfers_completed_ += is_window_work(work.opcode) ? 0U : 1U;
    bytes_completed_ += bytes_carried_by(work);
    if (is_send(work.opcode)) {
      buffers_.give_back(work.local[0]);
    }
    if (active->completed == active->job.works.size() && active->job.on_done) {
      active->job.on_done({});
    }
  }
  pump();
}

void SendQueue::stop() {
  stopped_ = true;
  retry_.cancel();
}

bool SendQueue::idle() const {
  return outstanding_.empty() && reads_.jobs.empty() && others_.jobs.empty();
}

Shares::Progress SendQueue::progress() const {
  const std::optional<std::uint64_t> moved = endpoint_.bytes_moved();
  if (moved || outstanding_.empty()) {
    return {.moved = moved.value_or(bytes_completed_)};
  }
  const Active& oldest = *outstanding_.front();
  return {.moved = bytes_completed_, .step = bytes_carried_by(oldest.job.works[oldest.completed])};
}

void SendQueue::pump() {
  if (stopped_) {
    return;
  }
  // The lanes take turns at going first, or a shallow queue would serve only one.
  reads_first_ = refused_ != nullptr ? refused_ == &reads_ : !reads_first_;
  refused_ = nullptr;
  retry_.cancel();
  drain(reads_first_ ? reads_ : others_);
  if (refused_ == nullptr) {
    drain(reads_first_ ? others_ : reads_);
  }
  if (refused_ != nullptr && outstanding_.empty()) {
    const std::size_t tried = refused_->jobs.front()->refusals_when_idle;
    retry_.start(tried < kRetries.size() ? kRetries[tried].delay : Duration(),
                 [this] { retry_refused(); });
  }
}

void SendQueue::drain(Lane& lane) {
  while (!lane.jobs.empty()) {
    if (const std::optional<Shortage> shortage = post_more(lane)) {
      lane.account.stopped(*shortage, lane.jobs.size());
      return;
    }
  }
  lane.account.moving();
}

/// Posts what fits of the lane's first job, or says why nothing more can go.
std::optional<Shortage> SendQueue::post_more(Lane& lane) {
  const std::shared_ptr<Active> active = lane.jobs.front();
  std::vector<fabric::Work>& works = active->job.works;
  std::size_t count = std::min(works.size() - active->posted, limits_.depth - outstanding_.size());
  if (count == 0 || could_run_twice(works[active->posted])) {
    return Shortage::send_queue;
  }
  if (&lane == &reads_) {
    count = std::min(count, limits_.read_depth - reads_outstanding_);
  } else if (active->posted + count == works.size() && !load_message(*active)) {
    --count;
  }
  if (count == 0) {
    return &lane == &reads_ ? Shortage::read_depth : Shortage::send_buffer;
  }

  const fabric::PostOutcome outcome =
      endpoint_.post(std::span(works).subspan(active->posted, count));
  outstanding_.insert(outstanding_.end(), outcome.posted, active);
  reads_outstanding_ += &lane == &reads_ ? outcome.posted : 0;
  active->posted += outcome.posted;
  if (outcome.posted > 0) {
    active->refusals_when_idle = 0;
  }
  if (outcome.posted < count) {
    refused_ = &lane;
    refusal_error_ = outcome.error;
    return Shortage::device;
  }
  if (active->posted == works.size()) {
    lane.jobs.pop_front();
  }
  return std::nullopt;
}

/// Window work leads its job, so on an empty queue no retransmission can reach back to it.
bool SendQueue::could_run_twice(const fabric::Work& work) const {
  return is_window_work(work.opcode) && !outstanding_.empty() &&
         endpoint_.device().repeats_window_work;
}

/// Moves the job's message, if it still has one, into a send buffer. False if none is free.
bool SendQueue::load_message(Active& active) {
  Job& job = active.job;
  if (job.message.empty()) {
    return true;
  }
  std::optional<fabric::LocalSegment> buffer = buffers_.take_for_send();
  if (!buffer) {
    return false;
  }
  invariant(job.message.size() <= buffer->length, "a message fits the inline threshold");
  buffer->length = static_cast<std::uint32_t>(job.message.size());
  std::ranges::copy(std::exchange(job.message, {}).bytes(), buffer->data);
  job.works.back().local[0] = *buffer;
  job.works.back().local_count = 1;
  return true;
}

void SendQueue::retry_refused() {
  const std::shared_ptr<Active> active = refused_->jobs.front();
  Job& job = active->job;
  if (active->refusals_when_idle < kRetries.size()) {
    plain_sends_only_ |= job.works[active->posted].opcode == Opcode::send_with_invalidate;
    simplify(job.works, active->posted, kRetries[active->refusals_when_idle++].max_length);
    pump();
    return;
  }
  std::exchange(refused_, nullptr)->jobs.pop_front();
  if (const fabric::Work& last = job.works.back(); is_send(last.opcode) && last.local_count > 0) {
    buffers_.give_back(last.local[0]);
  }
  if (job.on_done) {
    const Opcode opcode = job.works[active->posted].opcode;
    job.on_done(RefusedPost{opcode, refusal_error_,
                            fmt::format("{} refuses to post {}: {}", endpoint_.device().name,
                                        verb_name(opcode), describe_errno(refusal_error_))});
  }
  if (refused_ == nullptr) {
    pump();
  }
}

}  // namespace rpcrdma::transport
