#pragma once

#include <string_view>

#include "client/core/context.hpp"
#include "client/dir/changes/retransmitted.hpp"
#include "client/dir/dentry_policy.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/inode/acl_reader.hpp"
#include "client/inode/inode.hpp"
#include "client/protocol/open_ops.hpp"

namespace rpcrdma::client {

/// Creates files of every type, and enters them in the inode and dentry caches.
class FileCreator {
 public:
  struct Made {
    InodePtr inode;
    OpenState opened = 0;  ///< Zero unless the protocol followed NewFile::open_for.
  };

  FileCreator(Context& context, RetransmitSafeOps& safe_ops, OpenOps& open_ops, InodeTable& inodes,
              StaleHandles& stale_handles, AclReader& acls, DentryPolicy& dentry_policy)
      : context_(context),
        safe_ops_(safe_ops),
        open_ops_(open_ops),
        inodes_(inodes),
        stale_handles_(stale_handles),
        acls_(acls),
        dentry_policy_(dentry_policy) {}

  AsyncResult<InodePtr> make(const Caller& caller, Inode& directory, std::string_view name,
                             const NewFile& wanted);

  /// The same for a caller that sets NewFile::open_for, and will close Made::opened.
  AsyncResult<Made> make_and_open(const Caller& caller, Inode& directory, std::string_view name,
                                  const NewFile& wanted);

 private:
  void note_owner(const Caller& maker, const Attributes& made);

  Context& context_;
  RetransmitSafeOps& safe_ops_;
  OpenOps& open_ops_;
  InodeTable& inodes_;
  StaleHandles& stale_handles_;
  AclReader& acls_;
  DentryPolicy& dentry_policy_;
  bool has_seen_mapped_ids_ = false;
};

}  // namespace rpcrdma::client
