#pragma once

#include <optional>
#include <string>

#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// An exclusive lock on mounting one source on one directory. An attempt may retry for days and is
/// in no mount table meanwhile, so without the lock a second `mount -a` would end in two stacked
/// mounts.
class MountLock {
 public:
  /// None if another process holds the lock. If no lock file can be created, every caller succeeds.
  static std::optional<MountLock> try_acquire(const std::string& source,
                                              const std::string& mount_point);

  /// Holds no lock.
  MountLock() = default;
  MountLock(MountLock&&) noexcept = default;
  ~MountLock() { release(); }

  void release();

  /// After a fork: the child holds the lock, and releases it.
  void leave_to_child() { file_.reset(); }

 private:
  std::string path_;
  UniqueFd file_;
};

}  // namespace rpcrdma::mount
