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

/// Keeps an open file's handle valid after its last link is removed, for an NfsCaller that
/// `has_it_open`. Destroying it may block.
class HeldFile;

/// The files that are held, by handle. Thread-safe.
class HeldFiles : public std::enable_shared_from_this<HeldFiles> {
 public:
  /// Returns null once held files have used up their share of the process's descriptors.
  std::shared_ptr<const HeldFile> hold(HandleView handle, Inode file);

  /// ESTALE unless it is held.
  ErrnoOr<Inode> find(HandleView handle);

 private:
  friend class HeldFile;

  std::mutex mutex_;  ///< Never held while a file is closed.
  std::map<Handle, std::weak_ptr<const HeldFile>> files_;
};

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
