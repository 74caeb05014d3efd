#pragma once

#include <chrono>
#include <string_view>

#include "client/core/context.hpp"
#include "client/fs/stale_handles.hpp"
#include "client/inode/inode.hpp"

namespace rpcrdma::client {

/// The longest that a dentry is trusted without the server's confirmation: under close-to-open, and
/// in the kernel's dcache, which all users share.
inline constexpr Duration kMaxDentryLifetime = std::chrono::seconds(1);

/// Decides which dentries go into a directory's DentryCache, and how long they are trusted.
///
/// As in nfs(5), a dentry is valid while its directory is unchanged. But FUSE does not say what a
/// LOOKUP is for, so an open cannot be stricter than a stat. Under close-to-open, the server must
/// therefore have confirmed each dentry, or its directory, within the last second.
class DentryPolicy {
 public:
  DentryPolicy(Context& context, StaleHandles& stale_handles)
      : context_(context), stale_handles_(stale_handles) {}

  /// Zero once the dentry must be revalidated.
  Duration trust_left(const Inode& directory, const DentryCache::Dentry& name) const;

  /// Null unless the dentry, positive or negative, is cached and still trusted.
  DentryCache::Dentry* find_trusted(Inode& directory, std::string_view name) const;

  /// The same, and also null if the dentry may not answer a LOOKUP from the kernel.
  DentryCache::Dentry* find_for_kernel(Inode& directory, std::string_view name) const;
  bool has_positive_dentry(Inode& directory, std::string_view name) const;

  /// Whether the directory is known whole, and lacked the name a moment ago. That is only a guess,
  /// since a name that nobody has looked for must be seen as soon as another client makes it.
  bool expects_missing(Inode& directory, std::string_view name) const;

  /// Call it when the server has let the caller use a name in the directory.
  static void note_search(const Caller& caller, Inode& directory);
  static bool root_may_search(Inode& directory);

  /// remember() for a file that the caller has just made.
  void remember_made(const Caller& caller, Inode& directory, std::string_view name,
                     Inode& made) const;

  /// Caches a dentry, as far as `lookupcache` allows. A null inode makes a negative dentry.
  void remember(Inode& directory, std::string_view name, Inode* inode) const;

  /// The same for the reply to a LOOKUP or READDIR that was sent at `asked`, when the directory had
  /// the ctime `directory_changed`.
  void remember_found(Inode& directory, std::string_view name, Inode* inode, LogicalTime asked,
                      timespec directory_changed) const;

 private:
  Context& context_;
  StaleHandles& stale_handles_;
};

}  // namespace rpcrdma::client
