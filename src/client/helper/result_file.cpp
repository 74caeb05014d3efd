#include "client/helper/result_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <limits>

#include <sys/file.h>
#include "admin/control/socket_location.hpp"

namespace rpcrdma::mount {
namespace {

/// Written at the start, so that the result needs no new space in a /run that has since filled up.
constexpr std::uint64_t kNoResultYet = std::numeric_limits<std::uint64_t>::max();

/// A file with no link means that a later mount has taken the name.
bool has_a_name(const UniqueFd& file) {
  struct stat status{};
  return ::fstat(file.get(), &status) == 0 && status.st_nlink > 0;
}

bool write_result(const UniqueFd& file, std::uint64_t value) {
  return ::pwrite(file.get(), &value, sizeof value, 0) == sizeof value;
}

}  // namespace

UniqueFd create_result_file(const control::MountEntry& mount) {
  const Result<std::string> socket = control::prepare_mount_path(mount);
  if (!socket) {
    return {};
  }
  const std::string path = control::result_path_beside(*socket);
  // An earlier mount with our device number may still be draining, and keeps its own file.
  ::unlink(path.c_str());
  UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!write_result(file, kNoResultYet) || ::flock(file.get(), LOCK_EX) != 0) {
    ::unlink(path.c_str());
    return {};
  }
  return file;
}

void record_result(const UniqueFd& file, const control::MountEntry& mount,
                   std::uint64_t lost_bytes) {
  write_result(file, lost_bytes);
  if (const Result<std::string> socket = control::prepare_mount_path(mount);
      socket && has_a_name(file)) {
    ::unlink(control::result_path_beside(*socket).c_str());
  }
}

bool ResultReader::is_current() const { return has_a_name(file_); }

std::optional<ResultReader> ResultReader::open(const control::MountEntry& mount) {
  // Root may be unmounting for a user, who can put anything at this path.
  const std::string path = control::result_path_beside(control::locate_mount_socket(mount).path);
  UniqueFd file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != mount.owner) {
    return std::nullopt;
  }
  return ResultReader(std::move(file));
}

std::optional<std::uint64_t> ResultReader::lost_bytes() const {
  std::uint64_t value = 0;
  if (::pread(file_.get(), &value, sizeof value, 0) != sizeof value || value == kNoResultYet) {
    return std::nullopt;
  }
  return value;
}

}  // namespace rpcrdma::mount
