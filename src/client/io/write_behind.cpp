#include "client/io/write_behind.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "client/inode/inode.hpp"
#include "support/errors.hpp"

namespace rpcrdma::client {
namespace {

/// What an extent costs beyond its bytes, so that tiny writes are bounded too.
constexpr std::size_t kExtentOverhead = 192;

/// A file commits once it holds this fraction of the budget, so that writing goes on meanwhile.
constexpr std::size_t kCommitsPerBudget = 4;

std::size_t cost_of(const ExtentMap& extents) {
  return extents.bytes() + extents.count() * kExtentOverhead;
}

}  // namespace

WriteBehind::WriteBehind(Context& context, WriteBudget& budget, Node& node)
    : context_(context),
      budget_(budget),
      node_(node),
      appends_(context.scheduler),
      progress_(context.scheduler),
      timer_(context.scheduler),
      send_timer_(context.scheduler) {}

Pending<void> WriteBehind::write(Interruption* interruption, Extent extent, Pace pace) {
  if (budget_.abandoned >= budget_.limit) {
    const Outcome<void> hopeful = co_await outwait_abandoned(interruption);
    if (!hopeful) {
      co_return hopeful;
    }
  }
  for (ReadInFlight* read : node_.reads) {
    if (read->range.overlaps(extent.range())) {
      read->newer.overwrite(extent.share(read->range));
    }
  }
  const bool had_room = budget_.used < budget_.limit;
  queued_.overwrite(std::move(extent));
  written_lately_ = true;
  idle_ = false;
  advance();
  if (!had_room) {
    const Outcome<void> room = co_await await_room(interruption);
    if (!room && room.error().number != EINTR) {
      co_return room;
    }
  }
  while (pace == Pace::after_flushes && flushers_ > 0 && !interrupted(interruption)) {
    co_await progress_.wait(interruption);
  }
  co_return {};
}

Pending<void> WriteBehind::await_room(Interruption* interruption) {
  Outcome<void> outcome;
  while (outcome && budget_.used >= budget_.limit && !interrupted(interruption)) {
    if (budget_.abandoned >= budget_.limit) {
      outcome = co_await outwait_abandoned(interruption);
      continue;
    }
    if (budget_.starved++ == 0) {
      for (WriteBehind* holder : budget_.holders) {
        context_.scheduler.post(
            [node = holder->node_.shared_from_this()] { node->writes->advance(); });
      }
    }
    co_await budget_.freed.wait(interruption);
    --budget_.starved;
  }
  co_return outcome;
}

/// One WRITE, whose reply the node's caches take in.
Pending<DataWritten> WriteBehind::call_write(const Caller& caller, std::uint64_t offset,
                                             const Buffer& data, Stability stability, Fence fence) {
  const Ticket asked = context_.ticket();
  node_.data.begin_change();
  auto written = co_await context_.protocol.write(caller, node_.handle, offset, data, stability,
                                                  std::move(fence));
  node_.data.end_change(written ? written->attributes : std::nullopt);
  if (written) {
    node_.cache.wrote(written->attributes, asked, offset + written->size);
  }
  co_return written;
}

Pending<void> WriteBehind::write_through(const Caller& caller, const Extent& extent) {
  ByteRange rest = extent.range();
  Outcome<void> outcome = co_await outwait_abandoned(caller.interruption);
  if (outcome) {
    outcome = co_await wait_until_clear(caller.interruption, rest);
  }
  if (!outcome) {
    co_return outcome;
  }
  const auto [flight, fence] = take_off(rest);
  while (outcome && rest.begin < rest.end) {
    const Buffer data =
        extent.data.slice(rest.begin - extent.offset, context_.protocol.limits().write_size);
    const auto written = co_await call_write(caller, rest.begin, data, Stability::stable, fence);
    if (!written) {
      outcome = written.error();
    } else if (written->stability != Stability::stable) {
      outcome = Failure{EIO};
    } else {
      rest.begin += written->size;
    }
  }
  flight->ended = context_.scheduler.now();
  if (outcome) {
    flight->accounted_for = true;
  } else {
    abandon(*flight, extent.data.size());
    node_.cache.changed();
  }
  co_return outcome;
}

Pending<void> WriteBehind::flush(Interruption* interruption, Stability goal) {
  if (reached(goal)) {
    co_return {};
  }
  const std::size_t committer = goal == Stability::stable ? 1 : 0;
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
    co_return Failure{EINTR};
  }
  co_return {};
}

