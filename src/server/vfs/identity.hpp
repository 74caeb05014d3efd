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

/// What becomes of the thread's identity when an ActingAs ends.
enum class Afterwards : std::uint8_t {
  resume,  ///< It is the daemon's again.
  keep,    ///< On a thread with an IdentityKeeper it stays, until resume_own_identity().
};

/// While it lives, the kernel checks this thread's file access, and no other thread's, with the
/// credentials of `who`. Unless that is root, the thread has no effective capability, so quotas and
/// reserved blocks bind it too. It costs nothing if the thread has kept that identity. Do not nest.
class ActingAs {
 public:
  explicit ActingAs(const Credentials& who, Afterwards afterwards = Afterwards::resume);
  ActingAs(const ActingAs&) = delete;
  ActingAs& operator=(const ActingAs&) = delete;
  ~ActingAs();

  /// False if the kernel refused an id, such as one that a user namespace does not map.
  bool succeeded() const noexcept { return succeeded_; }

 private:
  Afterwards afterwards_;
  bool succeeded_;
};

/// Gives up an identity that the thread has kept. Call it before whatever needs the daemon's
/// rights, and before starting a thread, which inherits them. It costs nothing if none was kept.
void resume_own_identity();

/// While it lives, this thread honours Afterwards::keep. It is for workers, which resume their own
/// identity before every job that is not prepared for another.
class IdentityKeeper {
 public:
  IdentityKeeper();
  IdentityKeeper(const IdentityKeeper&) = delete;
  IdentityKeeper& operator=(const IdentityKeeper&) = delete;
  ~IdentityKeeper();
};

/// Runs `work`, which returns an ErrnoOr, as `who`.
template <typename Work>
auto act_as(const Credentials& who, Work work, Afterwards afterwards = Afterwards::resume)
    -> decltype(work()) {
  const ActingAs acting(who, afterwards);
  if (!acting.succeeded()) {
    return Errno{EACCES};
  }
  return work();
}

}  // namespace rpcrdma::storage
