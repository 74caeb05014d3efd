#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "rpcrdma/function.hpp"
#include "server/vfs/files.hpp"
#include "server/vfs/outcome.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::storage {

/// A file of any type, held by an O_PATH descriptor: holding it grants nothing, and never opens a
/// FIFO or a device. All work starts from one, so that no path can be swapped under a call.
struct Node {
  UniqueFd descriptor;
  Attributes attributes;    ///< As last seen. `file_system` is the volume's to fill in.
  DeviceNumber home;        ///< The device that it is on.
  Timestamp born;           ///< Zero where the file system does not say.
  std::uint64_t mount = 0;  ///< The mount that it was reached through.
  bool append_only = false;

  /// Takes what an open call has just returned, a failure included.
  static Outcome<Node> adopt(int opened);

  int fd() const noexcept { return descriptor.get(); }
  bool is_directory() const noexcept { return attributes.type == FileType::directory; }
  bool same_file(const Node& other) const noexcept {
    return attributes.inode == other.attributes.inode && home == other.home;
  }

  Outcome<void> refresh();

  /// Opens one name in this directory, and never follows it. Another file system gives EXDEV.
  Outcome<Node> child(const std::string& name) const;

  /// A path to exactly this file, for system calls that take no O_PATH descriptor.
  std::string magic_path() const;

  /// Where the kernel last saw it. Empty or `/` if it does not know.
  std::string path() const;

  /// Really opens it, if the thread's identity may. Only for regular files and directories.
  Outcome<UniqueFd> reopen(int flags) const;

  /// ENODATA if it has no such extended attribute.
  Outcome<std::string> xattr(const char* name) const;

  /// Each name ends in a NUL.
  Outcome<std::string> xattr_names() const;

  /// Asks the file system whether the thread's identity has R_OK, W_OK or X_OK.
  bool permits(int access) const noexcept;
};

/// An empty path means the descriptor itself.
bool is_mount_root(int directory, const char* path);

// Linux offers POSIX ACLs as two extended attributes.
inline constexpr const char* kAccessAclName = "system.posix_acl_access";
inline constexpr const char* kDefaultAclName = "system.posix_acl_default";

/// Passes a name from a client only if it is one component of a path.
Outcome<std::string> checked_name(std::string_view name);

inline bool is_dot_or_dot_dot(std::string_view name) { return name == "." || name == ".."; }

/// Shows `visit` each name from `cookie` on, until it returns false. Returns whether all were
/// shown.
Outcome<bool> read_names(const Node& directory, std::uint64_t cookie,
                         const Function<bool(ListedName)>& visit);

/// A longer file gives EFBIG.
Outcome<std::string> read_whole_file(int directory, const char* path, std::size_t max_size);

}  // namespace rpcrdma::storage
