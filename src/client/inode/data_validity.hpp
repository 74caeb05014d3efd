#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "client/inode/attribute_cache.hpp"
#include "client/io/extent_map.hpp"

namespace rpcrdma::client {

/// Says whether the cached data of one file still matches the server's.
///
/// The data belongs to one version of the file. A change of ours moves that version on if its
/// reply shows that it was made to that version (weak cache consistency, RFC 1813 §2.6). Any other
/// new version is another client's.
class DataValidity {
 public:
  /// How sure the user of the data must be. Each asks more than the one before.
  enum class CoherenceLevel : std::uint8_t {
    relaxed,        ///< No other client is known to have changed the file.
    close_to_open,  ///< Close-to-open: nothing that another client has closed can be missing.
    lock,           ///< Nor anything that it wrote at the same moment as we did.
  };

  explicit DataValidity(const AttributeCache& attributes) noexcept : attributes_(attributes) {}

  bool has_data() const noexcept { return has_data_; }
  bool may_have_fetched(ByteRange range) const noexcept { return fetched_.overlaps(range); }

  /// What must go before the cache meets `level`, judged by the cached attributes.
  std::optional<ByteRange> stale_range(CoherenceLevel level) const;

  /// Call these before the data enters or leaves the cache. `dropped` takes what suspect() gave.
  void fetched(ByteRange range);
  void written(ByteRange range, std::size_t page_size);
  void dropped(ByteRange range);

  /// The cache may hold bytes that the server does not.
  void invalidate() noexcept { invalid_ = has_data_; }

  /// Bracket each call of ours that changes the file.
  void begin_change() noexcept { ++changes_; }
  void end_change(const MaybeAttributes& after);

 private:
  void start_caching();
  void follow(std::uint64_t before, std::uint64_t after);

  const AttributeCache& attributes_;
  std::uint64_t change_attr_ = 0;

  /// Changes whose replies came ahead of an earlier one's: the version before, and after.
  std::map<std::uint64_t, std::uint64_t> early_replies_;
  std::size_t changes_ = 0;  ///< In flight.

  // Each is empty, or spans all the data that it stands for.
  ByteRange fetched_{0, 0};
  ByteRange unverified_{0, 0};  ///< Fetched data that another's change could have outdated unseen.

  bool has_data_ = false;
  bool changed_ = false;    ///< The version has moved on with a change of ours.
  bool lacks_wcc_ = false;  ///< A reply did not say which version it changed.
  bool invalid_ = false;
};

}  // namespace rpcrdma::client
