#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "nfs/common/ranges.hpp"
#include "server/vfs/inode.hpp"

// What the server holds on behalf of clients that open and lock files.
namespace rpcrdma::storage {

/// While it lives, the handle that it was opened by leads to the file even once that has no name,
/// for a Caller that `has_it_open`. Letting go of it may block.
class HeldFile;

/// The files that are held, by handle. Thread-safe.
class HeldFiles : public std::enable_shared_from_this<HeldFiles> {
 public:
  /// Null once its share of the process's descriptors is used up.
  std::shared_ptr<const HeldFile> hold(HandleView handle, Node file);

  /// ESTALE unless it is held.
  Outcome<Node> find(HandleView handle);

 private:
  friend class HeldFile;

  std::mutex mutex_;  ///< Never held while a file is closed.
  std::map<Handle, std::weak_ptr<const HeldFile>> files_;
};

using nfs::LockKind;
using nfs::LockRange;
using nfs::RangeLock;

/// An open file description whose locks exclude those of every other: fcntl(2) locks of local
/// processes, and on a cluster file system those of other servers. Closing it frees them all.
/// The kernel knows no byte past 2^63 - 1, so those are locked against nobody. Every call may
/// block.
class LockableFile {
 public:
  explicit LockableFile(UniqueFd descriptor) noexcept : descriptor_(std::move(descriptor)) {}

  /// Whether it is open in the way that such a lock needs.
  bool can_take(bool exclusive) const noexcept;

  /// Each gives the lock that is in the way, if any. Neither waits for it.
  Outcome<std::optional<RangeLock>> test(const RangeLock& wanted) const;
  Outcome<std::optional<RangeLock>> take(const RangeLock& wanted);

  Outcome<void> release(const LockRange& range);

  int fd() const noexcept { return descriptor_.get(); }

 private:
  UniqueFd descriptor_;
};

}  // namespace rpcrdma::storage
