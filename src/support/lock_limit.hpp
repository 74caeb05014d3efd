#pragma once

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <optional>

namespace rpcrdma {

/// Whether the process has CAP_IPC_LOCK. The capability counts only in the initial user namespace,
/// which has a fixed inode number.
inline bool may_lock_any_amount() {
  constexpr ino_t kFirstUserNamespace = 0xeffffffd;
  struct stat status{};
  if (::stat("/proc/self/ns/user", &status) == 0 && status.st_ino != kFirstUserNamespace) {
    return false;
  }
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0;
}

/// RLIMIT_MEMLOCK in bytes, or none if nothing limits what this process may lock.
inline std::optional<std::uint64_t> lock_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
      may_lock_any_amount()) {
    return std::nullopt;
  }
  return limit.rlim_cur;
}

}  // namespace rpcrdma
