#include "client/dir/dentry_policy.hpp"

#include <algorithm>

namespace rpcrdma::client {
namespace {

DentryCache::Permissions permissions_of(const Inode& directory) {
  const Attributes& attributes = directory.cache.get();
  return {attributes.mode, attributes.uid, attributes.gid};
}

}  // namespace

Duration DentryPolicy::trust_left(const Inode& directory, const DentryCache::Dentry& name) const {
  if (name.is_vouched_for()) {
    return std::min(context_.settings.directories.min, kMaxDentryLifetime);
  }
  const TimePoint now = context_.scheduler.now();
  const TimePoint confirmed = std::max(name.confirmed, directory.cache.confirmed());
  if (confirmed <= stale_handles_.last_stale()) {
    return Duration::zero();
  }
  const Duration least = context_.settings.directories.min;
  const TimePoint until = context_.settings.close_to_open
                              ? confirmed + std::min(least, kMaxDentryLifetime)
                              : std::max(confirmed + least, now + directory.cache.valid_for());
  return std::max(std::min(until, name.expires) - now, Duration::zero());
}

DentryCache::Dentry* DentryPolicy::find_trusted(Inode& directory, std::string_view name) const {
  DentryCache::Dentry* const known = directory.dentries().find(name, context_.scheduler.now());
  return known != nullptr && trust_left(directory, *known) > Duration::zero() ? known : nullptr;
}

/// While the kernel's own copy of a positive dentry is valid, it sends a LOOKUP only when it wants
/// the server's answer, as for O_EXCL.
DentryCache::Dentry* DentryPolicy::find_for_kernel(Inode& directory, std::string_view name) const {
  DentryCache::Dentry* const known = find_trusted(directory, name);
  if (known == nullptr || known->inode == nullptr) {
    return known;
  }
  return known->inode->cache.fresh() && known->kernel_expires <= context_.scheduler.now() ? known
                                                                                          : nullptr;
}

bool DentryPolicy::has_positive_dentry(Inode& directory, std::string_view name) const {
  const DentryCache::Dentry* const known = find_for_kernel(directory, name);
  return known != nullptr && known->inode != nullptr;
}

bool DentryPolicy::expects_missing(Inode& directory, std::string_view name) const {
  const DentryCache& names = directory.dentries();
  const DentryCache::Dentry absent{.expires = TimePoint::max()};
  return names.is_whole && context_.settings.lookups == LookupCache::all &&
         !names.all().contains(name) && trust_left(directory, absent) > Duration::zero();
}

void DentryPolicy::note_search(const Caller& caller, Inode& directory) {
  if (caller.credentials.uid == 0) {
    directory.dentries().searched_by_root = permissions_of(directory);
  }
}

bool DentryPolicy::root_may_search(Inode& directory) {
  return directory.dentries().searched_by_root == permissions_of(directory);
}

void DentryPolicy::remember_made(const Caller& caller, Inode& directory, std::string_view name,
                                 Inode& made) const {
  note_search(caller, directory);
  remember(directory, name, &made);
  if (made.is_directory()) {
    made.dentries().is_whole = true;
  }
}

void DentryPolicy::remember(Inode& directory, std::string_view name, Inode* inode) const {
  const CacheSettings& settings = context_.settings;
  if (settings.lookups == LookupCache::none ||
      (inode == nullptr && settings.lookups == LookupCache::positive)) {
    directory.dentries().forget(name);
    return;
  }
  // The file could be created within the same tick of the server's clock, and the directory's
  // change attribute would not show that.
  const bool could_be_overlooked = inode == nullptr && !directory.cache.next_change_is_visible();
  const TimePoint now = context_.scheduler.now();
  directory.dentries().remember(
      name, inode, now,
      now + (could_be_overlooked ? kMaxDentryLifetime : settings.directories.max));
}

void DentryPolicy::remember_found(Inode& directory, std::string_view name, Inode* inode,
                                  LogicalTime asked, timespec directory_changed) const {
  remember(directory, name, inode);
  DentryCache::Dentry* const known = directory.dentries().find(name, context_.scheduler.now());
  if (inode != nullptr && known != nullptr) {
    known->generation = inode->cache.generation_with_name(asked, directory_changed);
  }
}

}  // namespace rpcrdma::client
