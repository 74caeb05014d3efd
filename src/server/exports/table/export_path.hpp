#pragma once

// Resolving the path in the exports file to a directory. Whoever can put a symlink into that path
// could have any directory of the server exported, and a client of an export further up may be able
// to.

#include <string>

#include "server/vfs/inode.hpp"

namespace rpcrdma::storage {

struct ResolvedPath {
  std::string path;  ///< Absolute, and with no symlink as far as it exists.
  int error = 0;     ///< An errno value if it is not a directory.

  /// The path ends at a symlink that belongs to neither root nor this process's user.
  bool ends_at_foreign_link = false;
};

ResolvedPath resolve_export_path(const std::string& written);

/// Follows no symlink, so one that was put there since the path was resolved gives ELOOP.
ErrnoOr<Inode> open_resolved(const std::string& path);

/// Whether an error is the file system's own trouble, which no change to the exports would mend.
bool is_file_system_fault(int number);

}  // namespace rpcrdma::storage
