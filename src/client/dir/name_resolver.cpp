#include "client/dir/name_resolver.hpp"

#include <vector>

namespace rpcrdma::client {

AsyncResult<InodePtr> NameResolver::lookup(const Caller& caller, Inode& directory,
                                           std::string_view name, AnswerSource source) {
  const auto answer = [&] {
    const bool barred =
        source == AnswerSource::server && dentry_policy_.has_positive_dentry(directory, name);
    return barred ? nullptr : dentry_policy_.find_for_kernel(directory, name);
  };
  // An interrupted rename over an open file goes on in the background. Wait for it, or the caller
  // could find the target's name missing, and create it.
  FileResult<void> ready = co_await name_changes_.await_zero(caller, directory.replacements);
  if (ready) {
    ready = co_await entry_timeouts_.prepare(caller, directory);
  }
  // One GETATTR of the directory revalidates all of its negative dentries, and a search path has
  // many.
  DentryCache::Dentry* known = directory.dentries().find(name, context_.scheduler.now());
  if (ready && known != nullptr && known->inode == nullptr &&
      dentry_policy_.trust_left(directory, *known) == Duration::zero() &&
      context_.settings.directories.min > Duration::zero()) {
    ready = co_await attributes_.fetch(caller, directory);
  }
  if (ready && answer() != nullptr) {
    ready = co_await check_search(caller, directory);
  }
  if (!ready) {
    co_return ready.error();
  }
  known = answer();
  if (known == nullptr) {
    co_return co_await fetch(caller, directory, name);
  }
  if (known->inode == nullptr) {
    co_return FileError{ENOENT};
  }
  stat_ahead_.note_use(directory, *known);
  co_return known->inode->shared_from_this();
}

AsyncResult<void> NameResolver::check_search(const Caller& caller, Inode& directory) {
  if (entry_timeouts_.is_open_to_all(directory) && directory.cache.fresh()) {
    co_return {};
  }
  co_return co_await access_.check(caller, directory, kMayExecute);
}

/// Gets the server's answer, from a LOOKUP or from a page of the listing.
AsyncResult<InodePtr> NameResolver::fetch(const Caller& caller, Inode& directory,
                                          std::string_view name) {
  const DentryCache::Dentry* const known =
      directory.dentries().find(name, context_.scheduler.now());
  // If only the name is in doubt, this LOOKUP confirms the directory's other names too.
  const bool lacks_attributes =
      known == nullptr || (known->inode != nullptr && !known->inode->cache.fresh());
  if (lacks_attributes && stat_ahead_.is_due(directory) &&
      !dentry_policy_.expects_missing(directory, name)) {
    auto listed = co_await stat_ahead_.fetch(caller, directory, name);
    if (!listed) {
      co_return listed;
    }
    if (*listed) {
      const FileResult<void> allowed = co_await check_search(caller, directory);
      co_return allowed ? listed : allowed.error();
    }
  }
  auto found = co_await ask_server(caller, directory, name);
  if (found && lacks_attributes) {
    stat_ahead_.note_lookup(directory);
  }
  co_return found;
}

AsyncResult<InodePtr> NameResolver::ask_server(const Caller& caller, Inode& directory,
                                               std::string_view name) {
  const LogicalTime asked = context_.next_time();
  const Generation generation = directory.cache.generation();
  const timespec directory_changed = directory.cache.get().changed;
  const auto found = co_await directory_ops_.lookup(caller, directory.handle, name);
  if (!found && found.error().number != ENOENT) {
    co_return stale_handles_.note_error(directory, found.error());
  }
  const bool is_current_reply =
      found && found->directory
          ? directory.cache.observe(found->directory, asked)
          : !directory.cache.changed_since(asked) && directory.cache.generation() == generation;
  const InodePtr inode = found ? inodes_.intern(found->handle, found->attributes, asked) : nullptr;
  // If a newer reply has shown a change to the file, that change may have been the loss of this
  // name.
  if (is_current_reply && (!inode || inode->is_directory() ||
                           inode->cache.get().change_attr == found->attributes.change_attr)) {
    dentry_policy_.remember_found(directory, name, inode.get(), asked, directory_changed);
    DentryPolicy::note_search(caller, directory);
  } else {
    directory.dentries().forget(name);
  }
  co_return inode ? FileResult<InodePtr>(inode) : FileError{ENOENT};
}

/// For a name that is about to be changed. The server checks the caller's rights in that call.
AsyncResult<InodePtr> NameResolver::resolve(const Caller& caller, Inode& directory,
                                            std::string_view name) {
  const DentryCache::Dentry* const known = dentry_policy_.find_trusted(directory, name);
  if (known == nullptr) {
    co_return co_await ask_server(caller, directory, name);
  }
  if (known->inode == nullptr) {
    co_return FileError{ENOENT};
  }
  co_return known->inode->shared_from_this();
}

/// Removing a name changes the file's ctime, so an unchanged file has all the names that it had.
AsyncResult<void> NameResolver::check_kernel_dentries(const Caller& caller, Inode& inode) {
  std::vector<KernelDentry> names;  // The inode's may change during a call.
  names.reserve(inode.kernel_dentries.size());
  for (const KernelDentry& dentry : inode.kernel_dentries) {
    names.push_back({dentry.directory, dentry.name, dentry.generation, dentry.until});
  }
  const Generation generation = inode.cache.generation();
  const Generation proven = inode.cache.generation_with_name(context_.next_time(), {});
  const TimePoint now = context_.scheduler.now();
  for (const KernelDentry& shared : names) {
    const InodePtr directory = shared.directory.lock();
    if (!directory || shared.generation == generation || shared.until <= now) {
      continue;
    }
    if (const DentryCache::Dentry* const known = directory->dentries().find(shared.name, now);
        known != nullptr && known->inode == &inode && known->is_vouched_for()) {
      continue;
    }
    const auto found = co_await ask_server(caller, *directory, shared.name);
    const int error = found ? 0 : found.error().number;
    if (found && found->get() == &inode) {
      entry_timeouts_.note_kernel_dentry(inode, *directory, shared.name, proven);
    } else if (error != EACCES) {  // With EACCES, the caller came by another name.
      // The dentry stays recorded, since other threads may be opening the file through it.
      co_return FileError{found || error == ENOENT ? ESTALE : error};
    }
  }
  co_return {};
}

}  // namespace rpcrdma::client
