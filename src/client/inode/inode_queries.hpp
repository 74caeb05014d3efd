#pragma once

#include <string>

#include "client/fs/stale_handles.hpp"
#include "client/protocol/metadata_ops.hpp"

namespace rpcrdma::client {

/// readlink(2) and statfs(2), whose answers the client does not cache.
class InodeQueries {
 public:
  InodeQueries(MetadataOps& metadata_ops, StaleHandles& stale_handles)
      : metadata_ops_(metadata_ops), stale_handles_(stale_handles) {}

  AsyncResult<std::string> read_link(const Caller& caller, Inode& link);
  AsyncResult<Space> space(const Caller& caller, Inode& inode);

 private:
  MetadataOps& metadata_ops_;
  StaleHandles& stale_handles_;
};

}  // namespace rpcrdma::client
