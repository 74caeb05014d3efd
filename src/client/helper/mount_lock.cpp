#include "client/helper/mount_lock.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <functional>

#include "admin/control/socket_location.hpp"

namespace rpcrdma::mount {
namespace {

/// The lock file is beside the control sockets, where only this user can create files. Returns an
/// empty path if that directory cannot be used.
std::string lock_path(const std::string& source, const std::string& mount_point) {
  const Result<std::string> socket = control::prepare_mount_path({.owner = ::geteuid()});
  if (!socket) {
    return "";
  }
  std::error_code ignored;
  const std::string mount_namespace = std::filesystem::read_symlink("/proc/self/ns/mnt", ignored);
  const std::size_t key =
      std::hash<std::string>()(mount_namespace + '\0' + source + '\0' + mount_point);
  return std::filesystem::path(*socket).replace_filename(fmt::format("{:016x}.lock", key));
}

}  // namespace

std::optional<MountLock> MountLock::try_acquire(const std::string& source,
                                                const std::string& mount_point) {
  MountLock lock;
  lock.path_ = lock_path(source, mount_point);
  while (true) {
    UniqueFd file(::open(lock.path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!file) {
      return lock;
    }
    if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      return std::nullopt;
    }
    // The last holder may have removed the file since we opened it.
    if (struct stat status{}; ::fstat(file.get(), &status) != 0 || status.st_nlink > 0) {
      lock.file_ = std::move(file);
      return lock;
    }
  }
}

void MountLock::release() {
  if (file_) {
    ::unlink(path_.c_str());
    file_.reset();
  }
}

}  // namespace rpcrdma::mount
