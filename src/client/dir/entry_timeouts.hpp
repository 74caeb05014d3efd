#pragma once

#include <string_view>

#include "client/core/context.hpp"
#include "client/dir/dentry_policy.hpp"
#include "client/inode/acl_reader.hpp"

namespace rpcrdma::client {

/// Decides how long the kernel may cache a dentry: FUSE's `entry_timeout`.
///
/// The kernel's dcache serves all users, and without `default_permissions` it checks nobody's right
/// to search. So a dentry gets a timeout only in a directory that everyone may search. With
/// `default_permissions` the kernel still lets root search anywhere, so a root that the server
/// squashes could follow names that other users had looked up. There it is enough that the server
/// lets root search too.
class EntryTimeouts {
 public:
  EntryTimeouts(Context& context, AclReader& acls, DentryPolicy& dentry_policy)
      : context_(context), acls_(acls), dentry_policy_(dentry_policy) {}

  /// Gives the timeout for a dentry that is about to go to the kernel, and records it. `named` is
  /// null for a negative dentry.
  Duration grant(Inode& directory, std::string_view name, const Inode* named);

  /// Records that the kernel may reach `file` by this name, for
  /// NameResolver::check_kernel_dentries().
  void note_kernel_dentry(Inode& file, Inode& directory, std::string_view name,
                          Generation generation) const;

  /// Fetches the directory's ACL if grant() will need it.
  AsyncResult<void> prepare(const Caller& caller, Inode& directory);

  /// Await it after a change to the mode or ACL. If that took somebody's right to search away, it
  /// waits until the kernel's dentries in the directory have expired.
  Async<void> await_expiry(const Caller& caller, Inode& directory);

  /// Whether every user may search the directory.
  bool is_open_to_all(const Inode& directory) const;

  /// Whether a lookup in the directory can be refused or time out.
  bool lookup_may_fail(const Inode& directory) const;

 private:
  bool must_guard_search_right() const noexcept;

  Context& context_;
  AclReader& acls_;
  DentryPolicy& dentry_policy_;
};

}  // namespace rpcrdma::client
