#pragma once

// This directory owns the byte-range locks that programs on this mount hold or wait for. Everything
// runs on the mount's event loop. It reaches the server through LockOps and OpenOps, and may call
// client/inode and the PageCache.

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string_view>

#include <map>
#include "client/inode/open_file.hpp"
#include "client/protocol/lock_ops.hpp"
#include "client/protocol/open_ops.hpp"
#include "nfs/common/lock_set.hpp"

namespace rpcrdma::client {

/// The kernel's lock owner, or "locker": a process for fcntl(2), or an open file for the other
/// kinds of lock.
using LocalLockOwner = std::uint64_t;

struct LockRequest {
  LocalLockOwner locker = 0;
  pid_t process = 0;
  RangeLock lock;
  bool wait = false;

  /// For flock(2), which converts a lock by dropping the old one before it waits. Otherwise two
  /// processes that convert at once would deadlock.
  bool unlocks_before_waiting = false;

  /// Ends only the wait for another owner's lock, and must also be requested whenever the call's
  /// own interruption is. If it ended an attempt at the server too, a process whose timer is
  /// quicker than the server would never get a lock. Null means the call's own interruption.
  Interruption* signal = nullptr;
};

struct LockConflict {
  RangeLock lock;
  pid_t process = 0;  ///< Zero unless it is held on this mount.
};

/// The locks that one mount holds in one file.
///
/// As nfs(5) says, a lock is a point of coherence: cached data is revalidated when a lock is taken,
/// and written data is committed before a lock is released. Lockers on this mount wait for each
/// other here, with no calls.
///
/// Calls that change locks run in the background and to their end, so that what the server holds is
/// always known. An interruption ends only the wait for them.
///
/// This class records what programs have been told that they hold, while v4::Locks records what the
/// server has granted. The two differ while a change is under way or being undone, and after a
/// loss, which the protocol reports through lose().
class FileLocks {
 public:
  /// A refused lock is tried again at intervals that grow between these two, in case no
  /// CB_NOTIFY_LOCK comes.
  static constexpr Duration kFirstPoll = std::chrono::milliseconds(50);
  static constexpr Duration kLastPoll = std::chrono::seconds(2);

  /// How long a close leaves a lock marked, and how long a contender waits for a marked lock: see
  /// file_locks_closing.cpp. With a slow server the release is slow too, so both then last for a
  /// number of round trips instead.
  static constexpr Duration kWaitForClose = std::chrono::seconds(1);
  static constexpr int kRoundTripsForClose = 16;
  static constexpr Duration kLongestMark = std::chrono::seconds(30);

  /// Fetches the inode's attributes from the server.
  using RevalidateSize = Function<AsyncResult<void>(const Caller&)>;

  FileLocks(Context& context, LockOps& lock_ops, OpenOps& open_ops, Inode& inode,
            RevalidateSize revalidate_size);

  /// EAGAIN if it would have to wait and may not. After a failure the locker has what it had.
  AsyncResult<void> lock(Interruption* interruption, const OpenFilePtr& file, LockRequest request);

  /// Both go on in the background if they are interrupted. EIO means that the locks had been lost.
  AsyncResult<void> unlock(Interruption* interruption, LocalLockOwner locker, LockRange range);
  AsyncResult<void> release(Interruption* interruption, LocalLockOwner locker);

  AsyncResult<std::optional<LockConflict>> test(Interruption* interruption, const OpenFile& file,
                                                LocalLockOwner locker, RangeLock lock);

  /// Call it for each close(2), any of which may be the file's last.
  AsyncResult<void> announce_close(Interruption* interruption, const OpenFile& file);

  /// Begins to release what was locked through the file. Then await_unused() before closing it.
  void release_through(const OpenFile& file);
  Async<void> await_unused(const OpenFile& file);

  /// Call it when the server no longer holds any of the file's locks.
  void lose(std::string_view cause);

  /// Whether somebody here still believes in a lock that was lost.
  bool has_lost_holder() const;

  /// What a predecessor saved of one locker: see file_locks_saving.cpp.
  struct SavedHolder {
    static void fields(auto& self, auto& wire) {
      wire(self.nodeid, self.locker, self.owner, self.process, self.lost, self.releasing,
           self.is_marked, self.changing, self.trying, self.trying_through, self.through,
           self.shared_open, self.exclusive_open);
    }

    NodeId nodeid = 0;
    LocalLockOwner locker = 0;
    LockOwner owner = 0;
    pid_t process = 0;
    bool lost = false;
    bool releasing = false;
    bool is_marked = false;
    std::optional<LockRange> changing;
    std::optional<RangeLock> trying;
    std::uint64_t trying_through = 0;
    std::vector<std::uint64_t> through;
    std::optional<Caller> shared_open;
    std::optional<Caller> exclusive_open;
  };

