#include "client/journal/cell_pool.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstring>
#include <new>

#include "rpcrdma/memory.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::client {
namespace {

constexpr std::size_t kSmallestCell = 64;
constexpr std::size_t kFirstCell = 4096;
constexpr std::size_t kCellSpace = CellPool::kSlotSize - kFirstCell;

/// A free cell holds the address of the next here, which leaves its first byte alone.
constexpr std::size_t kFreeLink = 8;

/// At the start of each slot. A slot that was never used is all zeroes.
struct SlotHeader {
  std::uint32_t cell_size;
  std::uint32_t cells_used;  ///< Those beyond have never been taken at this size.
};

/// The powers of two, and the sizes halfway between them.
std::size_t cell_size_for(std::size_t size) {
  if (size > kCellSpace / 2) {
    return CellPool::kLargestCell;
  }
  const std::size_t power = std::bit_ceil(std::max(size, kSmallestCell));
  return size <= power / 4 * 3 && power > kSmallestCell ? power / 4 * 3 : power;
}

/// Keeps the compiler from moving stores across it. The process may be killed at any instruction.
void in_this_order() { std::atomic_signal_fence(std::memory_order_seq_cst); }

/// The kernel fails a FUSE request if its reader is killed while it faults a page of the buffer in.
/// With the pages present, the copy always completes.
void fault_in(std::byte* slot) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, of Linux 5.14.
  if (::madvise(slot, CellPool::kSlotSize, kPopulateWrite) != 0) {
    std::memset(slot + sizeof(SlotHeader), 0, CellPool::kSlotSize - sizeof(SlotHeader));
  }
}

void wait_for_memory() {
  const std::new_handler handler = std::get_new_handler();
  invariant(handler != nullptr, "there is memory for the arena");
  handler();
}

bool is_hole(int file, std::uint64_t offset, std::size_t size) {
  const off_t data = ::lseek(file, static_cast<off_t>(offset), SEEK_DATA);
  return data < 0 ? errno == ENXIO : static_cast<std::uint64_t>(data) >= offset + size;
}

}  // namespace

struct CellPool::Slot {
  SlotHeader& header() const { return *reinterpret_cast<SlotHeader*>(start); }
  std::size_t capacity() const { return std::max<std::size_t>(kCellSpace / cell_size, 1); }
  std::byte* cell(std::size_t index) const {
    return start + kFirstCell - (cell_size == kLargestCell ? kHeadroom : 0) + index * cell_size;
  }

  void push_free(std::byte* bytes) {
    std::memcpy(bytes + kFreeLink, static_cast<const void*>(&first_free), sizeof first_free);
    first_free = bytes;
  }

  void format(std::size_t size) {
    header().cells_used = 0;
    in_this_order();
    header().cell_size = static_cast<std::uint32_t>(size);
    cell_size = size;
    first_free = nullptr;
  }

  /// Allocates the slot's first `size` bytes. With strict overcommit, a page fault that finds no
  /// memory for them would raise SIGBUS.
  void reserve(int file, std::size_t size) {
    constexpr std::size_t kStep = 16384;
    if (size <= reserved) {
      return;
    }
    size = std::min(size + kStep, kSlotSize);
    while (TEMP_FAILURE_RETRY(::fallocate(file, 0, static_cast<off_t>(offset + reserved),
                                          static_cast<off_t>(size - reserved))) != 0 &&
           (errno == ENOMEM || errno == ENOSPC)) {
      wait_for_memory();
    }
    reserved = size;
  }

  /// Gives the pages of an empty slot back to the system.
  void discard() {
    format(0);
    const auto page = static_cast<std::size_t>(::getpagesize());
    const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(start) % page;
    ::madvise(start + skipped, (kSlotSize - skipped) / page * page, MADV_REMOVE);
    is_resident = false;
    reserved = 0;
  }

  std::byte* start = nullptr;
  std::uint64_t offset = 0;  ///< In the file.
  std::size_t reserved = 0;
  std::size_t cell_size = 0;
  std::size_t live = 0;
  std::byte* first_free = nullptr;
  bool used_lately = false;
  bool is_resident = false;
};

struct CellPool::Range {
  std::size_t index = 0;
  Buffer memory;  ///< Empty while it is not mapped.
  std::array<Slot, kSlotsPerRange> slots;

