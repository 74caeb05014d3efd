#include "client/rpc/write_memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "rpcrdma/memory.hpp"

namespace rpcrdma::client {

struct WriteMemory::Range {
  bool is_busy() const {
    return std::ranges::any_of(taken, [](const std::atomic<bool>& slot) { return slot.load(); });
  }

  Buffer memory;
  std::array<std::atomic<bool>, kSlotsPerRange> taken{};
  bool used_lately = false;
};

Buffer WriteMemory::allocate(std::size_t size) {
  if (size < kLeastSize || size > kSlotSize || most_ranges_ == 0) {
    return Buffer::allocate(size);
  }
  if (size > kSlotSize / 2) {
    const Buffer slot = take_slot();
    return slot.empty() ? Buffer::allocate(size) : slot.slice(0, size);
  }
  if (rest_.size() < size) {
    rest_ = {};  // Its slot may be the one to take, while it is still in the processor's cache.
    rest_ = take_slot();
  }
  if (rest_.empty()) {
    return Buffer::allocate(size);
  }
  Buffer piece = rest_.slice(0, size);
  rest_ = rest_.slice(size, kSlotSize);
  return piece;
}

Buffer WriteMemory::in_place(const Buffer& data) const {
  for (std::size_t index = 0; index < std::min(ranges_.size(), most_ranges_); ++index) {
    const Buffer& memory = ranges_[index]->memory;
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(data.data()) -
                                  reinterpret_cast<std::uintptr_t>(memory.data());
    if (offset < kRangeSize) {
      return memory.slice(offset, data.size());
    }
  }
  return {};
}

/// Takes the first free slot, so that the later ranges fall idle.
Buffer WriteMemory::take_slot() {
  for (std::size_t index = 0; index < most_ranges_ && (index < ranges_.size() || add_range());
       ++index) {
    const std::shared_ptr<Range>& range = ranges_[index];
    for (std::size_t slot = 0; slot < kSlotsPerRange; ++slot) {
      if (!range->taken.at(slot)) {
        range->taken.at(slot) = range->used_lately = true;
        return Buffer::wrap(range->memory.bytes().subspan(slot * kSlotSize, kSlotSize),
                            [range, slot] { range->taken.at(slot) = false; });
      }
    }
  }
  return {};
}

/// A mapping of its own shares no pinned page with other data, and goes back to the system whole.
bool WriteMemory::add_range() {
  void* const pages =
      ::mmap(nullptr, kRangeSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    return false;
  }
  ranges_.emplace_back(std::make_shared<Range>())->memory = registered(Buffer::wrap(
      {static_cast<std::byte*>(pages), kRangeSize}, [pages] { ::munmap(pages, kRangeSize); }));
  if (ranges_.size() > 1 && !trim_timer_.armed()) {
    trim_timer_.start(kTrimPeriod, [this] { trim(); });
  }
  return true;
}

void WriteMemory::trim() {
  rest_ = {};
  const auto is_idle = [](const std::shared_ptr<Range>& range) {
    return !std::exchange(range->used_lately, false) && !range->is_busy();
  };
  ranges_.erase(std::remove_if(ranges_.begin() + 1, ranges_.end(), is_idle), ranges_.end());
  if (ranges_.size() > 1) {
    trim_timer_.start(kTrimPeriod, [this] { trim(); });
  }
}

}  // namespace rpcrdma::client
