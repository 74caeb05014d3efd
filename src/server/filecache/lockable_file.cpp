#include "server/filecache/lockable_file.hpp"

#include <fcntl.h>

#include <limits>

namespace rpcrdma::storage {
namespace {

constexpr std::uint64_t kLastLockable = std::numeric_limits<off_t>::max();

struct flock to_flock(const LockRange& range, int type) {
  struct flock lock{};
  lock.l_type = static_cast<short>(type);
  lock.l_whence = SEEK_SET;
  lock.l_start = static_cast<off_t>(range.first);
  lock.l_len = range.last >= kLastLockable ? 0 : static_cast<off_t>(range.last - range.first + 1);
  return lock;
}

struct flock to_flock(const RangeLock& wanted) {
  return to_flock(wanted.range, wanted.is_exclusive() ? F_WRLCK : F_RDLCK);
}

}  // namespace

bool LockableFile::can_take(bool exclusive) const noexcept {
  return (::fcntl(fd(), F_GETFL) & O_ACCMODE) != (exclusive ? O_RDONLY : O_WRONLY);
}

ErrnoOr<std::optional<RangeLock>> LockableFile::test(const RangeLock& wanted) const {
  if (wanted.range.first > kLastLockable) {
    return std::optional<RangeLock>();
  }
  struct flock lock = to_flock(wanted);
  if (::fcntl(fd(), F_OFD_GETLK, &lock) != 0) {
    return last_errno();
  }
  if (lock.l_type == F_UNLCK) {
    return std::optional<RangeLock>();
  }
  const auto first = static_cast<std::uint64_t>(lock.l_start);
  const auto length = static_cast<std::uint64_t>(lock.l_len);
  return std::optional(RangeLock{{first, length == 0 ? LockRange::kLastByte : first + length - 1},
                                 lock.l_type == F_WRLCK ? LockKind::exclusive : LockKind::shared});
}

ErrnoOr<std::optional<RangeLock>> LockableFile::take(const RangeLock& wanted) {
  struct flock lock = to_flock(wanted);
  if (wanted.range.first > kLastLockable || ::fcntl(fd(), F_OFD_SETLK, &lock) == 0) {
    return std::optional<RangeLock>();
  }
  if (errno != EAGAIN && errno != EACCES) {
    return last_errno();
  }
  // The conflicting lock may have gone since, but the request is still denied.
  const auto other = test(wanted);
  return other && *other ? *other : std::optional(RangeLock{wanted.range, LockKind::exclusive});
}

ErrnoOr<void> LockableFile::release(const LockRange& range) {
  struct flock lock = to_flock(range, F_UNLCK);
  return range.first > kLastLockable ? ErrnoOr<void>() : checked(::fcntl(fd(), F_OFD_SETLK, &lock));
}

}  // namespace rpcrdma::storage
