#pragma once

#include <optional>

#include "nfs/common/ranges.hpp"
#include "server/vfs/errno.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::storage {

using nfs::LockKind;
using nfs::LockRange;
using nfs::RangeLock;

/// An open file description whose locks exclude those of every other: fcntl(2) locks of local
/// processes, and on a cluster file system those of other servers. Closing it frees them all. The
/// kernel knows no byte past 2^63 - 1, so locks on such bytes are not passed to it. Every call may
/// block.
class LockableFile {
 public:
  explicit LockableFile(UniqueFd descriptor) noexcept : descriptor_(std::move(descriptor)) {}

  /// Whether the descriptor's access mode allows such a lock.
  bool can_take(bool exclusive) const noexcept;

  /// Each returns the conflicting lock, if any. Neither waits for it.
  ErrnoOr<std::optional<RangeLock>> test(const RangeLock& wanted) const;
  ErrnoOr<std::optional<RangeLock>> take(const RangeLock& wanted);

  ErrnoOr<void> release(const LockRange& range);

  int fd() const noexcept { return descriptor_.get(); }

 private:
  UniqueFd descriptor_;
};

}  // namespace rpcrdma::storage
