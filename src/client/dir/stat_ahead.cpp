#include "client/dir/stat_ahead.hpp"

#include <algorithm>
#include <chrono>

namespace rpcrdma::client {
namespace {

/// LOOKUPs that are further apart are not one walk.
constexpr Duration kLongestPause = std::chrono::seconds(1);

/// Most file systems give a directory 20 to 40 bytes of size for each entry.
constexpr std::uint64_t kSizeWorthALookup = 2048;

/// So many listed entries take both ends about as long as one LOOKUP.
constexpr std::int64_t kEntriesPerLookup = 16;

constexpr std::int64_t kMaxGain = 256;
constexpr std::uint64_t kCautionAfterLoss = 8;

}  // namespace

void StatAhead::note_lookup(Inode& directory) const {
  DentryCache::Walk& walk = directory.dentries().walk;
  const TimePoint now = context_.scheduler.now();
  if (now - std::exchange(walk.last_active, now) > kLongestPause && !walk.is_fetching) {
    walk = {.last_active = now};
  }
  ++walk.lookups;
}

void StatAhead::note_use(Inode& directory, DentryCache::Dentry& dentry) {
  if (std::exchange(dentry.is_ahead, false)) {
    add_gain(1);
    directory.dentries().walk.last_active = context_.scheduler.now();
  }
}

void StatAhead::add_gain(std::int64_t lookups) {
  gain_ = std::clamp(gain_ + lookups, -kMaxGain, kMaxGain);
}

bool StatAhead::is_due(Inode& directory) const {
  const CacheSettings& settings = context_.settings;
  const DentryCache::Walk& walk = directory.dentries().walk;
  if (!settings.list_with_attributes || settings.lookups == LookupCache::none ||
      std::min(settings.files.min, settings.directories.min) == Duration::zero() ||
      walk.is_fetching || walk.is_refused) {
    return false;
  }
  const std::uint64_t price =
      std::max<std::uint64_t>(directory.cache.get().size / kSizeWorthALookup, 1);
  const bool goes_on = walk.cookie != 0 && gain_ > -kMaxGain;
  return context_.scheduler.now() - walk.last_active <= kLongestPause &&
         (goes_on || walk.lookups >= price * (gain_ < 0 ? kCautionAfterLoss : 1));
}

AsyncResult<InodePtr> StatAhead::fetch(const Caller& caller, Inode& directory,
                                       std::string_view name) {
  DentryCache::Walk& walk = directory.dentries().walk;
  const auto listing =
      reader_.reopen(directory.shared_from_this(), caller.credentials, walk.cookie_verifier);
  walk.is_fetching = true;
  const FileResult<void> fetched = co_await listing->fetch(caller.interruption, walk.cookie);
  walk = {.last_active = context_.scheduler.now()};
  if (!fetched) {
    walk.is_refused = true;
    co_return is_given_up(context_, fetched.error()) ? FileResult<InodePtr>(fetched.error())
                                                     : InodePtr();
  }
  const DirectoryPage& page = listing->page();
  if (!page.last) {
    walk.cookie = page.entries.back().cookie;
    walk.cookie_verifier = page.cookie_verifier;
  }
  add_gain(-std::ssize(page.entries) / kEntriesPerLookup);
  InodePtr named;
  for (const InodePtr& inode : reader_.absorb(*listing)) {
    if (const DentryCache::BackPointer& own = inode->own_dentry; own.cache != nullptr) {
      own.position->second.is_ahead = own.position->first != name;
      named = own.position->first == name ? inode : named;
    }
  }
  co_return named;
}

}  // namespace rpcrdma::client