Pending<void> WriteBehind::change(Interruption* interruption, const Change& call) {
  const ByteRange everything;
  const Outcome<void> clear = co_await wait_until_clear(interruption, everything);
  if (!clear) {
    co_return clear;
  }
  const auto [flight, fence] = take_off(everything);
  const Ticket asked = context_.ticket();
  node_.data.begin_change();
  const auto after = co_await call(fence);
  node_.data.end_change(after ? *after : std::nullopt);
  flight->ended = context_.scheduler.now();
  if (!after) {
    node_.cache.changed();
    co_return after.error();
  }
  flight->accounted_for = true;
  node_.cache.changed(*after, asked);
  co_return {};
}

Pending<void> WriteBehind::await_known_size(Interruption* interruption) {
  const auto hopelessly_blocks = [this](const Flight& flight) {
    return !flight.accounted_for && hopeless(flight);
  };
  while (!std::ranges::all_of(flights_, &Flight::accounted_for)) {
    if (interrupted(interruption)) {
      co_return Failure{EINTR};
    }
    if (std::ranges::any_of(flights_, hopelessly_blocks)) {
      co_return Failure{EIO};
    }
    co_await progress_.wait(interruption, kDelay);
  }
  co_return {};
}

std::vector<Extent> WriteBehind::held(ByteRange range) const {
  std::vector<Extent> found;
  if (committing_) {
    committing_->extents.collect(range, found);
  }
  unstable_.extents.collect(range, found);
  for (const Flight& flight : flights_) {
    if (!flight.carried.data.empty() && flight.range.overlaps(range)) {
      found.push_back(flight.carried.share(range));
    }
  }
  queued_.collect(range, found);
  return found;
}

std::uint64_t WriteBehind::end() const {
  std::uint64_t end = std::max(
      {queued_.end(), unstable_.extents.end(), committing_ ? committing_->extents.end() : 0});
  for (const Flight& flight : flights_) {
    end = std::max(end, flight.carried.range().end);
  }
  return end;
}

std::size_t WriteBehind::bytes() const {
  return queued_.bytes() + bytes_in_flight_ + unstable_.extents.bytes() +
         (committing_ ? committing_->extents.bytes() : 0);
}

bool WriteBehind::reached(Stability goal) const {
  return goal == Stability::stable ? bytes() == 0 : queued_.empty() && bytes_in_flight_ == 0;
}

std::pair<WriteBehind::FlightRef, Fence> WriteBehind::take_off(ByteRange range) {
  const auto flight = flights_.insert(flights_.end(), Flight{.range = range});
  return {flight, Fence(&*flight, [this, flight, keep_alive = node_.shared_from_this()](void*) {
            settle(flight);
          })};
}

void WriteBehind::abandon(Flight& flight, std::size_t size) {
  flight.accounted_for = false;
  flight.abandoned = size + kExtentOverhead;
  budget_.used += flight.abandoned;
  budget_.abandoned += flight.abandoned;
  budget_.freed.notify_all();  // Those who wait for room may now be waiting in vain.
}

/// The server has run the call, or never will.
void WriteBehind::settle(FlightRef flight) {
  if (!flight->accounted_for) {
    node_.cache.changed();  // It may have run after the attributes were last fetched.
  }
  budget_.used -= flight->abandoned;
  budget_.abandoned -= flight->abandoned;
  flights_.erase(flight);
  advance();
}

/// No timeout frees the memory of an abandoned call, so a soft mount must not wait for it for ever.
Pending<void> WriteBehind::outwait_abandoned(Interruption* interruption) {
  const std::optional<Duration>& patience = context_.settings.fence_patience;
  const TimePoint start = context_.scheduler.now();
  while (budget_.abandoned >= budget_.limit) {
    if (interrupted(interruption)) {
      co_return Failure{EINTR};
    }
    if (patience && context_.scheduler.now() - start > *patience) {
      co_return Failure{EIO};
    }
    co_await budget_.freed.wait(interruption, kDelay);
  }
  co_return {};
}

