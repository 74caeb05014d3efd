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

bool mode_lets_everyone_search(const Node& directory) {
  constexpr mode_t kSearch = S_IXUSR | S_IXGRP | S_IXOTH;
  return (directory.cache.get().mode & kSearch) == kSearch;
}

bool everyone_may_search(const Node& directory) {
  const KnownAcls* const acls = directory.cache.acls();
  return mode_lets_everyone_search(directory) && acls != nullptr && !acls->bars_a_searcher;
}

}  // namespace

Duration FileSystem::trust_left(const Node& directory, const NameCache::Name& name) const {
  const TimePoint now = context_.scheduler.now();
  const TimePoint confirmed = std::max(name.confirmed, directory.cache.confirmed());
  if (confirmed <= last_stale_) {
    return Duration::zero();
  }
  const Duration least = context_.settings.directories.least;
  const TimePoint until = context_.settings.close_to_open
                              ? confirmed + std::min(least, kNameLifetime)
                              : std::max(confirmed + least, now + directory.cache.valid_for());
  return std::max(std::min(until, name.expires) - now, Duration::zero());
}

NameCache::Name* FileSystem::trusted_name(Node& directory, std::string_view name) const {
  NameCache::Name* const known = directory.names().find(name, context_.scheduler.now());
  return known != nullptr && trust_left(directory, *known) > Duration::zero() ? known : nullptr;
}

void FileSystem::remember(Node& directory, std::string_view name, Node* node) const {
  const CacheSettings& settings = context_.settings;
  if (settings.lookups == LookupCache::none ||
      (node == nullptr && settings.lookups == LookupCache::positive)) {
    directory.names().forget(name);
    return;
  }
  // The file could be made within the same tick, and the directory's version would not show it.
  const bool could_be_overlooked = node == nullptr && !directory.cache.has_settled();
  const TimePoint now = context_.scheduler.now();
  directory.names().remember(
      name, node, now, now + (could_be_overlooked ? kNameLifetime : settings.directories.most));
}

void FileSystem::remember_found(Node& directory, std::string_view name, Node* node, Ticket asked,
                                timespec directory_changed) const {
  remember(directory, name, node);
  NameCache::Name* const known = directory.names().find(name, context_.scheduler.now());
  if (node != nullptr && known != nullptr) {
    known->generation = node->cache.generation_with_name(asked, directory_changed);
  }
}

Duration FileSystem::share_name(Node& directory, std::string_view name, const Node* named) {
  NameCache::Name* const known = trusted_name(directory, name);
  if (known == nullptr || known->node != named) {
    return Duration::zero();
  }
  // Even a name that the kernel may not keep is used once, by the call that asked for it.
  if (named != nullptr) {
    note_shared_name(*known->node, directory, name, known->generation);
  }
  if (!context_.settings.squashes_all && !is_open_to_all(directory)) {
    return Duration::zero();
  }
  const Duration lifetime =
      std::min({kNameLifetime, trust_left(directory, *known), directory.cache.valid_for()});
  known->shared_until = context_.scheduler.now() + lifetime;
  directory.names_shared_until =
      std::max(directory.names_shared_until, known->shared_until + kTickAllowance);
  return lifetime;
}

void FileSystem::note_shared_name(Node& file, Node& directory, std::string_view name,
                                  Generation generation) const {
  if (S_ISREG(file.cache.get().mode)) {
    const TimePoint now = context_.scheduler.now();
    file.share_name({directory.weak_from_this(), std::string(name), generation,
                     now + kNameLifetime + kOpenAllowance},
                    now);
  }
}

/// Losing a name changes a file, so one that is unchanged has all the names that it had.
Pending<void> FileSystem::check_shared_names(const Caller& caller, Node& node) {
  const std::vector<SharedName> names = node.shared_names;
  const Generation generation = node.cache.generation();
  const Generation proven = node.cache.generation_with_name(context_.ticket(), {});
  const TimePoint now = context_.scheduler.now();
  for (const SharedName& shared : names) {
    const NodePtr directory = shared.directory.lock();
    if (!directory || shared.generation == generation || shared.until <= now) {
      continue;
    }
    const auto found = co_await ask_lookup(caller, *directory, shared.name);
    const int error = found ? 0 : found.error().number;
    if (found && found->get() == &node) {
      note_shared_name(node, *directory, shared.name, proven);
    } else if (error != EACCES) {  // If it is, the caller came by another name.
      // The name stays noted: other threads may be on their way here by it.
      co_return Failure{found || error == ENOENT ? ESTALE : error};
    }
  }
  co_return {};
}

/// The kernel's checks let root and CAP_DAC_READ_SEARCH pass anywhere, and the server may not.
bool FileSystem::is_open_to_all(const Node& directory) const {
  return kernel_checks_access() ? mode_lets_everyone_search(directory)
                                : everyone_may_search(directory);
}

bool FileSystem::lookup_may_fail(const Node& directory) const {
  return context_.settings.fence_patience || !is_open_to_all(directory);
}

bool FileSystem::names_need_guarding() const noexcept {
  return !kernel_checks_access() && !context_.settings.squashes_all;
}

