#include "client/dir/entry_timeouts.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <string>

namespace rpcrdma::client {
namespace {

/// The kernel rounds an entry timeout up to its own ticks.
constexpr Duration kTickAllowance = std::chrono::milliseconds(20);

/// Allows for the time between the kernel's use of a dentry and our handling of the OPEN that
/// follows.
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

Duration EntryTimeouts::grant(Inode& directory, std::string_view name, const Inode* named) {
  DentryCache::Dentry* const known = dentry_policy_.find_trusted(directory, name);
  if (known == nullptr || known->inode != named) {
    return Duration::zero();
  }
  // Even a dentry with no timeout is used once, by the system call that asked for it.
  if (named != nullptr) {
    note_kernel_dentry(*known->inode, directory, name, known->generation);
  }
  if (!context_.settings.squashes_all && !is_open_to_all(directory) &&
      !(context_.settings.kernel_checks_access && DentryPolicy::root_may_search(directory))) {
    return Duration::zero();
  }
  const Duration lifetime =
      std::min({kMaxDentryLifetime, dentry_policy_.trust_left(directory, *known),
                directory.cache.valid_for()});
  known->kernel_expires = context_.scheduler.now() + lifetime;
  directory.kernel_dentries_expire =
      std::max(directory.kernel_dentries_expire, known->kernel_expires + kTickAllowance);
  return lifetime;
}

void EntryTimeouts::note_kernel_dentry(Inode& file, Inode& directory, std::string_view name,
                                       Generation generation) const {
  if (S_ISREG(file.cache.get().mode)) {
    const TimePoint now = context_.scheduler.now();
    file.add_kernel_dentry({directory.weak_from_this(), std::string(name), generation,
                            now + kMaxDentryLifetime + kOpenAllowance},
                           now);
  }
}

/// Without the ACL, dentries merely get no timeout. So nobody waits for a fetch that another
/// request has begun.
AsyncResult<void> EntryTimeouts::prepare(const Caller& caller, Inode& directory) {
  if (!must_guard_search_right() || directory.cache.acls() != nullptr ||
      directory.acl_fetches > 0 || !mode_lets_everyone_search(directory) ||
      context_.settings.lookups == LookupCache::none ||
      context_.settings.directories.min == Duration::zero()) {
    co_return {};
  }
  const auto known = co_await acls_.learn(caller, directory);
  co_return known ? FileResult<void>() : known.error();
}

/// Invalidating the kernel's dentries can deadlock, so the change waits for them to expire before
/// it counts as done.
Async<void> EntryTimeouts::await_expiry(const Caller& caller, Inode& directory) {
  const auto shared_for = [&] {
    return directory.kernel_dentries_expire - context_.scheduler.now();
  };
  if (shared_for() > Duration::zero()) {
    (void)co_await prepare(caller, directory);
  }
  if (must_guard_search_right() && shared_for() > Duration::zero() &&
      !everyone_may_search(directory)) {
    Condition never(context_.scheduler);
    co_await never.wait(caller.interruption, shared_for());
  }
}

/// With `default_permissions` the kernel checks ACLs itself. The mode still matters, because the
/// kernel lets root and CAP_DAC_READ_SEARCH search anywhere, and the server may not.
bool EntryTimeouts::is_open_to_all(const Inode& directory) const {
  return context_.settings.kernel_checks_access ? mode_lets_everyone_search(directory)
                                                : everyone_may_search(directory);
}

bool EntryTimeouts::lookup_may_fail(const Inode& directory) const {
  return context_.settings.soft_timeout || !is_open_to_all(directory);
}

bool EntryTimeouts::must_guard_search_right() const noexcept {
  return !context_.settings.kernel_checks_access && !context_.settings.squashes_all;
}

}  // namespace rpcrdma::client
