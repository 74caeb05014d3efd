#pragma once

#include <cstdint>

#include "rpcrdma/call.hpp"
#include "server/vfs/errno.hpp"

namespace rpcrdma::storage {

/// To the kernel this id means "leave it as it is", which would leave a caller as root.
inline constexpr std::uint32_t kNoId = 0xffffffff;

/// Whether this process may take on other users' identities. If not, every caller acts as the
/// process's own user.
bool can_act_as_others();

/// The user that the file system sees while the thread acts as `who`.
std::uint32_t acting_uid(const Credentials& who);

/// While it lives, the kernel checks this thread's file access, and no other thread's, with the
/// credentials of `who`. Unless that is root, the thread has no effective capability, so quotas and
/// reserved blocks bind it too. Do not nest.
class ActingAs {
 public:
  explicit ActingAs(const Credentials& who);
  ActingAs(const ActingAs&) = delete;
  ActingAs& operator=(const ActingAs&) = delete;
  ~ActingAs();

  /// False if the kernel refused an id, such as one that a user namespace does not map.
  bool succeeded() const noexcept { return succeeded_; }

 private:
  /// Which of the thread's ids are not the daemon's. Each costs a system call or two, both ways.
  struct Changed {
    bool groups = false;
    bool gid = false;
    bool uid = false;
    bool capabilities = false;
  };

  Changed changed_;
  bool succeeded_ = true;
};

/// Runs `work`, which returns an ErrnoOr, as `who`.
template <typename Work>
auto act_as(const Credentials& who, Work work) -> decltype(work()) {
  const ActingAs acting(who);
  if (!acting.succeeded()) {
    return Errno{EACCES};
  }
  return work();
}

}  // namespace rpcrdma::storage
