// flock(2) and the locks of fcntl(2). To the server, an flock is a lock on the whole file.
//
// The kernel keeps no record of these locks. A process's locks end with the FLUSH that each
// close(2) sends, and an open file's locks end with its RELEASE.

#include <fcntl.h>

#include <algorithm>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/operations.hpp"

namespace rpcrdma::mount {
namespace {

using nfs::LockKind;
using nfs::LockRange;

/// The kernel's OFFSET_MAX, at which a lock to the end of the file ends.
constexpr auto kLastOffset = static_cast<std::uint64_t>(INT64_MAX);

nfs::RangeLock lock_of(const fuse_file_lock& lock) {
  return {{lock.start, lock.end >= kLastOffset ? LockRange::kLastByte : lock.end},
          lock.type == F_RDLCK ? LockKind::shared : LockKind::exclusive};
}

/// Another client's lock may reach further than an offset can here.
fuse_file_lock described(const client::LockConflict& conflict) {
  const LockRange range = conflict.lock.range;
  return {std::min(range.first, kLastOffset), std::min(range.last, kLastOffset),
          conflict.lock.kind == LockKind::shared ? std::uint32_t{F_RDLCK} : std::uint32_t{F_WRLCK},
          static_cast<std::uint32_t>(conflict.process)};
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

Async<void> take_lock(FuseRequest request, std::uint64_t fh, client::LockRequest wanted) {
  if (!can_lock(request)) {
    co_return request.reply_error(ENOLCK);
  }
  const client::OpenFilePtr file = request.file(fh);
  if (wanted.wait) {
    wanted.signal = request.yield_to_signals();
  }
  client::FileLocks& locks = request.files().locks.of(*request.inode);
  const auto outcome = co_await locks.lock(request.interruption(), file, wanted);
  reply_to_change(request, outcome);
}

Async<void> drop_lock(FuseRequest request, client::LocalLockOwner locker, LockRange range) {
  client::FileLocks& locks = request.files().locks.of(*request.inode);
  co_await locks.await_recovery(request.interruption());
  const auto outcome = co_await locks.unlock(request.interruption(), locker, range);
  reply_to_change(request, outcome);
}

Async<void> test_lock(FuseRequest request, fuse_lk_in in) {
  if (!can_lock(request)) {
    co_return request.reply_error(ENOLCK);
  }
  const client::OpenFilePtr file = request.file(in.fh);
  client::FileLocks& locks = request.files().locks.of(*request.inode);
  const nfs::RangeLock lock = lock_of(in.lk);
  const auto conflict = co_await locks.test(request.interruption(), *file, in.owner, lock);
  if (!conflict) {
    co_return request.reply_status(conflict);
  }
  request.finish().send(
      fuse_lk_out{*conflict ? described(**conflict) : fuse_file_lock{.type = F_UNLCK}});
}

/// An flock's owner is the open file. Our `fh` identifies that, and is never reused.
void set_lock(Incoming& incoming) {
  const auto in = incoming.arguments<fuse_lk_in>();
  const bool is_flock = (in.lk_flags & FUSE_LK_FLOCK) != 0;
  const client::LockRequest wanted{
      .locker = is_flock ? in.fh : in.owner,
      .process = static_cast<pid_t>(is_flock ? incoming.request.header.pid : in.lk.pid),
      .lock = lock_of(in.lk),
      .wait = incoming.request.header.opcode == FUSE_SETLKW,
      .unlocks_before_waiting = is_flock};
  if (in.lk.type == F_UNLCK) {
    start(incoming, drop_lock, wanted.locker, wanted.lock.range);
  } else {
    start(incoming, take_lock, in.fh, wanted);
  }
}

}  // namespace

void add_lock_operations(Handlers& handlers) {
  handlers[FUSE_GETLK] = [](Incoming& incoming) {
    start(incoming, test_lock, incoming.arguments<fuse_lk_in>());
  };
  handlers[FUSE_SETLK] = handlers[FUSE_SETLKW] = set_lock;
}

}  // namespace rpcrdma::mount
