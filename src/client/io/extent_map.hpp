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
#include "client/journal/journal.hpp"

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

  std::uint64_t offset = 0;
  Buffer data;
  std::shared_ptr<const Caller> writer;
  std::size_t allocated = data.size();  ///< The memory that `data` keeps alive.
  Origin origin;
  Record saved;
};

/// Extents that do not overlap. None keeps alive more than twice its own size.
///
/// When an extent is cut or joined, the new pieces are saved before the old record is erased.
class ExtentMap {
 public:
  bool empty() const noexcept { return extents_.empty(); }
  std::size_t count() const noexcept { return extents_.size(); }
  std::size_t bytes() const noexcept { return bytes_; }
  std::uint64_t end() const noexcept { return empty() ? 0 : extents_.rbegin()->second.range().end; }
  const Extent& front() const { return extents_.begin()->second; }

  /// Adds an extent that is newer than any here.
  void overwrite(Extent extent);

  /// Adds an extent that is older than any here, so only where there are gaps.
  void underlay(const Extent& extent);
  void underlay(const ExtentMap& older);

  void erase(ByteRange range);

  /// Appends shares of what lies within `range`.
  void collect(ByteRange range, PooledVector<Extent>& found) const;

  /// Removes the first run of one writer's adjacent extents that are not `blocked`, and returns at
  /// most `max_size` bytes of it as one extent.
  std::optional<Extent> take_run(std::size_t max_size,
                                 const std::function<bool(ByteRange)>& blocked);

 private:
  using Map = PooledMap<std::uint64_t, Extent>;

  Map::const_iterator first_ending_after(std::uint64_t offset) const;
  void insert(Extent extent);

  Map extents_;
  std::size_t bytes_ = 0;
};

}  // namespace rpcrdma::client
