// The part of WriteBehind that concerns appends whose offset the server decides.

#include <algorithm>

#include "client/inode/inode.hpp"
#include "client/io/write_behind.hpp"

namespace rpcrdma::client {

void WriteBehind::expect_rest_of(const Extent& extent) {
  continuation_timer_.cancel();
  if (extent.may_continue) {
    continuation_timer_.start(kContinuationTimeout,
                              [inode = inode_.shared_from_this()] { inode->writes->advance(); });
  }
}

void WriteBehind::end_write() {
  if (continuation_timer_.armed()) {
    continuation_timer_.cancel();
    advance();
  }
}

bool WriteBehind::has_unplaced_appends() const {
  return queued_.has_appends() || std::ranges::any_of(in_flight_, [](const InFlightCall& call) {
           return call.extent.is_append();
         });
}

Async<void> WriteBehind::await_placement(Interruption* interruption) {
  if (has_unplaced_appends()) {
    (void)co_await flush(interruption, Stability::unstable);
  }
}

bool WriteBehind::may_send() const {
  if (!queued_.has_appends()) {
    return in_flight_.size() < kMaxInFlight &&
           (in_flight_.empty() || !in_flight_.back().extent.is_append());
  }
  return in_flight_.empty() && (queued_.count() > 1 || !continuation_timer_.armed());
}

void WriteBehind::inherit_sent_append(Extent extent) {
  context_.background.spawn(send(std::move(extent), Stability::stable));
}

AsyncResult<DataWritten> WriteBehind::call_append(Extent& extent, Fence fence) {
  const LogicalTime asked = context_.next_time();
  inode_.data.begin_change();
  auto written = co_await server_appends_.write(inode_.handle, extent, std::move(fence));
  inode_.data.end_change(written ? written->attributes : std::nullopt);
  if (written) {
    inode_.cache.wrote(written->attributes, asked,
                       written->attributes ? written->attributes->size : 0);
  }
  co_return written;
}

/// If another node has appended or truncated, the kernel has the data in the wrong place.
void WriteBehind::follow_append(std::uint64_t expected_end, const MaybeAttributes& attributes) {
  if (attributes && attributes->size == expected_end) {
    return;
  }
  if (attributes) {
    queued_.move_appends_to(attributes->size);
  }
  note_contention();
  inode_.cache.changed();
  inode_.data.invalidate();
  if (context_.pages != nullptr) {
    context_.pages->invalidate(inode_);
  }
}

}  // namespace rpcrdma::client
