#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "rpcrdma/buffer.hpp"

namespace rpcrdma::client {

/// An allocator over a shared file, whose cells another process can find again.
///
/// The file is mapped a range at a time. A range is a few slots, and a slot is cut into cells of
/// one size. All that is stored of this is each slot's SlotHeader. Which cells are in use is known
/// only here, and a successor works it out from the journal's records.
///
/// give() may be called on any thread, and the rest on one.
class CellPool {
 public:
  /// The largest WRITE, with the FUSE headers in front of it. Its data then starts on a page.
  static constexpr std::size_t kHeadroom = 80;
  static constexpr std::size_t kLargestCell = kHeadroom + (std::size_t{1} << 20);

  static constexpr std::size_t kSlotSize = (std::size_t{1} << 20) + 4096;
  static constexpr std::size_t kSlotsPerRange = 4;
  static constexpr std::size_t kRangeSize = kSlotsPerRange * kSlotSize;

  /// Pools share a file by taking its ranges in turn.
  struct Placement {
    int file = -1;
    std::uint64_t first = 0;
    std::uint64_t stride = 0;
    bool is_registered = false;  ///< A device may pin it, so it is freed only in whole ranges.
  };

  struct Slot;
  struct Cell {
    std::byte* bytes = nullptr;
    Slot* slot = nullptr;
  };

  explicit CellPool(Placement placement);
  ~CellPool();

  /// With unspecified contents, except that the first byte of a cell is zero unless an earlier
  /// taker left it otherwise. Like operator new, it calls the new-handler until there is memory.
  Cell take(std::size_t size);
  void give(Cell cell);

  static std::size_t size_of(Cell cell) noexcept;

  /// Where in the file those bytes are, if they are this pool's.
  std::optional<std::uint64_t> location_of(const std::byte* bytes) const;

  /// The same bytes as a registered() buffer, if they lie in the first `ranges` ranges.
  Buffer registered_view(const Buffer& data, std::size_t ranges) const;

  /// Frees the memory that has been unused since the last call. Returns whether another call could
  /// free more.
  bool trim();

  /// The cell that holds all of those bytes, and where in it they start.
  std::optional<std::pair<Cell, std::byte*>> find(std::uint64_t location, std::size_t size);

  // For a successor, in this order, before anything is taken.

  /// Maps what the file holds, and gives every cell that was ever taken.
  std::vector<Cell> map_existing();

  /// Frees every cell but those for which `is_used` holds.
  void keep_only(const Function<bool(const std::byte*)>& is_used);

 private:
  struct Range;

  std::uint64_t offset_of(std::size_t index) const;
  Range* range_of(const std::byte* bytes) const;
  Slot& slot_with_room(std::size_t cell_size);
  void map(std::size_t index);

  const Placement placement_;
  std::mutex mutex_;  ///< Guards the slots.
  std::vector<std::unique_ptr<Range>> ranges_;
  std::map<const std::byte*, Range*, std::greater<>> mapped_;
};

}  // namespace rpcrdma::client
