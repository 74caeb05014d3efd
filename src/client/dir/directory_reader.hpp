#pragma once

#include <memory>

#include "client/core/context.hpp"
#include "client/dir/dentry_policy.hpp"
#include "client/dir/entry_timeouts.hpp"
#include "client/dir/listing.hpp"
#include "client/dir/name_change_waiters.hpp"
#include "client/inode/access_checker.hpp"
#include "client/inode/inode.hpp"
#include "client/protocol/directory_ops.hpp"

namespace rpcrdma::client {

/// Opens directories, and fills the inode and dentry caches from their listings.
class DirectoryReader {
 public:
  DirectoryReader(Context& context, DirectoryOps& directory_ops, InodeTable& inodes,
                  AccessChecker& access, DentryPolicy& dentry_policy, EntryTimeouts& entry_timeouts,
                  NameChangeWaiters& name_changes)
      : context_(context),
        directory_ops_(directory_ops),
        inodes_(inodes),
        access_(access),
        dentry_policy_(dentry_policy),
        entry_timeouts_(entry_timeouts),
        name_changes_(name_changes) {}

  /// Checks the caller's right to read. Under close-to-open, it always asks the server.
  AsyncResult<std::unique_ptr<Listing>> open(const Caller& caller, Inode& directory);

  /// A listing that a predecessor had opened.
  std::unique_ptr<Listing> reopen(InodePtr directory, Credentials opener,
                                  std::uint64_t cookie_verifier) {
    return std::make_unique<Listing>(context_, directory_ops_, std::move(directory),
                                     std::move(opener), cookie_verifier);
  }

  /// The inode for an entry that the listing has just given, or null if the entry needs a lookup.
  InodePtr inode_of(const Listing& listing, const DirectoryEntry& entry);

 private:
  Context& context_;
  DirectoryOps& directory_ops_;
  InodeTable& inodes_;
  AccessChecker& access_;
  DentryPolicy& dentry_policy_;
  EntryTimeouts& entry_timeouts_;
  NameChangeWaiters& name_changes_;
};

}  // namespace rpcrdma::client
