#pragma once

#include <string_view>

#include "client/core/context.hpp"
#include "client/dir/dentry_policy.hpp"
#include "client/dir/entry_timeouts.hpp"
#include "client/dir/name_change_waiters.hpp"
#include "client/dir/stat_ahead.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/inode/access_checker.hpp"
#include "client/inode/attribute_revalidator.hpp"
#include "client/inode/inode.hpp"
#include "client/protocol/directory_ops.hpp"

namespace rpcrdma::client {

/// Turns a name in a directory into an inode, from the dentry cache or with LOOKUP.
class NameResolver {
 public:
  NameResolver(Context& context, DirectoryOps& directory_ops, InodeTable& inodes,
               StaleHandles& stale_handles, AttributeRevalidator& attributes, AccessChecker& access,
               DentryPolicy& dentry_policy, EntryTimeouts& entry_timeouts,
               NameChangeWaiters& name_changes, StatAhead& stat_ahead)
      : context_(context),
        directory_ops_(directory_ops),
        inodes_(inodes),
        stale_handles_(stale_handles),
        attributes_(attributes),
        access_(access),
        dentry_policy_(dentry_policy),
        entry_timeouts_(entry_timeouts),
        name_changes_(name_changes),
        stat_ahead_(stat_ahead) {}

  /// Checks the caller's right to search. `source` applies only to a positive dentry.
  AsyncResult<InodePtr> lookup(const Caller& caller, Inode& directory, std::string_view name,
                               AnswerSource source = AnswerSource::cache);

  /// Sends a LOOKUP, whatever is cached, and caches the answer.
  AsyncResult<InodePtr> ask_server(const Caller& caller, Inode& directory, std::string_view name);

  /// Like lookup(), but checks no rights.
  AsyncResult<InodePtr> resolve(const Caller& caller, Inode& directory, std::string_view name);

  /// For a file that has just been opened: ESTALE if it has lost a name by which the kernel may
  /// have reached it. This costs a call only if the file has changed since the kernel got that
  /// name.
  AsyncResult<void> check_kernel_dentries(const Caller& caller, Inode& inode);

 private:
  AsyncResult<InodePtr> fetch(const Caller& caller, Inode& directory, std::string_view name);
  AsyncResult<void> check_search(const Caller& caller, Inode& directory);

  Context& context_;
  DirectoryOps& directory_ops_;
  InodeTable& inodes_;
  StaleHandles& stale_handles_;
  AttributeRevalidator& attributes_;
  AccessChecker& access_;
  DentryPolicy& dentry_policy_;
  EntryTimeouts& entry_timeouts_;
  NameChangeWaiters& name_changes_;
  StatAhead& stat_ahead_;
};

}  // namespace rpcrdma::client
