#include "server/exports/table/export_path.hpp"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <deque>
#include <filesystem>

#include "server/exports/table/exports.hpp"

namespace rpcrdma::storage {

ResolvedPath resolve_export_path(const std::string& written) {
  namespace fs = std::filesystem;
  constexpr int kMostLinks = 40;
  const fs::path whole(written);
  std::deque<fs::path> ahead(whole.begin(), whole.end());
  ResolvedPath found{.path = "/"};
  for (int links = 0; !ahead.empty();) {
    const fs::path directory = found.path;
    found.path = normal_path((directory / ahead.front()).string());
    ahead.pop_front();
    struct stat seen{};
    if (found.error != 0) {
      continue;
    }
    if (::lstat(found.path.c_str(), &seen) != 0) {
      found.error = errno;
    } else if (!S_ISLNK(seen.st_mode)) {
      found.error = S_ISDIR(seen.st_mode) ? 0 : ENOTDIR;
    } else if (seen.st_uid != 0 && seen.st_uid != ::geteuid()) {
      return {found.path, ELOOP, true};
    } else {
      std::error_code error;
      const fs::path target = fs::read_symlink(found.path, error);
      found = {directory.string(), ++links > kMostLinks ? ELOOP : error.value()};
      ahead.insert(ahead.begin(), target.begin(), target.end());
    }
  }
  return found;
}

ErrnoOr<Inode> open_resolved(const std::string& path) {
  const open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
  return Inode::adopt(
      static_cast<int>(::syscall(SYS_openat2, AT_FDCWD, path.c_str(), &how, sizeof how)));
}

bool is_file_system_fault(int number) {
  return number == EIO || number == ENOTCONN || number == ECONNABORTED || number == ESTALE ||
         number == ETIMEDOUT || number == EHOSTDOWN || number == EUCLEAN;
}

}  // namespace rpcrdma::storage
