// flock(2) and the locks of fcntl(2). To the server, an flock is a lock on the whole file.
//
// The kernel keeps no record of these locks. A process's locks end with the FLUSH that each
// close(2) sends, and an open file's locks end with its RELEASE.

#include <fcntl.h>
#include <sys/file.h>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/operations.hpp"

namespace rpcrdma::mount {
namespace {

using nfs::LockKind;
using nfs::LockRange;

/// The kernel has made the range absolute, and its length positive or zero.
nfs::RangeLock lock_of(const struct flock& lock) {
  const auto first = static_cast<std::uint64_t>(lock.l_start);
  return {{first, lock.l_len == 0 ? LockRange::kLastByte
                                  : first + static_cast<std::uint64_t>(lock.l_len) - 1},
          lock.l_type == F_RDLCK ? LockKind::shared : LockKind::exclusive};
}

/// Another client's lock may reach further than an offset can here.
struct flock described(const client::LockConflict& conflict) {
  constexpr auto kLast = static_cast<std::uint64_t>(INT64_MAX);
  const LockRange range = conflict.lock.range;
  struct flock lock{};
  lock.l_type = conflict.lock.kind == LockKind::shared ? F_RDLCK : F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = static_cast<off_t>(std::min(range.first, kLast));
  lock.l_len = range.last >= kLast ? 0 : static_cast<off_t>(range.last - range.first + 1);
  lock.l_pid = conflict.process;
  return lock;
}

/// The kernel takes EINTR to mean that a signal is pending. If none is, as when the mount ends, it
/// would leak ERESTARTSYS to the program.
void reply_to_change(FuseRequest& request, const client::FileResult<void>& outcome) {
  const int number = outcome ? 0 : outcome.error().number;
  if (number == EINTR && request.mount.ending) {
    request.reply_error(ENOTCONN);
  } else {
    // ENOSPC: the server's lock table is full.
    request.reply_error(number == ENOSPC ? ENOLCK : number);
  }
}

/// The kernel sends only the kinds of lock that must exclude other clients, so without the server's
/// locks they fail.
bool can_lock(const FuseRequest& request) {
  return request.files().context.server.features().locks;
}

Async<void> take_lock(FuseRequest request, fuse_file_info info, client::LockRequest wanted) {
  if (!can_lock(request)) {
    co_return request.reply_error(ENOLCK);
  }
  const client::OpenFilePtr file = request.file(info);
  if (wanted.wait) {
    wanted.signal = request.yield_to_signals();
  }
  client::FileLocks& locks = request.files().locks.of(*request.inode);
  const auto outcome = co_await locks.lock(request.interruption(), file, wanted);
  reply_to_change(request, outcome);
}

Async<void> drop_lock(FuseRequest request, client::LocalLockOwner locker, LockRange range) {
  client::FileLocks& locks = request.files().locks.of(*request.inode);
  const auto outcome = co_await locks.unlock(request.interruption(), locker, range);
  reply_to_change(request, outcome);
}

Async<void> test_lock(FuseRequest request, fuse_file_info info, nfs::RangeLock lock) {
  if (!can_lock(request)) {
    co_return request.reply_error(ENOLCK);
  }
  const client::OpenFilePtr file = request.file(info);
  client::FileLocks& locks = request.files().locks.of(*request.inode);
  const auto conflict = co_await locks.test(request.interruption(), *file, info.lock_owner, lock);
  if (!conflict) {
    co_return request.reply_status(conflict);
  }
  struct flock answer{};
  answer.l_type = F_UNLCK;
  if (*conflict) {
    answer = described(**conflict);
  }
  fuse_reply_lock(request.finish(), &answer);
}

void set_range_lock(fuse_req_t raw, fuse_ino_t nodeid, fuse_file_info* info, struct flock* lock,
                    int wait) {
  if (lock->l_type == F_UNLCK) {
    start(raw, nodeid, drop_lock, info->lock_owner, lock_of(*lock).range);
  } else {
    start(raw, nodeid, take_lock, *info,
          client::LockRequest{info->lock_owner, lock->l_pid, lock_of(*lock), wait != 0});
  }
}

/// An flock's owner is the open file. Our `fh` identifies that, and is never reused.
void set_file_lock(fuse_req_t raw, fuse_ino_t nodeid, fuse_file_info* info, int operation) {
  if ((operation & LOCK_UN) != 0) {
    start(raw, nodeid, drop_lock, info->fh, LockRange());
    return;
  }
  const LockKind kind = (operation & LOCK_SH) != 0 ? LockKind::shared : LockKind::exclusive;
  start(raw, nodeid, take_lock, *info,
        client::LockRequest{.locker = info->fh,
                            .process = fuse_req_ctx(raw)->pid,
                            .lock = {.kind = kind},
                            .wait = (operation & LOCK_NB) == 0,
                            .unlocks_before_waiting = true});
}

}  // namespace

void add_lock_operations(fuse_lowlevel_ops& operations) {
  operations.getlk = [](fuse_req_t raw, fuse_ino_t nodeid, fuse_file_info* info,
                        struct flock* lock) {
    start(raw, nodeid, test_lock, *info, lock_of(*lock));
  };
  operations.setlk = set_range_lock;
  operations.flock = set_file_lock;
}

}  // namespace rpcrdma::mount