  /// Set until the last share of an earlier mapping has gone, and has cleared the range.
  std::shared_ptr<std::atomic<bool>> is_mapped = std::make_shared<std::atomic<bool>>(false);
};

CellPool::CellPool(Placement placement) : placement_(placement) {}
CellPool::~CellPool() = default;

std::uint64_t CellPool::offset_of(std::size_t index) const {
  return placement_.first + index * placement_.stride;
}

void CellPool::map(std::size_t index) {
  const auto offset = static_cast<off_t>(offset_of(index));
  const off_t end = offset + static_cast<off_t>(kRangeSize);
  void* pages = MAP_FAILED;
  for (struct stat status{};;) {
    if (::fstat(placement_.file, &status) == 0 &&
        (status.st_size >= end || ::ftruncate(placement_.file, end) == 0)) {
      pages =
          ::mmap(nullptr, kRangeSize, PROT_READ | PROT_WRITE, MAP_SHARED, placement_.file, offset);
    }
    if (pages != MAP_FAILED) {
      break;
    }
    wait_for_memory();
  }
  while (ranges_.size() <= index) {
    ranges_.push_back(std::make_unique<Range>(Range{.index = ranges_.size()}));
  }
  Range& range = *ranges_[index];
  *range.is_mapped = true;
  // A registration pins the pages, so they are freed only once the library has let go of them too.
  range.memory = Buffer::wrap({static_cast<std::byte*>(pages), kRangeSize},
                              [pages, is_mapped = range.is_mapped] {
                                ::madvise(pages, kRangeSize, MADV_REMOVE);
                                ::munmap(pages, kRangeSize);
                                *is_mapped = false;
                              });
  if (placement_.is_registered) {
    range.memory = registered(std::move(range.memory));
  }
  for (std::size_t slot = 0; slot < kSlotsPerRange; ++slot) {
    range.slots.at(slot) = {.start = range.memory.data() + slot * kSlotSize,
                            .offset = offset_of(index) + slot * kSlotSize};
  }
  mapped_.emplace(range.memory.data(), &range);
}

/// Takes the first slot that will do, so that the later ranges fall idle.
CellPool::Slot& CellPool::slot_with_room(std::size_t cell_size) {
  for (std::size_t index = 0;; ++index) {
    if (index == ranges_.size() || !*ranges_[index]->is_mapped) {
      map(index);
    }
    Slot* empty = nullptr;
    for (Slot& slot : std::span(ranges_[index]->slots)
                          .first(ranges_[index]->memory.empty() ? 0 : kSlotsPerRange)) {
      if (slot.cell_size == cell_size && slot.live < slot.capacity()) {
        return slot;
      }
      empty = empty == nullptr && slot.live == 0 ? &slot : empty;
    }
    if (empty != nullptr) {
      empty->reserve(placement_.file, sizeof(SlotHeader));
      empty->format(cell_size);
      return *empty;
    }
  }
}

CellPool::Cell CellPool::take(std::size_t size) {
  invariant(size <= kLargestCell, "nothing is larger than a WRITE");
  const std::lock_guard guard(mutex_);
  Slot& slot = slot_with_room(cell_size_for(size));
  if (slot.first_free == nullptr) {
    slot.reserve(placement_.file,
                 static_cast<std::size_t>(slot.cell(slot.header().cells_used + 1) - slot.start));
  }
  if (slot.cell_size == kLargestCell && !std::exchange(slot.is_resident, true)) {
    fault_in(slot.start);
  }
  slot.used_lately = true;
  ++slot.live;
  if (std::byte* const bytes = slot.first_free) {
    std::memcpy(static_cast<void*>(&slot.first_free), bytes + kFreeLink, sizeof slot.first_free);
    return {bytes, &slot};
  }
  std::byte* const bytes = slot.cell(slot.header().cells_used);
  *bytes = std::byte{0};
  in_this_order();
  ++slot.header().cells_used;
  return {bytes, &slot};
}

void CellPool::give(Cell cell) {
  const std::lock_guard guard(mutex_);
  cell.slot->push_free(cell.bytes);
  cell.slot->used_lately = true;
  --cell.slot->live;
}

std::size_t CellPool::size_of(Cell cell) noexcept { return cell.slot->cell_size; }