bool WriteBehind::fenced(ByteRange range) const {
  return std::ranges::any_of(flights_,
                             [&](const Flight& flight) { return flight.range.overlaps(range); });
}

bool WriteBehind::hopeless(const Flight& flight) const {
  const std::optional<Duration>& patience = context_.settings.fence_patience;
  return patience && flight.ended && context_.scheduler.now() - *flight.ended > *patience;
}

/// Clear means that nothing in the range is held, and that no earlier call can still reach it.
Pending<void> WriteBehind::wait_until_clear(Interruption* interruption, ByteRange range) {
  const auto hopelessly_blocks = [&](const Flight& flight) {
    return flight.range.overlaps(range) && hopeless(flight);
  };
  while (!interrupted(interruption)) {
    if (!held(range).empty()) {
      (void)co_await flush(interruption, Stability::stable);
    } else if (!fenced(range)) {
      co_return {};
    } else if (std::ranges::any_of(flights_, hopelessly_blocks)) {
      co_return Failure{EIO};
    } else {
      co_await progress_.wait(interruption, kDelay);
    }
  }
  co_return Failure{EINTR};
}

/// The one place where work starts. A call that ends at once comes back here, hence the loop.
void WriteBehind::advance() {
  advance_again_ = true;
  if (std::exchange(advancing_, true)) {
    return;
  }
  while (std::exchange(advance_again_, false)) {
    send_queued();
    if (should_commit()) {
      context_.background.spawn(commit(node_.shared_from_this()));
    }
  }
  advancing_ = false;
  update_budget_and_timer();
  progress_.notify_all();
}

void WriteBehind::send_queued() {
  if (resting_) {
    return;
  }
  const std::size_t write_size = context_.protocol.limits().write_size;
  const bool hurry = flushers_ > 0 || overdue_ || budget_.starved > 0;
  while (flights_.size() < kMaxFlights && (hurry || queued_.bytes() >= write_size)) {
    std::optional<Extent> run =
        queued_.take_run(write_size, [this](ByteRange range) { return fenced(range); });
    if (!run) {
      break;
    }
    // When one WRITE is all there is, asking for stable storage saves the COMMIT.
    const bool alone = committers_ > 0 && bytes() == 0;
    const bool stable = alone || resends_ >= kMaxHastyResends;
    context_.background.spawn(
        send(std::move(*run), stable ? Stability::stable : Stability::unstable));
  }
  overdue_ = overdue_ && !queued_.empty();
}

bool WriteBehind::should_commit() const {
  if (committing_ || unstable_.extents.empty()) {
    return false;
  }
  return budget_.starved > 0 || ((committers_ > 0 || idle_) && reached(Stability::unstable)) ||
         cost_of(unstable_.extents) >= budget_.limit / kCommitsPerBudget;
}

void WriteBehind::update_budget_and_timer() {
  const std::size_t cost = bytes_in_flight_ + cost_of(queued_) + cost_of(unstable_.extents) +
                           (committing_ ? cost_of(committing_->extents) : 0);
  budget_.used = budget_.used - std::exchange(charged_, cost) + cost;
  if (budget_.used < budget_.limit) {
    budget_.freed.notify_all();
  }
  if (queued_.empty()) {
    send_timer_.cancel();
  } else if (!overdue_ && !send_timer_.armed()) {
    send_timer_.start(kSendDelay, [node = node_.shared_from_this()] {
      node->writes->overdue_ = true;
      node->writes->advance();
    });
  }
  if (cost == 0) {
    resends_ = 0;
    resting_ = false;
    budget_.holders.erase(this);
    timer_.cancel();
  } else if (!timer_.armed()) {
    budget_.holders.insert(this);
    timer_.start(kDelay, [node = node_.shared_from_this()] { node->writes->on_timer(); });
  }
}