/// Names can do without this, so nobody waits for a fetch that another has begun.
Pending<void> FileSystem::prepare_to_share_names(const Caller& caller, Node& directory) {
  if (!names_need_guarding() || directory.cache.acls() != nullptr || directory.acl_fetches > 0 ||
      !mode_lets_everyone_search(directory) || context_.settings.lookups == LookupCache::none ||
      context_.settings.directories.least == Duration::zero()) {
    co_return {};
  }
  const auto known = co_await learn_acls(caller, directory);
  co_return known ? Outcome<void>() : known.error();
}

/// Telling the kernel to drop names can deadlock, so a change that closes a directory to somebody
/// lets them lapse before it counts as done.
Async<void> FileSystem::outwait_shared_names(const Caller& caller, Node& directory) {
  const auto shared_for = [&] { return directory.names_shared_until - context_.scheduler.now(); };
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
NameCache::Name* FileSystem::cached_answer(Node& directory, std::string_view name) const {
  NameCache::Name* const known = trusted_name(directory, name);
  if (known == nullptr || known->node == nullptr) {
    return known;
  }
  return known->node->cache.fresh() && known->shared_until <= context_.scheduler.now() ? known
                                                                                       : nullptr;
}

bool FileSystem::has_cached_name(Node& directory, std::string_view name) const {
  const NameCache::Name* const known = cached_answer(directory, name);
  return known != nullptr && known->node != nullptr;
}

Pending<NodePtr> FileSystem::lookup(const Caller& caller, Node& directory, std::string_view name,
                                    Source source) {
  const auto answer = [&] {
    const bool barred = source == Source::server && has_cached_name(directory, name);
    return barred ? nullptr : cached_answer(directory, name);
  };
  // Whoever follows an interrupted rename must not find a name missing, and take it.
  Outcome<void> ready = co_await await_zero(caller, directory.replacements);
  if (ready) {
    ready = co_await prepare_to_share_names(caller, directory);
  }
  // One look at the directory renews all the names that are missing from it, and a search path
  // has many.
  const NameCache::Name* known = directory.names().find(name, context_.scheduler.now());
  if (ready && known != nullptr && known->node == nullptr &&
      trust_left(directory, *known) == Duration::zero() &&
      context_.settings.directories.least > Duration::zero()) {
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
  if (known->node == nullptr) {
    co_return Failure{ENOENT};
  }
  co_return known->node->shared_from_this();
}

Pending<NodePtr> FileSystem::ask_lookup(const Caller& caller, Node& directory,
                                        std::string_view name) {
  const Ticket asked = context_.ticket();
  const Generation generation = directory.cache.generation();
  const timespec directory_changed = directory.cache.get().changed;
  const auto found = co_await context_.protocol.lookup(caller, directory.handle, name);
  if (!found && found.error().number != ENOENT) {
    co_return noted(directory, found.error());
  }
  const bool is_news = found && found->directory ? directory.cache.observe(found->directory, asked)
                                                 : !directory.cache.changed_since(asked) &&
                                                       directory.cache.generation() == generation;
  const NodePtr node = found ? nodes_.intern(found->handle, found->attributes, asked) : nullptr;
  // If a newer reply has told of a change to the file, that may have been the loss of this name.
  if (is_news &&
      (!node || node->is_directory() || node->cache.get().version == found->attributes.version)) {
    remember_found(directory, name, node.get(), asked, directory_changed);
  } else {
    directory.names().forget(name);
  }
  co_return node ? Outcome<NodePtr>(node) : Failure{ENOENT};
}

/// For a name that is about to be changed, which the server will check the caller's right to do.
Pending<NodePtr> FileSystem::resolve(const Caller& caller, Node& directory, std::string_view name) {
  const NameCache::Name* const known = trusted_name(directory, name);
  if (known == nullptr) {
    co_return co_await ask_lookup(caller, directory, name);
  }
  if (known->node == nullptr) {
    co_return Failure{ENOENT};
  }
  co_return known->node->shared_from_this();
}

Pending<std::unique_ptr<Listing>> FileSystem::open_directory(const Caller& caller,
                                                             Node& directory) {
  Outcome<void> ready = co_await await_zero(caller, directory.departing_names);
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

NodePtr FileSystem::node_of(const Listing& listing, const DirectoryEntry& entry) {
  Node& directory = listing.directory();
  if (is_dot_or_dot_dot(entry.name)) {
    return nullptr;
  }
  if (entry.handle.empty() || !entry.attributes) {
    const NameCache::Name* const known = trusted_name(directory, entry.name);
    const bool usable = known != nullptr && known->node != nullptr && known->node->cache.fresh() &&
                        known->node->cache.get().file_id == entry.file_id;
    return usable ? known->node->shared_from_this() : nullptr;
  }
  // The page may have waited long for its reader.
  const Duration lifetime = std::min(kNameLifetime, context_.settings.directories.least);
  if (!listing.is_current() || listing.received() + lifetime <= context_.scheduler.now()) {
    return nullptr;
  }
  NodePtr node = nodes_.intern(entry.handle, *entry.attributes, listing.asked());
  remember_found(directory, entry.name, node.get(), listing.asked(), directory.cache.get().changed);
  return node;
}

}  // namespace rpcrdma::client
