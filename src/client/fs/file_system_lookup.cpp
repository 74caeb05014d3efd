// Finding names, and how long the answers are believed: here, and in the kernel.
//
// As in nfs(5), a name holds while its directory is unchanged. But FUSE does not say what a lookup
// is for, so an open cannot be stricter than a stat. Under close-to-open, every name therefore
// needs the server's word, on itself or on its directory, from within the last second.

#include <algorithm>

#include "client/fs/file_system.hpp"

namespace rpcrdma::client {
namespace {

/// The kernel rounds a name's lifetime up to its own ticks.
constexpr Duration kTickAllowance = std::chrono::milliseconds(20);

/// The time from the kernel's use of a name to our handling of the open that follows.
constexpr Duration kOpenAllowance = std::chrono::seconds(5);

bool mode_lets_everyone_search(const Inode& directory) {
  constexpr mode_t kSearch = S_IXUSR | S_IXGRP | S_IXOTH;
  return (directory.cache.get().mode & kSearch) == kSearch;
}

bool everyone_may_search(const Inode& directory) {
  const KnownAcls* const acls = directory.cache.acls();
  return mode_lets_everyone_search(directory) && acls != nullptr && !acls->bars_a_searcher;
}

}  // namespace

Duration FileSystem::trust_left(const Inode& directory, const DentryCache::Dentry& name) const {
  const TimePoint now = context_.scheduler.now();
  const TimePoint confirmed = std::max(name.confirmed, directory.cache.confirmed());
  if (confirmed <= last_stale_) {
    return Duration::zero();
  }
  const Duration least = context_.settings.directories.min;
  const TimePoint until = context_.settings.close_to_open
                              ? confirmed + std::min(least, kNameLifetime)
                              : std::max(confirmed + least, now + directory.cache.valid_for());
  return std::max(std::min(until, name.expires) - now, Duration::zero());
}

DentryCache::Dentry* FileSystem::trusted_name(Inode& directory, std::string_view name) const {
  DentryCache::Dentry* const known = directory.dentries().find(name, context_.scheduler.now());
  return known != nullptr && trust_left(directory, *known) > Duration::zero() ? known : nullptr;
}

void FileSystem::remember(Inode& directory, std::string_view name, Inode* inode) const {
  const CacheSettings& settings = context_.settings;
  if (settings.lookups == LookupCache::none ||
      (inode == nullptr && settings.lookups == LookupCache::positive)) {
    directory.dentries().forget(name);
    return;
  }
  // The file could be made within the same tick, and the directory's version would not show it.
  const bool could_be_overlooked = inode == nullptr && !directory.cache.next_change_is_visible();
  const TimePoint now = context_.scheduler.now();
  directory.dentries().remember(
      name, inode, now, now + (could_be_overlooked ? kNameLifetime : settings.directories.max));
}

void FileSystem::remember_found(Inode& directory, std::string_view name, Inode* inode,
                                LogicalTime asked, timespec directory_changed) const {
  remember(directory, name, inode);
  DentryCache::Dentry* const known = directory.dentries().find(name, context_.scheduler.now());
  if (inode != nullptr && known != nullptr) {
    known->generation = inode->cache.generation_with_name(asked, directory_changed);
  }
}

Duration FileSystem::share_name(Inode& directory, std::string_view name, const Inode* named) {
  DentryCache::Dentry* const known = trusted_name(directory, name);
  if (known == nullptr || known->inode != named) {
    return Duration::zero();
  }
  // Even a name that the kernel may not keep is used once, by the call that asked for it.
  if (named != nullptr) {
    note_shared_name(*known->inode, directory, name, known->generation);
  }
  if (!context_.settings.squashes_all && !is_open_to_all(directory)) {
    return Duration::zero();
  }
  const Duration lifetime =
      std::min({kNameLifetime, trust_left(directory, *known), directory.cache.valid_for()});
  known->kernel_expires = context_.scheduler.now() + lifetime;
  directory.kernel_dentries_expire =
      std::max(directory.kernel_dentries_expire, known->kernel_expires + kTickAllowance);
  return lifetime;
}

void FileSystem::note_shared_name(Inode& file, Inode& directory, std::string_view name,
                                  Generation generation) const {
  if (S_ISREG(file.cache.get().mode)) {
    const TimePoint now = context_.scheduler.now();
    file.add_kernel_dentry({directory.weak_from_this(), std::string(name), generation,
                            now + kNameLifetime + kOpenAllowance},
                           now);
  }
}

/// Losing a name changes a file, so one that is unchanged has all the names that it had.
AsyncResult<void> FileSystem::check_shared_names(const Caller& caller, Inode& inode) {
  const std::vector<KernelDentry> names = inode.kernel_dentries;
  const Generation generation = inode.cache.generation();
  const Generation proven = inode.cache.generation_with_name(context_.next_time(), {});
  const TimePoint now = context_.scheduler.now();
  for (const KernelDentry& shared : names) {
    const InodePtr directory = shared.directory.lock();
    if (!directory || shared.generation == generation || shared.until <= now) {
      continue;
    }
    const auto found = co_await ask_lookup(caller, *directory, shared.name);
    const int error = found ? 0 : found.error().number;
    if (found && found->get() == &inode) {
      note_shared_name(inode, *directory, shared.name, proven);
    } else if (error != EACCES) {  // If it is, the caller came by another name.
      // The name stays noted: other threads may be on their way here by it.
      co_return FileError{found || error == ENOENT ? ESTALE : error};
    }
  }
  co_return {};
}

/// The kernel's checks let root and CAP_DAC_READ_SEARCH pass anywhere, and the server may not.
bool FileSystem::is_open_to_all(const Inode& directory) const {
  return kernel_checks_access() ? mode_lets_everyone_search(directory)
                                : everyone_may_search(directory);
}

bool FileSystem::lookup_may_fail(const Inode& directory) const {
  return context_.settings.soft_timeout || !is_open_to_all(directory);
}

bool FileSystem::names_need_guarding() const noexcept {
  return !kernel_checks_access() && !context_.settings.squashes_all;
}

/// Names can do without this, so nobody waits for a fetch that another has begun.
AsyncResult<void> FileSystem::prepare_to_share_names(const Caller& caller, Inode& directory) {
  if (!names_need_guarding() || directory.cache.acls() != nullptr || directory.acl_fetches > 0 ||
      !mode_lets_everyone_search(directory) || context_.settings.lookups == LookupCache::none ||
      context_.settings.directories.min == Duration::zero()) {
    co_return {};
  }
  const auto known = co_await learn_acls(caller, directory);
  co_return known ? FileResult<void>() : known.error();
}

/// Telling the kernel to drop names can deadlock, so a change that closes a directory to somebody
/// lets them lapse before it counts as done.
Async<void> FileSystem::outwait_shared_names(const Caller& caller, Inode& directory) {
  const auto shared_for = [&] {
    return directory.kernel_dentries_expire - context_.scheduler.now();
  };
  if (shared_for() > Duration::zero()) {
    (void)co_await prepare_to_share_names(caller, directory);
  }
  if (names_need_guarding() && shared_for() > Duration::zero() && !everyone_may_search(directory)) {
    Condition never(context_.scheduler);
    co_await never.wait(caller.interruption, shared_for());
  }
}

/// Whether the cache can answer the kernel. While the kernel has a name itself, it asks only when
/// it wants the server's word, as for O_EXCL.
DentryCache::Dentry* FileSystem::cached_answer(Inode& directory, std::string_view name) const {
  DentryCache::Dentry* const known = trusted_name(directory, name);
  if (known == nullptr || known->inode == nullptr) {
    return known;
  }
  return known->inode->cache.fresh() && known->kernel_expires <= context_.scheduler.now() ? known
                                                                                          : nullptr;
}

bool FileSystem::has_cached_name(Inode& directory, std::string_view name) const {
  const DentryCache::Dentry* const known = cached_answer(directory, name);
  return known != nullptr && known->inode != nullptr;
}

AsyncResult<InodePtr> FileSystem::lookup(const Caller& caller, Inode& directory,
                                         std::string_view name, Source source) {
  const auto answer = [&] {
    const bool barred = source == Source::server && has_cached_name(directory, name);
    return barred ? nullptr : cached_answer(directory, name);
  };
  // Whoever follows an interrupted rename must not find a name missing, and take it.
  FileResult<void> ready = co_await await_zero(caller, directory.replacements);
  if (ready) {
    ready = co_await prepare_to_share_names(caller, directory);
  }
  // One look at the directory renews all the names that are missing from it, and a search path
  // has many.
  const DentryCache::Dentry* known = directory.dentries().find(name, context_.scheduler.now());
  if (ready && known != nullptr && known->inode == nullptr &&
      trust_left(directory, *known) == Duration::zero() &&
      context_.settings.directories.min > Duration::zero()) {
    ready = co_await fetch_attributes(caller, directory);
  }
  if (ready && answer() != nullptr && !(is_open_to_all(directory) && directory.cache.fresh())) {
    ready = co_await check_access(caller, directory, kMayExecute);
  }
  if (!ready) {
    co_return ready.error();
  }
  known = answer();
  if (known == nullptr) {
    co_return co_await ask_lookup(caller, directory, name);
  }
  if (known->inode == nullptr) {
    co_return FileError{ENOENT};
  }
  co_return known->inode->shared_from_this();
}

AsyncResult<InodePtr> FileSystem::ask_lookup(const Caller& caller, Inode& directory,
                                             std::string_view name) {
  const LogicalTime asked = context_.next_time();
  const Generation generation = directory.cache.generation();
  const timespec directory_changed = directory.cache.get().changed;
  const auto found = co_await context_.protocol.lookup(caller, directory.handle, name);
  if (!found && found.error().number != ENOENT) {
    co_return noted(directory, found.error());
  }
  const bool is_current_reply =
      found && found->directory
          ? directory.cache.observe(found->directory, asked)
          : !directory.cache.changed_since(asked) && directory.cache.generation() == generation;
  const InodePtr inode = found ? inodes_.intern(found->handle, found->attributes, asked) : nullptr;
  // If a newer reply has told of a change to the file, that may have been the loss of this name.
  if (is_current_reply && (!inode || inode->is_directory() ||
                           inode->cache.get().change_attr == found->attributes.change_attr)) {
    remember_found(directory, name, inode.get(), asked, directory_changed);
  } else {
    directory.dentries().forget(name);
  }
  co_return inode ? FileResult<InodePtr>(inode) : FileError{ENOENT};
}

/// For a name that is about to be changed, which the server will check the caller's right to do.
AsyncResult<InodePtr> FileSystem::resolve(const Caller& caller, Inode& directory,
                                          std::string_view name) {
  const DentryCache::Dentry* const known = trusted_name(directory, name);
  if (known == nullptr) {
    co_return co_await ask_lookup(caller, directory, name);
  }
  if (known->inode == nullptr) {
    co_return FileError{ENOENT};
  }
  co_return known->inode->shared_from_this();
}

AsyncResult<std::unique_ptr<Listing>> FileSystem::open_directory(const Caller& caller,
                                                                 Inode& directory) {
  FileResult<void> ready = co_await await_zero(caller, directory.silly_removals);
  if (ready && context_.settings.close_to_open) {
    ready = co_await ask_access(caller, directory, kMayRead);
  } else if (ready) {
    ready = co_await check_access(caller, directory, kMayRead);
  }
  if (ready) {
    ready = co_await prepare_to_share_names(caller, directory);
  }
  if (!ready) {
    co_return ready.error();
  }
  co_return std::make_unique<Listing>(context_, directory.shared_from_this(), caller.credentials);
}

InodePtr FileSystem::inode_of(const Listing& listing, const DirectoryEntry& entry) {
  Inode& directory = listing.directory();
  if (is_dot_or_dot_dot(entry.name)) {
    return nullptr;
  }
  if (entry.handle.empty() || !entry.attributes) {
    const DentryCache::Dentry* const known = trusted_name(directory, entry.name);
    const bool usable = known != nullptr && known->inode != nullptr &&
                        known->inode->cache.fresh() &&
                        known->inode->cache.get().file_id == entry.file_id;
    return usable ? known->inode->shared_from_this() : nullptr;
  }
  // The page may have waited long for its reader.
  const Duration lifetime = std::min(kNameLifetime, context_.settings.directories.min);
  if (!listing.is_current() || listing.received() + lifetime <= context_.scheduler.now()) {
    return nullptr;
  }
  InodePtr inode = inodes_.intern(entry.handle, *entry.attributes, listing.asked());
  remember_found(directory, entry.name, inode.get(), listing.asked(),
                 directory.cache.get().changed);
  return inode;
}

}  // namespace rpcrdma::client
