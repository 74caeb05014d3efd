#include "client/fuse/kernel/mount_point.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>

#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

Result<std::string> resolve_mount_point(const std::string& path) {
  // A trailing slash would demand a directory, and that sets off an automount.
  const std::string bare = path.substr(0, std::max<std::size_t>(path.find_last_not_of('/') + 1, 1));
  const UniqueFd place(::open(bare.c_str(), O_PATH | O_CLOEXEC));
  struct statx status{};
  if (!place ||
      ::statx(place.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) != 0) {
    const int number = errno;
    return cannot_mount(
        path, number,
        number == ENOENT ? "there is no such directory; make it first" : describe_errno(number));
  }
  if (!S_ISDIR(status.stx_mode)) {
    return cannot_mount(path, ENOTDIR, describe_errno(ENOTDIR));
  }
  std::error_code error;
  const auto resolved =
      std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", place.get()), error);
  if (error) {
    return cannot_mount(path, error.value(), "/proc is missing or is not this process's; mount it");
  }
  return resolved.string();
}

std::string device_at(const std::string& path) {
  struct statx status{};
  if (::statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status) != 0) {
    return "";
  }
  return fmt::format("{}:{}", status.stx_dev_major, status.stx_dev_minor);
}

dev_t file_system_of(int directory, const char* path) {
  struct statx status{};
  return ::statx(directory, path, AT_STATX_DONT_SYNC | AT_EMPTY_PATH, 0, &status) == 0
             ? makedev(status.stx_dev_major, status.stx_dev_minor)
             : 0;
}

Error cannot_mount(const std::string& mount_point, int number, std::string_view cause) {
  return {ErrorCode::system, number,
          fmt::format("cannot mount on {}: {}", printable(mount_point), cause)};
}

}  // namespace rpcrdma::mount
