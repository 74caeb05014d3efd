#pragma once

#include "client/core/context.hpp"
#include "client/dir/entry_timeouts.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/inode/acl_reader.hpp"
#include "client/inode/attribute_revalidator.hpp"
#include "client/io/write_behind_pool.hpp"
#include "client/protocol/acl_ops.hpp"
#include "client/protocol/metadata_ops.hpp"

namespace rpcrdma::client {

/// Changes an inode's attributes and ACLs, in order with its queued writes.
class AttributeWriter {
 public:
  AttributeWriter(Context& context, MetadataOps& metadata_ops, AclOps& acl_ops,
                  StaleHandles& stale_handles, AttributeRevalidator& attributes, AclReader& acls,
                  EntryTimeouts& entry_timeouts, WriteBehindPool& write_behind)
      : context_(context),
        metadata_ops_(metadata_ops),
        acl_ops_(acl_ops),
        stale_handles_(stale_handles),
        attributes_(attributes),
        acls_(acls),
        entry_timeouts_(entry_timeouts),
        write_behind_(write_behind) {}

  AsyncResult<void> set_attributes(const Caller& caller, Inode& inode,
                                   const AttributeChanges& changes);

  /// An empty ACL removes the one of that kind. EOPNOTSUPP if the mount or the server has no ACLs.
  AsyncResult<void> set_acl(const Caller& caller, Inode& inode, AclKind kind, const Acl& acl);

 private:
  Context& context_;
  MetadataOps& metadata_ops_;
  AclOps& acl_ops_;
  StaleHandles& stale_handles_;
  AttributeRevalidator& attributes_;
  AclReader& acls_;
  EntryTimeouts& entry_timeouts_;
  WriteBehindPool& write_behind_;
};

}  // namespace rpcrdma::client
