#pragma once

#include <filesystem>

#include "rpcrdma/result.hpp"
#include "server/fh/handle.hpp"
#include "server/vfs/inode.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::storage {

/// What a server keeps between runs. One server at a time holds it. Nothing in it that cannot be
/// read is ever replaced, since that would turn every client's handles stale.
struct StateDirectory {
  std::filesystem::path path;
  Node node;
  UniqueFd lock;
  SecretKey key{};

  /// Makes the directory and its key on first use.
  static Result<StateDirectory> open(const std::filesystem::path& path);
};

}  // namespace rpcrdma::storage