void WriteBehind::on_timer() {
  resting_ = false;
  overdue_ = true;
  idle_ = !std::exchange(written_lately_, false);
  const std::size_t before = queued_.bytes();
  for (const Flight& flight : flights_) {
    if (hopeless(flight)) {
      queued_.erase(flights_.size() < kMaxFlights ? flight.range : ByteRange{});
    }
  }
  if (queued_.bytes() < before) {
    lose(before - queued_.bytes(), EIO);
  }
  advance();
}

Async<void> WriteBehind::send(Extent extent, Stability stability) {
  const ByteRange range = extent.range();
  unstable_.extents.erase(range);
  if (committing_) {
    committing_->extents.erase(range);
  }
  const auto [flight, fence] = take_off(range);
  flight->carried = extent.share();
  flight->accounted_for = true;
  bytes_in_flight_ += extent.data.size();

  const auto written =
      co_await call_write(*extent.writer, range.begin, extent.data, stability, fence);

  bytes_in_flight_ -= extent.data.size();
  flight->carried = {};
  flight->ended = context_.scheduler.now();
  if (written) {
    const std::uint64_t end = range.begin + written->size;
    failing_ = false;
    note_verifier(written->verifier);
    if (written->stability == Stability::unstable) {
      unstable_.extents.overwrite(extent.share({.end = end}));
    }
    if (end < range.end) {
      queued_.underlay(extent.share({.begin = end}));
      overdue_ = true;
    }
  } else {
    abandon(*flight, extent.data.size());
    lose(extent.data.size(), written.error().number);
  }
  advance();
}

Async<void> WriteBehind::commit([[maybe_unused]] std::shared_ptr<Node> keep_alive) {
  committing_ = Batch{std::exchange(unstable_.extents, {}), unstable_.verifier};
  const std::shared_ptr<const Caller> writer = committing_->extents.front().writer;

  const Ticket asked = context_.ticket();
  const auto committed = co_await context_.protocol.commit(*writer, node_.handle);

  const Batch batch = *std::exchange(committing_, std::nullopt);
  if (committed) {
    node_.cache.observe(committed->attributes, asked);
    note_verifier(committed->verifier);
    if (committed->verifier != batch.verifier) {
      resend(batch.extents);
    } else {
      resends_ = 0;
    }
  } else {
    lose(batch.extents.bytes(), committed.error().number);
  }
  advance();
}

/// Verifiers have no order, so any difference sends the data again (RFC 1813 §3.3.7).
void WriteBehind::note_verifier(WriteVerifier verifier) {
  if (std::exchange(unstable_.verifier, verifier) != verifier && !unstable_.extents.empty()) {
    resend(std::exchange(unstable_.extents, {}));
  }
}

void WriteBehind::resend(const ExtentMap& extents) {
  queued_.underlay(extents);
  overdue_ = true;
  resting_ = ++resends_ > kMaxHastyResends;
  if (resends_ == kMaxHastyResends) {
    const std::uint64_t file_id = node_.cache.get().file_id;
    context_.log(
        {.level = LogLevel::warn,
         .event = "verifier_unsteady",
         .message = fmt::format("the server has said {} times in a row that it lost data of "
                                "inode {}, which now goes as stable writes; check that it is "
                                "not restarting, and that only one server answers",
                                resends_, file_id),
         .fields = {{"inode", std::to_string(file_id)}}});
  }
}

void WriteBehind::lose(std::size_t size, int number) {
  ++errors_.count;
  errors_.latest = number;
  node_.cache.changed();
  node_.data.invalidate();
  budget_.lost += size;
  if (!std::exchange(failing_, true) && number != ESHUTDOWN) {
    const std::uint64_t file_id = node_.cache.get().file_id;
    context_.log({.level = LogLevel::error,
                  .event = "write_failed",
                  .message = fmt::format("could not write {} bytes to inode {}: {}", size, file_id,
                                         describe_errno(number)),
                  .fields = {{"errno", -number}, {"inode", std::to_string(file_id)}}});
  }
}

}  // namespace rpcrdma::client
