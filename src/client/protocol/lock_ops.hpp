#pragma once

#include <optional>
#include <string_view>

#include "client/core/types.hpp"

namespace rpcrdma::client {

/// Is given the file, and the cause as a few words for the log. It must not call the protocol.
using LostLocksHandler = Function<void(const FileHandle&, std::string_view)>;

/// Byte-range locks at the server. This base class is for a protocol without Features::locks: each
/// call that can fail gives EOPNOTSUPP.
///
/// The Caller holds an open state of the file, which stays open until release_locks() has ended for
/// every owner that locked through it. One owner may use several opens of a file. For one owner and
/// file, lock(), unlock() and release_locks() are called one at a time and are never interrupted.
/// The protocol remembers the locks that are held, and reclaims them after a server's restart.
class LockOps {
 public:
  virtual ~LockOps() = default;

  /// Tries once, and fails with EAGAIN if another owner, on any client, holds a conflicting lock.
  /// It waits through a grace period. After any other failure the owner may or may not have the
  /// lock.
  virtual AsyncResult<void> lock(const Caller& caller, const FileHandle& file, LockOwner owner,
                                 RangeLock lock);

  /// Waits after a lock() was refused. It ends on CB_NOTIFY_LOCK, even one that came between the
  /// refusal and this call; or after `limit`; or on an interruption.
  virtual Async<void> await_lock_notice(const Caller& caller, const FileHandle& file,
                                        LockOwner owner, Duration limit);

  /// The range may cover any part of what the owner holds, or nothing.
  virtual AsyncResult<void> unlock(const Caller& caller, const FileHandle& file, LockOwner owner,
                                   LockRange range);

  /// Unlocks all that the owner holds in the file, if anything, and forgets the owner.
  virtual Async<void> release_locks(const Caller& caller, const FileHandle& file, LockOwner owner);

  /// Gives a conflicting lock of another owner, if there is one.
  virtual AsyncResult<std::optional<RangeLock>> test_lock(const Caller& caller,
                                                          const FileHandle& file, LockOwner owner,
                                                          RangeLock lock);

  /// For a successor, before any call: the owner holds at least these locks.
  virtual void inherit_locks(const FileHandle& /*file*/, LockOwner /*owner*/,
                             const LockSet& /*held*/) {}

  /// The handler is called for a file in which a lock was held and could not be kept or reclaimed.
  /// The protocol never takes such a lock again. From then on, each lock() and each change (write,
  /// new size, change_space, copy) fails with EIO if it uses an open state that the file had at
  /// that moment, even if the call was already waiting. Reading, unlocking and closing go on
  /// working.
  virtual void on_lost_locks(LostLocksHandler handler);
};

}  // namespace rpcrdma::client
