#include "client/v4/state/slots.hpp"

#include <algorithm>

namespace rpcrdma::client::v4 {

SlotTable::SlotTable(Scheduler& scheduler, std::uint32_t count)
    : scheduler_(scheduler), entries_(count), usable_(count) {}

Async<std::optional<Slot>> SlotTable::take(Interruption* interruption,
                                           std::optional<TimePoint> deadline) {
  std::optional<Slot> slot = queue_.empty() ? take_free() : std::nullopt;
  if (slot) {
    co_return slot;
  }
  const auto place = queue_.emplace(queue_.end(), scheduler_);
  while (!slot && !retired_ && !interrupted(interruption) &&
         (!deadline || scheduler_.now() < *deadline)) {
    const auto limit = deadline ? std::optional(*deadline - scheduler_.now()) : std::nullopt;
    co_await place->wait(interruption, limit);
    if (place == queue_.begin() && !interrupted(interruption)) {
      slot = take_free();
    }
  }
  queue_.erase(place);
  wake_first();
  co_return slot;
}

std::optional<Slot> SlotTable::take_free() {
  for (std::uint32_t index = 0; index < usable_ && !retired_; ++index) {
    if (!std::exchange(entries_[index].in_use, true)) {
      return Slot{index, entries_[index].next_sequence};
    }
  }
  return std::nullopt;
}

void SlotTable::release_used(Slot slot) {
  ++entries_[slot.index].next_sequence;
  release_unused(slot);
}

void SlotTable::release_unused(Slot slot) {
  entries_[slot.index].in_use = false;
  wake_first();
}

void SlotTable::limit_to(std::uint32_t highest) {
  const std::size_t usable = std::min(std::size_t{highest} + 1, entries_.size());
  if (std::exchange(usable_, usable) < usable) {
    wake_first();
  }
}

std::uint32_t SlotTable::highest_in_use() const noexcept {
  auto index = static_cast<std::uint32_t>(entries_.size() - 1);
  while (index > 0 && !entries_[index].in_use) {
    --index;
  }
  return index;
}

void SlotTable::retire() {
  retired_ = true;
  for (Condition& waiter : queue_) {
    waiter.notify_all();
  }
}

void SlotTable::wake_first() {
  if (!queue_.empty()) {
    queue_.front().notify_all();
  }
}

}  // namespace rpcrdma::client::v4
