#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "rpcrdma/function.hpp"
#include "server/vfs/errno.hpp"
#include "server/vfs/files.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::storage {

using SharedFd = std::shared_ptr<const UniqueFd>;

/// A file of any type, held by an O_PATH descriptor: holding it grants nothing, and never opens a
/// FIFO or a device. All work starts from one, so that no path can be swapped under a call.
struct Inode {
  SharedFd descriptor;              ///< Copies of an Inode share it.
  FileStat attributes;              ///< As last seen. `file_system` is the export's to fill in.
  DeviceNumber dev;                 ///< The device that the file is on.
  Timestamp btime;                  ///< Zero where the file system does not say.
  std::uint64_t mount = 0;          ///< The mount that it was reached through.
  bool is_write_protected = false;  ///< It is append-only or immutable.

  /// Takes ownership of the result of an open call, or returns errno if that is negative.
  static ErrnoOr<Inode> adopt(int opened);

  int fd() const noexcept { return descriptor ? descriptor->get() : -1; }
  bool is_directory() const noexcept { return attributes.type == FileType::directory; }
  bool same_file(const Inode& other) const noexcept {
    return attributes.ino == other.attributes.ino && dev == other.dev;
  }

  ErrnoOr<void> refresh();

  /// A copy that must not outlive this one, and so writes no reference count.
  Inode borrow() const noexcept {
    return {
        SharedFd(SharedFd(), descriptor.get()), attributes, dev, btime, mount, is_write_protected};
  }

  /// Opens a name in this directory, or a path below it, and follows no symlink. Another file
  /// system gives EXDEV.
  ErrnoOr<Inode> child(const std::string& name) const;

  /// A path to exactly this file, for system calls that take no O_PATH descriptor.
  std::string proc_path() const;

  /// The path of its dentry. Empty or `/` if the kernel does not know one.
  std::string path() const;

  /// Whether its dentry is still linked, somewhere below the directory with that path. On a local
  /// file system this takes no I/O. False may also mean that the kernel does not know.
  bool has_path_below(std::string_view directory) const;

  /// Opens the file for I/O, if the thread's credentials allow. Only for regular files and
  /// directories.
  ErrnoOr<UniqueFd> reopen(int flags) const;

  /// ENODATA if it has no such extended attribute.
  ErrnoOr<std::string> xattr(const char* name) const;

  /// Each name ends in a NUL.
  ErrnoOr<std::string> xattr_names() const;

  /// Asks the file system whether the thread's identity has R_OK, W_OK or X_OK.
  bool permits(int access) const noexcept;
};

/// An empty path means the descriptor itself.
bool is_mount_root(int directory, const char* path);

// Linux offers POSIX ACLs as two extended attributes.
inline constexpr const char* kAccessAclName = "system.posix_acl_access";
inline constexpr const char* kDefaultAclName = "system.posix_acl_default";

/// Passes a name from a client only if it is one component of a path.
ErrnoOr<std::string> checked_name(std::string_view name);

inline bool is_dot_or_dot_dot(std::string_view name) { return name == "." || name == ".."; }

/// Calls `visit` for each entry from `cookie` on, until it returns false. Returns whether the end
/// was reached.
ErrnoOr<bool> read_names(const Inode& directory, std::uint64_t cookie,
                         const Function<bool(ListedName)>& visit);

/// A longer file gives EFBIG.
ErrnoOr<std::string> read_whole_file(int directory, const char* path, std::size_t max_size);

}  // namespace rpcrdma::storage
