#pragma once

#include <memory>
#include <optional>

#include "client/core/context.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/inode/inode.hpp"
#include "client/protocol/acl_ops.hpp"

namespace rpcrdma::client {

/// Fetches and caches POSIX ACLs. AttributeWriter changes them.
class AclReader {
 public:
  AclReader(Context& context, AclOps& acl_ops, InodeTable& inodes, StaleHandles& stale_handles)
      : context_(context), acl_ops_(acl_ops), inodes_(inodes), stale_handles_(stale_handles) {}

  /// EOPNOTSUPP if the mount or the server has no ACLs.
  AsyncResult<Acls> get(const Caller& caller, Inode& inode);

  /// None unless the cache can answer.
  std::optional<Acls> get_cached(const Inode& inode) const;

  /// Asks the server, whatever is cached.
  AsyncResult<Acls> fetch(const Caller& caller, Inode& inode);

  /// Gives the cached summary of the ACLs, and fetches them first if need be. A server that will
  /// not show them is not an error.
  AsyncResult<std::shared_ptr<const KnownAcls>> learn(const Caller& caller, Inode& inode);

  /// Applies the directory's default ACL, or else the caller's umask, to `mode`.
  AsyncResult<mode_t> mode_for_new_file(const Caller& caller, Inode& directory, mode_t mode);

 private:
  AsyncResult<void> find_plain_siblings(const Caller& caller, Inode& inode);

  Context& context_;
  AclOps& acl_ops_;
  InodeTable& inodes_;
  StaleHandles& stale_handles_;
};

}  // namespace rpcrdma::client
