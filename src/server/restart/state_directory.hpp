#pragma once

// This directory owns the state directory and the files in it that carry a server across a restart:
// the handle key, the duplicate request cache (DRC) and the handover file. All of it blocks, so it
// runs at a start, at a stop or on workers. It may call the basic types of fh and vfs, and treats
// the NFS state that it stores as opaque bytes.

#include <filesystem>

#include "rpcrdma/result.hpp"
#include "server/fh/handle.hpp"
#include "server/vfs/inode.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::storage {

/// What a server keeps between runs. One server at a time holds it. An unreadable key is never
/// replaced, since that would make every client's handles stale.
struct StateDirectory {
  std::filesystem::path path;
  Inode inode;
  UniqueFd lock;
  SecretKey key{};

  /// Makes the directory and its key on first use.
  static Result<StateDirectory> open(const std::filesystem::path& path);
};

}  // namespace rpcrdma::storage
