#include "server/vfs/inode.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <limits>

#include "server/vfs/change_attribute.hpp"

namespace rpcrdma::storage {
namespace {

FileType type_of(unsigned mode) {
  switch (mode & S_IFMT) {
    case S_IFREG:
      return FileType::regular;
    case S_IFDIR:
      return FileType::directory;
    case S_IFBLK:
      return FileType::block;
    case S_IFCHR:
      return FileType::character;
    case S_IFLNK:
      return FileType::symlink;
    case S_IFIFO:
      return FileType::fifo;
    default:
      return FileType::socket;
  }
}

Timestamp time_of(const statx_timestamp& time) { return {time.tv_sec, time.tv_nsec}; }

/// The kernel clears as much memory as it is offered, and nearly every answer is small.
template <typename SystemCall>
ErrnoOr<std::string> fetch_xattr_bytes(SystemCall call) {
  static_assert(XATTR_LIST_MAX <= XATTR_SIZE_MAX);
  std::string bytes(512, '\0');
  ssize_t size = call(bytes);
  if (size < 0 && errno == ERANGE) {
    bytes.resize(XATTR_SIZE_MAX);
    size = call(bytes);
  }
  if (size < 0) {
    return last_errno();
  }
  bytes.resize(static_cast<std::size_t>(size));
  return bytes;
}

}  // namespace

ErrnoOr<Inode> Inode::adopt(int opened) {
  if (opened < 0) {
    return last_errno();
  }
  Inode inode{.descriptor = std::make_shared<const UniqueFd>(opened)};
  if (const auto seen = inode.refresh(); !seen) {
    return seen.error();
  }
  return inode;
}

ErrnoOr<void> Inode::refresh() {
  const Timestamp observed = wall_clock_now();
  struct statx seen{};
  if (::statx(fd(), "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, &seen) !=
      0) {
    return last_errno();
  }
  attributes = {.type = type_of(seen.stx_mode),
                .mode = seen.stx_mode & 07777U,
                .nlink = seen.stx_nlink,
                .uid = seen.stx_uid,
                .gid = seen.stx_gid,
                .size = seen.stx_size,
                .used = seen.stx_blocks * 512,
                .device = {seen.stx_rdev_major, seen.stx_rdev_minor},
                .ino = seen.stx_ino,
                .atime = time_of(seen.stx_atime),
                .mtime = time_of(seen.stx_mtime),
                .ctime = time_of(seen.stx_ctime),
                .observed = observed};
  dev = {seen.stx_dev_major, seen.stx_dev_minor};
  mount = seen.stx_mnt_id;
  is_write_protected = (seen.stx_attributes & (STATX_ATTR_APPEND | STATX_ATTR_IMMUTABLE)) != 0;
  btime = (seen.stx_mask & STATX_BTIME) != 0 ? time_of(seen.stx_btime) : Timestamp{};
  return {};
}

ErrnoOr<Inode> Inode::child(const std::string& name) const {
  const open_how how{.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                     .resolve = RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS};
  auto inode =
      adopt(static_cast<int>(::syscall(SYS_openat2, fd(), name.c_str(), &how, sizeof how)));
  // A btrfs subvolume is no mount, but its inode numbers are its own.
  if (inode && inode->is_directory() && inode->dev != dev) {
    return Errno{EXDEV};
  }
  return inode;
}

std::string Inode::proc_path() const { return "/proc/self/fd/" + std::to_string(fd()); }

std::string Inode::path() const {
  std::array<char, PATH_MAX> text;
  const ssize_t size = ::readlink(proc_path().c_str(), text.data(), text.size());
  return {text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

bool Inode::has_path_below(std::string_view directory) const {
  const std::string own = path();
  const std::size_t slash = directory == "/" ? 0 : directory.size();
  return !directory.empty() && own.size() > slash + 1 && own.starts_with(directory) &&
         own[slash] == '/' && !own.ends_with(" (deleted)");
}

ErrnoOr<UniqueFd> Inode::reopen(int flags) const {
  // O_NONBLOCK: another program's lease on the file gives EAGAIN, and does not hold a worker.
  UniqueFd opened(::open(proc_path().c_str(), flags | O_NONBLOCK | O_CLOEXEC));
  if (!opened) {
    return last_errno();
  }
  return opened;
}

ErrnoOr<std::string> Inode::xattr(const char* name) const {
  return fetch_xattr_bytes([&](std::string& room) {
    return ::getxattr(proc_path().c_str(), name, room.data(), room.size());
  });
}

ErrnoOr<std::string> Inode::xattr_names() const {
  return fetch_xattr_bytes([&](std::string& room) {
    return ::listxattr(proc_path().c_str(), room.data(), room.size());
  });
}

bool Inode::permits(int access) const noexcept {
  // Not through glibc, whose fallback checks only the mode bits, with the process's own ids.
  return ::syscall(SYS_faccessat2, fd(), "", access, AT_EMPTY_PATH | AT_EACCESS) == 0;
}

bool is_mount_root(int directory, const char* path) {
  struct statx facts{};
  return ::statx(directory, path, AT_EMPTY_PATH | AT_NO_AUTOMOUNT, 0, &facts) == 0 &&
         (facts.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

ErrnoOr<std::string> checked_name(std::string_view name) {
  if (name.size() > kMaxNameSize) {
    return Errno{ENAMETOOLONG};
  }
  if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    return Errno{EACCES};
  }
  return std::string(name);
}

ErrnoOr<bool> read_names(const Inode& directory, std::uint64_t cookie,
                         const Function<bool(ListedName)>& visit) {
  const auto opened = directory.reopen(O_RDONLY | O_DIRECTORY);
  if (!opened) {
    return opened.error();
  }
  if (cookie > std::numeric_limits<off_t>::max() ||
      ::lseek(opened->get(), static_cast<off_t>(cookie), SEEK_SET) < 0) {
    return kBadCookie;
  }
  alignas(dirent64) std::array<char, 16384> batch;
  while (true) {
    const ssize_t filled = ::getdents64(opened->get(), batch.data(), batch.size());
    if (filled <= 0) {
      return filled == 0 ? ErrnoOr<bool>(true) : last_errno();
    }
    for (const char* next = batch.data(); next < batch.data() + filled;) {
      const auto* entry = reinterpret_cast<const dirent64*>(next);
      if (!visit({entry->d_name, entry->d_ino, static_cast<std::uint64_t>(entry->d_off)})) {
        return false;
      }
      next += entry->d_reclen;
    }
  }
}

ErrnoOr<std::string> read_whole_file(int directory, const char* path, std::size_t max_size) {
  const UniqueFd file(::openat(directory, path, O_RDONLY | O_CLOEXEC));
  if (!file) {
    return last_errno();
  }
  std::string text;
  std::array<char, 16384> piece;
  while (text.size() <= max_size) {
    const ssize_t got = ::read(file.get(), piece.data(), piece.size());
    if (got <= 0) {
      return got == 0 ? ErrnoOr<std::string>(std::move(text)) : last_errno();
    }
    text.append(piece.data(), static_cast<std::size_t>(got));
  }
  return Errno{EFBIG};
}

}  // namespace rpcrdma::storage
