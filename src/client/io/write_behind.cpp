#include "client/io/write_behind.hpp"

#include <algorithm>

#include "client/inode/inode.hpp"

namespace rpcrdma::client {
namespace {

/// What an extent costs beyond its bytes, so that tiny writes are bounded too.
constexpr std::size_t kExtentOverhead = 448;

/// A file commits once it holds this fraction of the budget, so that writing goes on meanwhile.
constexpr std::size_t kCommitsPerBudget = 4;

std::size_t cost_of(const ExtentMap& extents) {
  return extents.bytes() + extents.count() * kExtentOverhead;
}

}  // namespace

WriteBehind::WriteBehind(Context& context, DataOps& data_ops, MetadataOps& metadata_ops,
                         ServerAppends& server_appends, WriteBudget& budget, Inode& inode)
    : context_(context),
      data_ops_(data_ops),
      metadata_ops_(metadata_ops),
      server_appends_(server_appends),
      budget_(budget),
      inode_(inode),
      appends_(context.scheduler),
      progress_(context.scheduler),
      commit_timer_(context.scheduler),
      send_timer_(context.scheduler),
      continuation_timer_(context.scheduler) {}

AsyncResult<void> WriteBehind::write(Interruption* interruption, Extent extent, Pace pace,
                                     Receipt* receipt) {
  if (budget_.abandoned >= budget_.limit) {
    const FileResult<void> room = co_await await_abandoned_calls(interruption);
    if (!room) {
      co_return room;
    }
  }
  extent.offset = extent.is_append() ? std::max(extent.offset, end()) : extent.offset;
  expect_rest_of(extent);
  pace = extent.may_continue ? Pace::at_once : pace;  // A flush would wait for the rest.
  for (ReadInFlight* read : inode_.reads) {
    if (read->range.overlaps(extent.range())) {
      read->newer.overwrite(extent.share(read->range));
    }
  }
  const bool had_room = budget_.used < budget_.limit;
  extent.origin = {&context_.journal(), inode_.nodeid, context_.journal().next_serial()};
  extent.save();
  queued_.overwrite(std::move(extent));
  if (receipt != nullptr) {
    receipt->note(Receipt::Outcome::done);
  }
  if (deferred_ && std::exchange(deferred_->changes.modified, std::nullopt)) {
    save_deferred();
  }
  written_lately_ = true;
  idle_ = false;
  advance();
  if (!had_room) {
    const FileResult<void> room = co_await await_room(interruption);
    if (!room && room.error().number != EINTR) {
      co_return room;
    }
  }
  while (pace == Pace::after_flushes && flushers_ > 0 && !interrupted(interruption)) {
    co_await progress_.wait(interruption);
  }
  co_return {};
}

AsyncResult<void> WriteBehind::await_room(Interruption* interruption) {
  FileResult<void> outcome;
  while (outcome && budget_.used >= budget_.limit && !interrupted(interruption)) {
    if (budget_.abandoned >= budget_.limit) {
      outcome = co_await await_abandoned_calls(interruption);
      continue;
    }
    if (budget_.starved++ == 0) {
      for (WriteBehind* holder : budget_.holders) {
        context_.scheduler.post(
            [inode = holder->inode_.shared_from_this()] { inode->writes->advance(); });
      }
    }
    co_await budget_.freed.wait(interruption);
    --budget_.starved;
  }
  co_return outcome;
}

/// Sends one WRITE, and updates the inode's caches from the reply.
AsyncResult<DataWritten> WriteBehind::call_write(const Caller& caller, std::uint64_t offset,
                                                 const Buffer& data, Stability stability,
                                                 Fence fence, const AttributeChanges* changes) {
  const LogicalTime asked = context_.next_time();
  inode_.data.begin_change();
  AsyncResult<DataWritten> call =
      changes != nullptr
          ? data_ops_.write_and_set(caller, inode_.handle, offset, data, *changes, std::move(fence))
          : data_ops_.write(caller, inode_.handle, offset, data, stability, std::move(fence));
  auto written = co_await call;
  inode_.data.end_change(written ? written->attributes : std::nullopt);
  if (written) {
    server_appends_.note_verifier(written->write_verifier);
    inode_.cache.wrote(written->attributes, asked, offset + written->size);
  }
  co_return written;
}

AsyncResult<void> WriteBehind::write_through(const Caller& caller, const Extent& extent) {
  ByteRange rest = extent.range();
  FileResult<void> outcome = co_await await_abandoned_calls(caller.interruption);
  if (outcome) {
    outcome = co_await wait_until_clear(caller.interruption, rest);
  }
  if (!outcome) {
    co_return outcome;
  }
  const auto [in_flight, fence] = begin_call(rest);
  while (outcome && rest.begin < rest.end) {
    const Buffer data =
        extent.data.slice(rest.begin - extent.offset, context_.server.limits().write_size);
    const auto written = co_await call_write(caller, rest.begin, data, Stability::stable, fence);
    if (!written) {
      outcome = written.error();
    } else if (written->stability != Stability::stable) {
      outcome = FileError{EIO};
    } else {
      rest.begin += written->size;
    }
  }
  in_flight->ended = context_.scheduler.now();
  if (outcome) {
    in_flight->accounted_for = true;
  } else {
    abandon(*in_flight, extent.data.size());
    inode_.cache.changed();
  }
  co_return outcome;
}

AsyncResult<void> WriteBehind::flush(Interruption* interruption, Stability goal) {
  if (reached(goal)) {
    co_return {};
  }
  const std::size_t committer = goal == Stability::stable || deferred_ ? 1 : 0;
  ++flushers_;
  committers_ += committer;
  advance();
  while (!reached(goal) && !interrupted(interruption)) {
    co_await progress_.wait(interruption);
  }
  --flushers_;
  committers_ -= committer;
  progress_.notify_all();
  if (!reached(goal)) {
    co_return FileError{EINTR};
  }
  co_return {};
}

AsyncResult<void> WriteBehind::change(Interruption* interruption, const Change& call) {
  const ByteRange everything;
  const FileResult<void> clear = co_await wait_until_clear(interruption, everything);
  if (!clear) {
    co_return clear;
  }
  co_return co_await run_change(call);
}

AsyncResult<void> WriteBehind::run_change(const Change& call) {
  const auto [in_flight, fence] = begin_call(ByteRange());
  const LogicalTime asked = context_.next_time();
  inode_.data.begin_change();
  const auto after = co_await call(fence);
  inode_.data.end_change(after ? *after : std::nullopt);
  in_flight->ended = context_.scheduler.now();
  if (!after) {
    inode_.cache.changed();
    co_return after.error();
  }
  in_flight->accounted_for = true;
  inode_.cache.changed(*after, asked);
  co_return {};
}

AsyncResult<void> WriteBehind::await_known_size(Interruption* interruption) {
  const auto blocks_past_timeout = [this](const InFlightCall& in_flight) {
    return !in_flight.accounted_for && fence_timed_out(in_flight);
  };
  while (!std::ranges::all_of(in_flight_, &InFlightCall::accounted_for)) {
    if (interrupted(interruption)) {
      co_return FileError{EINTR};
    }
    if (std::ranges::any_of(in_flight_, blocks_past_timeout)) {
      co_return FileError{EIO};
    }
    co_await progress_.wait(interruption, kCommitDelay);
  }
  co_return {};
}

PooledVector<Extent> WriteBehind::held(ByteRange range) const {
  PooledVector<Extent> found;
  if (committing_) {
    committing_->extents.collect(range, found);
  }
  unstable_.extents.collect(range, found);
  for (const InFlightCall& in_flight : in_flight_) {
    if (!in_flight.extent.data.empty() && in_flight.extent.range().overlaps(range)) {
      found.push_back(in_flight.extent.share(range));
    }
  }
  queued_.collect(range, found);
  return found;
}

std::uint64_t WriteBehind::end() const {
  std::uint64_t end = std::max(
      {queued_.end(), unstable_.extents.end(), committing_ ? committing_->extents.end() : 0});
  for (const InFlightCall& in_flight : in_flight_) {
    end = std::max(end, in_flight.extent.range().end);
  }
  return end;
}

std::size_t WriteBehind::bytes() const {
  return queued_.bytes() + bytes_in_flight_ + unstable_.extents.bytes() +
         (committing_ ? committing_->extents.bytes() : 0);
}

bool WriteBehind::reached(Stability goal) const {
  return !deferred_ && (goal == Stability::stable ? bytes() == 0 : has_sent_data());
}

std::pair<WriteBehind::InFlightRef, Fence> WriteBehind::begin_call(ByteRange range) {
  const auto in_flight = in_flight_.insert(in_flight_.end(), InFlightCall{.range = range});
  return {in_flight, Fence(
                         &*in_flight,
                         [this, in_flight, keep_alive = inode_.shared_from_this()](void*) {
                           end_call(in_flight);
                         },
                         RecyclingAllocator<InFlightCall>())};
}

void WriteBehind::abandon(InFlightCall& in_flight, std::size_t size) {
  in_flight.accounted_for = false;
  in_flight.abandoned = size + kExtentOverhead;
  budget_.used += in_flight.abandoned;
  budget_.abandoned += in_flight.abandoned;
  budget_.freed.notify_all();  // Writers that wait for room must check whether any can still come.
}

/// Runs when the call's fence is released: the server has run the call, or never will.
void WriteBehind::end_call(InFlightRef in_flight) {
  if (!in_flight->accounted_for) {
    inode_.cache.changed();  // It may have run after the attributes were last fetched.
  }
  budget_.used -= in_flight->abandoned;
  budget_.abandoned -= in_flight->abandoned;
  in_flight_.erase(in_flight);
  advance();
}

/// Waits while abandoned calls fill the whole budget. No timeout frees their memory, so on a soft
/// mount the wait itself times out.
AsyncResult<void> WriteBehind::await_abandoned_calls(Interruption* interruption) {
  const std::optional<Duration>& timeout = context_.settings.soft_timeout;
  const TimePoint start = context_.scheduler.now();
  while (budget_.abandoned >= budget_.limit) {
    if (interrupted(interruption)) {
      co_return FileError{EINTR};
    }
    if (timeout && context_.scheduler.now() - start > *timeout) {
      co_return FileError{EIO};
    }
    co_await budget_.freed.wait(interruption, kCommitDelay);
  }
  co_return {};
}

bool WriteBehind::fenced(ByteRange range) const {
  return std::ranges::any_of(
      in_flight_, [&](const InFlightCall& in_flight) { return in_flight.range.overlaps(range); });
}

bool WriteBehind::fence_timed_out(const InFlightCall& in_flight) const {
  const std::optional<Duration>& timeout = context_.settings.soft_timeout;
  return timeout && in_flight.ended && context_.scheduler.now() - *in_flight.ended > *timeout;
}

/// Waits until no data in the range is held, and no earlier call can still reach the range. An
/// append can reach any.
AsyncResult<void> WriteBehind::wait_until_clear(Interruption* interruption, ByteRange range) {
  const auto blocks_past_timeout = [&](const InFlightCall& in_flight) {
    return in_flight.range.overlaps(range) && fence_timed_out(in_flight);
  };
  while (!interrupted(interruption)) {
    if (!held(range).empty() || deferred_ || has_unplaced_appends()) {
      (void)co_await flush(interruption, Stability::stable);
    } else if (!fenced(range)) {
      co_return {};
    } else if (std::ranges::any_of(in_flight_, blocks_past_timeout)) {
      co_return FileError{EIO};
    } else {
      co_await progress_.wait(interruption, kCommitDelay);
    }
  }
  co_return FileError{EINTR};
}

/// The one place that starts WRITEs and COMMITs. A call that ends at once re-enters this function,
/// which the loop handles.
void WriteBehind::advance() {
  advance_again_ = true;
  if (std::exchange(advancing_, true)) {
    return;
  }
  while (std::exchange(advance_again_, false)) {
    send_queued();
    if (should_commit()) {
      context_.background.spawn(commit(inode_.shared_from_this()));
    }
    if (is_deferred_due()) {
      context_.background.spawn(send_deferred(inode_.shared_from_this()));
    }
  }
  advancing_ = false;
  update_budget_and_timer();
  progress_.notify_all();
}

void WriteBehind::send_queued() {
  if (backing_off_) {
    return;
  }
  const std::size_t write_size = context_.server.limits().write_size;
  const bool send_partial = flushers_ > 0 || send_due_ || budget_.starved > 0;
  while (may_send() && (send_partial || queued_.bytes() >= write_size)) {
    std::optional<Extent> run =
        queued_.take_run(write_size, [this](ByteRange range) { return fenced(range); });
    if (!run) {
      break;
    }
    // If this one WRITE carries all the data, FILE_SYNC saves the COMMIT. A file that is flushed
    // for a stat(2) before any other WRITE is most often about to be closed.
    const bool is_first = !std::exchange(has_sent_, true);
    const bool alone =
        (committers_ > 0 || (flushers_ > 0 && is_first && inode_.holds_write_delegation())) &&
        bytes() == 0;
    const bool stable = alone || resends_ >= kMaxImmediateResends;
    context_.background.spawn(
        send(std::move(*run), stable ? Stability::stable : Stability::unstable));
  }
  send_due_ = send_due_ && !queued_.empty();
}

bool WriteBehind::should_commit() const {
  if (committing_ || unstable_.extents.empty()) {
    return false;
  }
  return budget_.starved > 0 || ((committers_ > 0 || idle_) && has_sent_data()) ||
         cost_of(unstable_.extents) >= budget_.limit / kCommitsPerBudget;
}

void WriteBehind::update_budget_and_timer() {
  const std::size_t cost = bytes_in_flight_ + cost_of(queued_) + cost_of(unstable_.extents) +
                           (committing_ ? cost_of(committing_->extents) : 0) +
                           (deferred_ ? kExtentOverhead : 0);
  budget_.used = budget_.used - std::exchange(charged_, cost) + cost;
  if (budget_.used < budget_.limit) {
    budget_.freed.notify_all();
  }
  if (queued_.empty()) {
    send_timer_.cancel();
  } else if (!send_due_ && !send_timer_.armed()) {
    send_timer_.start(kSendDelay, [inode = inode_.shared_from_this()] {
      inode->writes->send_due_ = true;
      inode->writes->advance();
    });
  }
  if (cost == 0) {
    resends_ = 0;
    backing_off_ = false;
    budget_.holders.erase(this);
    commit_timer_.cancel();
  } else if (!commit_timer_.armed()) {
    budget_.holders.insert(this);
    commit_timer_.start(kCommitDelay,
                        [inode = inode_.shared_from_this()] { inode->writes->on_commit_timer(); });
  }
}

void WriteBehind::on_commit_timer() {
  backing_off_ = false;
  send_due_ = true;
  idle_ = !std::exchange(written_lately_, false);
  const std::size_t before = queued_.bytes();
  for (const InFlightCall& in_flight : in_flight_) {
    if (fence_timed_out(in_flight)) {
      queued_.erase(in_flight_.size() < kMaxInFlight && !queued_.has_appends() ? in_flight.range
                                                                               : ByteRange{});
      give_up_deferred();
    }
  }
  if (queued_.bytes() < before) {
    record_writeback_error(before - queued_.bytes(), EIO);
  }
  advance();
}

/// Sends one extent from the queue, and moves it to `unstable_` unless the reply says that it is
/// stable.
Async<void> WriteBehind::send(Extent extent, Stability stability) {
  const ByteRange range = extent.range();
  unstable_.extents.erase(range);
  if (committing_) {
    committing_->extents.erase(range);
  }
  const bool takes_deferred = !extent.is_append() && stability == Stability::stable &&
                              is_deferred_due() &&
                              extent.writer->credentials == deferred_->caller.credentials;
  const auto [in_flight, fence] = begin_call(takes_deferred ? ByteRange() : range);
  in_flight->extent = extent.share();
  in_flight->accounted_for = true;
  bytes_in_flight_ += extent.data.size();

  FileResult<DataWritten> written = FileError{};
  if (extent.is_append()) {
    written = co_await call_append(extent, fence);
  } else if (takes_deferred) {
    written = co_await write_with_deferred(extent, fence);
  } else {
    written = co_await call_write(*extent.writer, range.begin, extent.data, stability, fence);
  }

  bytes_in_flight_ -= extent.data.size();
  in_flight->extent = {};
  in_flight->ended = context_.scheduler.now();
  if (written) {
    const std::uint64_t end = range.begin + written->size;
    failing_ = false;
    check_write_verifier(written->write_verifier);
    if (written->stability == Stability::unstable) {
      unstable_.extents.overwrite(extent.keep({.end = end}));
    }
    if (end < range.end) {
      queued_.underlay(extent.keep({.begin = end}));
      send_due_ = true;
    }
    if (extent.is_append()) {
      follow_append(end, written->attributes);
    }
  } else {
    abandon(*in_flight, extent.data.size());
    record_writeback_error(extent.data.size(), written.error().number);
  }
  extent.saved.erase();  // Before the fence lets newer data go.
  advance();
}

/// Commits all unstable data. It is freed if the write verifier still matches, and queued again
/// otherwise.
Async<void> WriteBehind::commit([[maybe_unused]] std::shared_ptr<Inode> keep_alive) {
  committing_ = Batch{std::exchange(unstable_.extents, {}), unstable_.write_verifier};
  const std::shared_ptr<const Caller> writer = committing_->extents.front().writer;

  const LogicalTime asked = context_.next_time();
  const auto committed = co_await data_ops_.commit(*writer, inode_.handle);

  const Batch batch = *std::exchange(committing_, std::nullopt);
  if (committed) {
    inode_.cache.observe(committed->attributes, asked);
    check_write_verifier(committed->write_verifier);
    if (committed->write_verifier != batch.write_verifier) {
      resend(batch.extents);
    } else {
      resends_ = 0;
    }
  } else {
    record_writeback_error(batch.extents.bytes(), committed.error().number);
  }
  advance();
}

}  // namespace rpcrdma::client
