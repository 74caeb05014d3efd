#pragma once

// This directory holds the operations that alter a directory. They own only the renames that are
// under way, and record the rest in the inodes. Everything runs on the mount's event loop, and may
// call client/dir, client/inode, client/protocol and the StaleHandles of client/fs.

#include <string_view>

#include "client/core/context.hpp"
#include "client/dir/changes/retransmitted.hpp"
#include "client/dir/dentry_policy.hpp"
#include "client/dir/entry_timeouts.hpp"
#include "client/dir/name_change_waiters.hpp"
#include "client/fs/stale_handles.hpp"

namespace rpcrdma::client {

/// Makes single LINK, REMOVE and RENAME calls, and updates the dentry and attribute caches from
/// their replies. It takes no care of open files: NameRemover and SillyRenamer do that.
class DirectoryEditor {
 public:
  DirectoryEditor(Context& context, RetransmitSafeOps& safe_ops, StaleHandles& stale_handles,
                  DentryPolicy& dentry_policy, EntryTimeouts& entry_timeouts,
                  NameChangeWaiters& name_changes)
      : context_(context),
        safe_ops_(safe_ops),
        stale_handles_(stale_handles),
        dentry_policy_(dentry_policy),
        entry_timeouts_(entry_timeouts),
        name_changes_(name_changes) {}

  AsyncResult<void> link(const Caller& caller, Inode& file, Inode& directory,
                         std::string_view name);
  AsyncResult<void> remove_name(const Caller& caller, Inode& directory, std::string_view name,
                                bool is_directory);
  AsyncResult<void> move_name(const Caller& caller, Inode& file, Inode& from_directory,
                              std::string_view from_name, Inode& to_directory,
                              std::string_view to_name);

  /// Runs `removal`, which takes a name from a file that is not open on this mount. An open that
  /// comes meanwhile waits; otherwise it could succeed and then find the file gone.
  AsyncResult<void> run_removal(const Caller& caller, Inode& file, AsyncResult<void> removal);

 private:
  Context& context_;
  RetransmitSafeOps& safe_ops_;
  StaleHandles& stale_handles_;
  DentryPolicy& dentry_policy_;
  EntryTimeouts& entry_timeouts_;
  NameChangeWaiters& name_changes_;
};

}  // namespace rpcrdma::client
