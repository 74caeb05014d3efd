#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "client/inode/attribute_cache.hpp"
#include "client/io/extent_map.hpp"

namespace rpcrdma::client {

/// Tracks whether the cached data of one file still matches the server's.
///
/// The data belongs to one value of the change attribute. A change of ours advances that value if
/// the wcc data in its reply shows that the file had that value before (weak cache consistency, RFC
/// 1813 §2.6). Any other new value means that another client changed the file.
class DataValidity {
 public:
  /// How sure a reader must be of the cached data. Each level includes the one before.
  enum class CoherenceLevel : std::uint8_t {
    relaxed,        ///< No other client is known to have changed the file.
    close_to_open,  ///< Nothing that another client wrote before its close can be missing.
    lock,           ///< Nor anything that another client wrote at the same moment as we did.
  };

  explicit DataValidity(const AttributeCache& attributes) noexcept : attributes_(attributes) {}

  bool has_data() const noexcept { return has_data_; }
  bool may_have_fetched(ByteRange range) const noexcept { return fetched_.overlaps(range); }

  /// The range that must be dropped for the cache to meet `level`, judged by the cached attributes.
  std::optional<ByteRange> stale_range(CoherenceLevel level) const;

  /// Call these before the data enters or leaves the cache. dropped() takes a result of
  /// stale_range().
  void fetched(ByteRange range);
  void written(ByteRange range, std::size_t page_size);
  void dropped(ByteRange range);

  /// Call it when the cache may hold bytes that the server does not.
  void invalidate() noexcept { invalid_ = has_data_; }

  /// For a cache that a predecessor filled, with any part of any version of the file.
  void assume_stale() noexcept {
    has_data_ = invalid_ = true;
    fetched_ = {};
  }

  /// Call it when the file gets a delegation. If the cache is beyond doubt then, or is filled
  /// afresh later, it meets every level for as long as the delegation lasts.
  void note_delegation();

  /// Bracket each call of ours that changes the file.
  void begin_change() noexcept { ++changes_; }
  void end_change(const MaybeAttributes& after);

 private:
  void start_caching();
  void follow(std::uint64_t before, std::uint64_t after);

  const AttributeCache& attributes_;
  std::uint64_t change_attr_ = 0;
  LogicalTime covered_by_ = 0;  ///< The delegated_at() of such a delegation.

  /// The wcc data of replies that overtook an earlier change's reply: the change attribute before,
  /// and after.
  PooledMap<std::uint64_t, std::uint64_t> early_replies_;
  std::size_t changes_ = 0;  ///< In flight.

  // Each of these two is empty, or is one range that covers all such data.
  ByteRange fetched_{0, 0};
  /// Fetched data that another client's change may have outdated unnoticed.
  ByteRange unverified_{0, 0};

  bool has_data_ = false;
  bool changed_ = false;    ///< A change of ours has advanced the change attribute.
  bool lacks_wcc_ = false;  ///< A reply to a change had no wcc data.
  bool invalid_ = false;
};

}  // namespace rpcrdma::client
