#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "client/core/types.hpp"
#include "client/journal/receipt.hpp"

namespace rpcrdma::client {

/// A range of written data, and the open that wrote it.
struct Extent {
  ByteRange range() const noexcept { return {offset, offset + data.size()}; }

  /// Another owner of the bytes that lie within `wanted`, which must overlap the extent.
  Extent share(ByteRange wanted = {}) const;

  /// The same, with a record of its own if this extent has one.
  Extent keep(ByteRange wanted = {}) const;

  /// Does nothing unless `origin` has a journal.
  void save();

  /// Where an extent belongs, for a successor. Of two that overlap, the newer has the higher order.
  struct Origin {
    Journal* journal = nullptr;
    std::uint64_t nodeid = 0;
    std::uint64_t order = 0;
  };

  /// An append's offset only places it among what this mount holds. The server decides the rest.
  enum class Placement : std::uint8_t { at_offset, at_end };

  bool is_append() const noexcept { return placement == Placement::at_end; }

  std::uint64_t offset = 0;
  Buffer data;
  std::shared_ptr<const Caller> writer;
  std::size_t allocated = data.size();  ///< The memory that `data` keeps alive.
  Placement placement = Placement::at_offset;
  bool may_continue = false;  ///< The next extent may be more of the same write(2).
  Origin origin;
  std::shared_ptr<Receipt> receipt;  ///< Of an append, from when it may have been sent.
  Record saved;
};

/// Extents that do not overlap. None keeps alive more than twice its own size, or else a WriteSlab.
///
/// When an extent is cut or joined, the new pieces are saved before the old record is erased.
class ExtentMap {
 public:
  bool empty() const noexcept { return extents_.empty(); }
  std::size_t count() const noexcept { return extents_.size(); }
  std::size_t bytes() const noexcept { return bytes_; }
  std::uint64_t end() const noexcept { return empty() ? 0 : extents_.rbegin()->second.range().end; }
  bool has_appends() const noexcept { return appends_ > 0; }
  const Extent& front() const { return extents_.begin()->second; }

  /// Adds an extent that is newer than any here.
  void overwrite(Extent extent);

  /// Adds an extent that is older than any here, so only where there are gaps.
  void underlay(const Extent& extent);
  void underlay(const ExtentMap& older);

  void erase(ByteRange range);

  /// If all extents are appends, moves them so that the first begins at `offset`.
  void move_appends_to(std::uint64_t offset);

  /// Appends shares of what lies within `range`.
  void collect(ByteRange range, PooledVector<Extent>& found) const;

  /// Removes the first run of one writer's adjacent extents that are not `blocked`, and returns at
  /// most `max_size` bytes of it as one extent. A run of appends ends between two write(2)s, if one
  /// fits.
  std::optional<Extent> take_run(std::size_t max_size,
                                 const std::function<bool(ByteRange)>& blocked);

 private:
  using Map = PooledMap<std::uint64_t, Extent>;

  Map::const_iterator first_ending_after(std::uint64_t offset) const;
  static Map::iterator end_in_memory(Map::iterator first, Map::iterator after);
  void insert(Extent extent);

  Map extents_;
  std::size_t bytes_ = 0;
  std::size_t appends_ = 0;
};

}  // namespace rpcrdma::client