CellPool::Range* CellPool::range_of(const std::byte* bytes) const {
  const auto found = mapped_.lower_bound(bytes);
  return found != mapped_.end() && std::less()(bytes, found->first + kRangeSize) ? found->second
                                                                                 : nullptr;
}

std::optional<std::uint64_t> CellPool::location_of(const std::byte* bytes) const {
  const Range* const range = range_of(bytes);
  if (range == nullptr) {
    return std::nullopt;
  }
  return offset_of(range->index) + static_cast<std::size_t>(bytes - range->memory.data());
}

Buffer CellPool::registered_view(const Buffer& data, std::size_t ranges) const {
  const Range* const range = range_of(data.data());
  if (range == nullptr || range->index >= ranges) {
    return {};
  }
  return range->memory.slice(static_cast<std::size_t>(data.data() - range->memory.data()),
                             data.size());
}

bool CellPool::trim() {
  const std::lock_guard guard(mutex_);
  bool any_used = false;
  for (auto next = mapped_.begin(); next != mapped_.end();) {
    Range& range = *next->second;
    bool is_idle = true;
    for (Slot& slot : range.slots) {
      const bool used = std::exchange(slot.used_lately, false);
      any_used = any_used || used;
      is_idle = is_idle && !used && slot.live == 0;
      if (!used && slot.live == 0 && slot.cell_size != 0 && !placement_.is_registered) {
        slot.discard();
      }
    }
    if (is_idle) {
      range.memory = {};
    }
    next = is_idle ? mapped_.erase(next) : std::next(next);
  }
  return any_used;
}

std::vector<CellPool::Cell> CellPool::map_existing() {
  std::vector<Cell> cells;
  struct stat status{};
  invariant(::fstat(placement_.file, &status) == 0, "the arena is open");
  for (std::size_t index = 0;
       offset_of(index) + kRangeSize <= static_cast<std::uint64_t>(status.st_size); ++index) {
    // The file is as long as its largest pool ever was, which may be more than we can map.
    if (is_hole(placement_.file, offset_of(index), kRangeSize)) {
      continue;
    }
    map(index);
    for (Slot& slot : ranges_[index]->slots) {
      const SlotHeader header = slot.header();
      slot.cell_size = header.cell_size;
      if (header.cell_size != cell_size_for(header.cell_size) ||
          header.cells_used > slot.capacity()) {
        slot.format(0);
      }
      for (std::size_t cell = 0; cell < slot.header().cells_used; ++cell) {
        cells.push_back({slot.cell(cell), &slot});
      }
    }
  }
  return cells;
}

std::optional<std::pair<CellPool::Cell, std::byte*>> CellPool::find(std::uint64_t location,
                                                                    std::size_t size) {
  const std::uint64_t index = (location - placement_.first) / placement_.stride;
  const std::uint64_t offset = (location - placement_.first) % placement_.stride;
  if (location < placement_.first || index >= ranges_.size() || ranges_[index]->memory.empty() ||
      offset >= kRangeSize) {
    return std::nullopt;
  }
  Slot& slot = ranges_[index]->slots.at(offset / kSlotSize);
  std::byte* const bytes = slot.start + offset % kSlotSize;
  if (slot.cell_size == 0 || bytes < slot.cell(0)) {
    return std::nullopt;
  }
  const auto from_first = static_cast<std::size_t>(bytes - slot.cell(0));
  const std::size_t number = from_first / slot.cell_size;
  if (number >= slot.header().cells_used || from_first % slot.cell_size + size > slot.cell_size) {
    return std::nullopt;
  }
  return std::pair(Cell{slot.cell(number), &slot}, bytes);
}

void CellPool::keep_only(const Function<bool(const std::byte*)>& is_used) {
  for (const auto& [start, range] : mapped_) {
    for (Slot& slot : range->slots) {
      std::vector<std::byte*> unused;
      for (std::size_t cell = slot.header().cells_used; cell-- > 0;) {
        if (is_used(slot.cell(cell))) {
          ++slot.live;
        } else {
          unused.push_back(slot.cell(cell));
        }
      }
      // An empty slot is cut afresh, which touches none of its pages.
      if (slot.live == 0) {
        slot.format(slot.cell_size);
        continue;
      }
      for (std::byte* const bytes : unused) {
        slot.push_free(bytes);
      }
    }
  }
}

}  // namespace rpcrdma::client