  /// Takes over a locker, given its own record and those of its locks. A change that was under way
  /// is undone in the background.
  void inherit(const SavedHolder& saved, Record record, const std::vector<Record>& ranges,
               const InheritedFiles& files);

  /// Waits for that, unless interrupted.
  Async<void> await_recovery(Interruption* interruption);

 private:
  /// An open file that a locker has used.
  struct Use {
    OpenFilePtr file;
    LockSet taken;  ///< The holder's locks that were last set through this file.
    bool released = false;
    std::map<std::uint64_t, std::pair<RangeLock, Record>> saved;  ///< By last byte.
  };

  /// A locker, from its first request until its release. After that it gets a new LockOwner, so
  /// that a slow release cannot take away a later lock.
  struct Holder {
    bool idle() const noexcept { return turns_given == turns_done; }
    Use* use_of(const OpenFile& file);
    void forget(LockRange range);

    LocalLockOwner locker = 0;
    LockOwner owner = 0;
    pid_t process = 0;
    LockSet locks;
    std::optional<RangeLock> trying;
    std::list<Use> through;  ///< Never empty.
    /// Its own opens, by LockKind: see caller_for().
    std::array<std::optional<Caller>, 2> extra_opens;
    std::uint64_t turns_given = 0;  ///< Its calls go one at a time, in order.
    std::uint64_t turns_done = 0;
    std::optional<TimePoint> marked_until;  ///< While the server has its lock with kClosingMark.
    Duration mark_lifetime = kWaitForClose;
    bool releasing = false;
    bool lost = false;

    std::optional<LockRange> changing;  ///< Where the server may differ from what is saved.
    std::uint64_t trying_through = 0;   ///< The id of the file's record.
    bool is_marked = false;             ///< The server may have the lock with kClosingMark.
    Record saved;
  };
  using HolderPtr = std::shared_ptr<Holder>;

  /// What a background call and the operation that waits for it share.
  struct Job {
    std::optional<FileResult<void>> outcome;
    bool abandoned = false;
  };
  using JobPtr = std::shared_ptr<Job>;

  /// A conflict with another locker on this mount. A transient one ends when a call under way does.
  enum class LocalConflict : std::uint8_t { none, transient, held };

  HolderPtr holder_of(LocalLockOwner locker) const;
  HolderPtr add_holder(const OpenFilePtr& file, const LockRequest& request);
  LocalConflict local_conflict_with(LocalLockOwner locker, RangeLock lock) const;

  AsyncResult<void> try_lock(Interruption* interruption, const OpenFilePtr& file,
                             const LockRequest& request);
  AsyncResult<void> await_job(Interruption* interruption, Job& job);
  Async<void> await_turn(Holder& holder);
  void end_turn(Holder& holder);
  JobPtr begin_release(const HolderPtr& holder);

  Async<void> acquire(HolderPtr holder, OpenFilePtr file, RangeLock lock, JobPtr job);
  AsyncResult<Caller> caller_for(Holder& holder, const OpenFile& file, LockKind kind);
  Async<void> restore(Holder& holder, LockRange range);
  Async<void> unlock_range(HolderPtr holder, LockRange range, JobPtr job);
  Async<void> unlock_taken_through(HolderPtr holder, Use& use);
  Async<void> release_holder(HolderPtr holder, JobPtr job);
  Async<void> revalidate(const OpenFile& file, pid_t user);

  // file_locks_saving.cpp
  enum class Effect : std::uint8_t { keeps, downgrades, unlocks };
  void save(Holder& holder);
  void save_locks(Holder& holder, LockRange range, Effect effect);
  void begin_change(Holder& holder, LockRange range, Effect effect);
  void end_change(Holder& holder);
  Async<void> recover(HolderPtr holder, OpenFilePtr trying_through, bool was_releasing);

  // file_locks_closing.cpp
  Async<void> mark_closing(HolderPtr holder, JobPtr job);
  Async<void> unmark_later(HolderPtr holder);
  Async<bool> may_be_closing(Interruption* interruption, const OpenFile& file,
                             const LockRequest& request);

  Context& context_;
  LockOps& lock_ops_;
  OpenOps& open_ops_;
  Inode& inode_;
  RevalidateSize revalidate_size_;
  std::list<HolderPtr> holders_;
  std::size_t recoveries_ = 0;
  Condition changed_;
};

/// Whether a change through this file must fail, since it may rely on a lock that is gone. That
/// covers a child that opens the file afresh while its parent holds the lock.
bool barred_by_lost_lock(const OpenFile& file);

}  // namespace rpcrdma::client
