#include "server/lease/kernel_lease.hpp"

#include <fcntl.h>

#include <initializer_list>

#include "server/vfs/identity.hpp"

namespace rpcrdma::storage {
namespace {

int lease_type_of(Access access) { return access == Access::read ? F_RDLCK : F_WRLCK; }

std::uint64_t fold_words(std::initializer_list<std::uint64_t> words) {
  std::uint64_t folded = 0;
  for (const std::uint64_t word : words) {
    folded = (folded ^ word) * 0x9e37'79b9'7f4a'7c15;
    folded ^= folded >> 32;
  }
  return folded;
}

}  // namespace

ChangeStamp ChangeStamp::of(const FileStat& file) noexcept {
  return {
      fold_words({file.mode, file.uid, file.gid, file.nlink}),
      fold_words({file.size, static_cast<std::uint64_t>(file.mtime.seconds), file.mtime.nanoseconds,
                  static_cast<std::uint64_t>(file.ctime.seconds), file.ctime.nanoseconds})};
}

ErrnoOr<void> set_lease(int descriptor, Access access, int signal, pid_t thread) {
  const f_owner_ex owner{F_OWNER_TID, thread};
  if ((thread != 0 && ::fcntl(descriptor, F_SETOWN_EX, &owner) != 0) ||
      ::fcntl(descriptor, F_SETSIG, signal) != 0) {
    return last_errno();
  }
  return checked(::fcntl(descriptor, F_SETLEASE, lease_type_of(access)));
}

bool is_lease_intact(int descriptor, Access access) {
  return ::fcntl(descriptor, F_GETLEASE) == lease_type_of(access);
}

void drop_lease(int descriptor) {
  if (::fcntl(descriptor, F_SETLEASE, F_UNLCK) != 0 && errno == EACCES) {
    resume_own_identity();
    ::fcntl(descriptor, F_SETLEASE, F_UNLCK);
  }
}

}  // namespace rpcrdma::storage
