#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "server/vfs/files.hpp"
#include "server/vfs/inode.hpp"
#include "server/vfs/striped.hpp"

namespace rpcrdma::storage {

Timestamp wall_clock_now() noexcept;

/// Makes the change attribute (RFC 8881 §5.8.1.4) of one file system's files. User space cannot
/// read i_version, so it comes from ctime. Thread-safe, and it never blocks.
///
/// Where ctime moves in ticks, two changes can share one. Until a tick is over the value is
/// therefore the time of the statx, which never repeats, and from then on it is the end of that
/// tick. So it rises with every change, a local program's too, and nothing has to be stored.
///
/// That alone would make each change by a client look like another's, and cost it its caches. So
/// the value that follows a change by this server is kept for kOwnChangeLifetime. Only a local
/// change in the same tick that leaves every attribute as it is can hide behind it, and for no
/// longer.
class ChangeAttribute {
 public:
  enum class Granularity : std::uint8_t {
    exact,  ///< Multigrain timestamps: a ctime that has been read is never given again.
    tick,
    second,
  };

  static constexpr std::chrono::seconds kOwnChangeLifetime{1};
  static constexpr std::size_t kMaxOwnChangesPerStripe = 256;

  static Granularity granularity_of(const Inode& root);

  explicit ChangeAttribute(Granularity granularity) : granularity_(granularity) {}

  /// The least difference between two of the file system's times.
  Timestamp time_delta() const noexcept;

  std::uint64_t of(const FileStat& file) const;

  /// For a file that this server has just changed, and whose next change it is holding back.
  std::uint64_t after_own_change(const FileStat& file, Timestamp now = wall_clock_now());

 private:
  struct OwnChange {
    FileStat file;  ///< With its `change`.
    std::chrono::nanoseconds expires;
  };

  struct alignas(kCacheLineSize) Stripe {
    std::mutex mutex;
    std::unordered_map<std::uint64_t, OwnChange> own_changes;  ///< By inode number.
  };

  const Granularity granularity_;
  Striped<Stripe> stripes_;
};

}  // namespace rpcrdma::storage
