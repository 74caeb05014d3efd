#pragma once

#include <memory>
#include <vector>

#include "client/core/context.hpp"
#include "client/dir/dentry_policy.hpp"
#include "client/dir/entry_timeouts.hpp"
#include "client/dir/listing.hpp"
#include "client/dir/name_change_waiters.hpp"
#include "client/dir/recent_inodes.hpp"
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

  /// Call it when the opener is done, though it may not have read to the end.
  void close(Listing& listing);

  /// A listing that needs no check, such as one that a predecessor had opened.
  std::unique_ptr<Listing> reopen(InodePtr directory, Credentials opener,
                                  std::uint64_t cookie_verifier) {
    return std::make_unique<Listing>(context_, directory_ops_, all_gathered_, std::move(directory),
                                     std::move(opener), cookie_verifier);
  }

  /// The inode for an entry that the listing has just given, or null if the entry needs a lookup.
  InodePtr inode_of(const Listing& listing, const DirectoryEntry& entry);

  /// Caches the files of the listing's present page, which nobody has asked for yet, and gives
  /// them.
  std::vector<InodePtr> absorb(Listing& listing);

 private:
  AsyncResult<void> check_and_revalidate(const Caller& caller, Listing& listing);

  Context& context_;
  DirectoryOps& directory_ops_;
  InodeTable& inodes_;
  AccessChecker& access_;
  DentryPolicy& dentry_policy_;
  EntryTimeouts& entry_timeouts_;
  NameChangeWaiters& name_changes_;
  RecentInodes recent_{context_};
  std::size_t all_gathered_ = 0;
};

}  // namespace rpcrdma::client
