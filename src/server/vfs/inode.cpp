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
Outcome<std::string> fetch_xattr_bytes(SystemCall call) {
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

Outcome<Node> Node::adopt(int opened) {
  if (opened < 0) {
    return last_errno();
  }
  Node node{.descriptor = UniqueFd(opened)};
  if (const auto seen = node.refresh(); !seen) {
    return seen.error();
  }
  return node;
}

Outcome<void> Node::refresh() {
  const Timestamp observed = wall_clock_now();
  struct statx seen{};
  if (::statx(fd(), "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, &seen) !=
      0) {
    return last_errno();
  }
  attributes = {.type = type_of(seen.stx_mode),
                .mode = seen.stx_mode & 07777U,
                .links = seen.stx_nlink,
                .uid = seen.stx_uid,
                .gid = seen.stx_gid,
                .size = seen.stx_size,
                .used = seen.stx_blocks * 512,
                .device = {seen.stx_rdev_major, seen.stx_rdev_minor},
                .inode = seen.stx_ino,
                .accessed = time_of(seen.stx_atime),
                .modified = time_of(seen.stx_mtime),
                .changed = time_of(seen.stx_ctime),
                .observed = observed};
  home = {seen.stx_dev_major, seen.stx_dev_minor};
  mount = seen.stx_mnt_id;
  append_only = (seen.stx_attributes & STATX_ATTR_APPEND) != 0;
  born = (seen.stx_mask & STATX_BTIME) != 0 ? time_of(seen.stx_btime) : Timestamp{};
  return {};
}

Outcome<Node> Node::child(const std::string& name) const {
  const open_how how{.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC, .resolve = RESOLVE_NO_XDEV};
  auto node = adopt(static_cast<int>(::syscall(SYS_openat2, fd(), name.c_str(), &how, sizeof how)));
  // A btrfs subvolume is no mount, but its inode numbers are its own.
  if (node && node->is_directory() && node->home != home) {
    return Errno{EXDEV};
  }
  return node;
}

std::string Node::magic_path() const { return "/proc/self/fd/" + std::to_string(fd()); }

std::string Node::path() const {
  std::array<char, PATH_MAX> text;
  const ssize_t size = ::readlink(magic_path().c_str(), text.data(), text.size());
  return {text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

Outcome<UniqueFd> Node::reopen(int flags) const {
  // O_NONBLOCK: another program's lease on the file gives EAGAIN, and does not hold a worker.
  UniqueFd opened(::open(magic_path().c_str(), flags | O_NONBLOCK | O_CLOEXEC));
  if (!opened) {
    return last_errno();
  }
  return opened;
}

Outcome<std::string> Node::xattr(const char* name) const {
  return fetch_xattr_bytes([&](std::string& room) {
    return ::getxattr(magic_path().c_str(), name, room.data(), room.size());
  });
}

Outcome<std::string> Node::xattr_names() const {
  return fetch_xattr_bytes([&](std::string& room) {
    return ::listxattr(magic_path().c_str(), room.data(), room.size());
  });
}

bool Node::permits(int access) const noexcept {
  // Not through glibc, whose fallback judges by mode bits and the process's own ids.
  return ::syscall(SYS_faccessat2, fd(), "", access, AT_EMPTY_PATH | AT_EACCESS) == 0;
}

bool is_mount_root(int directory, const char* path) {
  struct statx facts{};
  return ::statx(directory, path, AT_EMPTY_PATH | AT_NO_AUTOMOUNT, 0, &facts) == 0 &&
         (facts.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

Outcome<std::string> checked_name(std::string_view name) {
  if (name.size() > kMaxNameSize) {
    return Errno{ENAMETOOLONG};
  }
  if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    return Errno{EACCES};
  }
  return std::string(name);
}

Outcome<bool> read_names(const Node& directory, std::uint64_t cookie,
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
      return filled == 0 ? Outcome<bool>(true) : last_errno();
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

Outcome<std::string> read_whole_file(int directory, const char* path, std::size_t max_size) {
  const UniqueFd file(::openat(directory, path, O_RDONLY | O_CLOEXEC));
  if (!file) {
    return last_errno();
  }
  std::string text;
  std::array<char, 16384> piece;
  while (text.size() <= max_size) {
    const ssize_t got = ::read(file.get(), piece.data(), piece.size());
    if (got <= 0) {
      return got == 0 ? Outcome<std::string>(std::move(text)) : last_errno();
    }
    text.append(piece.data(), static_cast<std::size_t>(got));
  }
  return Errno{EFBIG};
}

}  // namespace rpcrdma::storage
