#include "client/dir/fetch_ahead.hpp"

#include <algorithm>
#include <string>
#include <utility>

namespace rpcrdma::client {
namespace {

/// In files. The least is about what one call brings.
constexpr std::int64_t kLeastWindow = 8;
constexpr std::int64_t kMostWindow = 72;

/// An open is still in order if it passes over so many names, such as those of directories.
constexpr std::size_t kMaxSkipped = 2;

/// A shuffled pass over a small directory has some steps in order by chance.
constexpr std::uint32_t kStepsToBelieve = 2;

/// One file that is used pays for so many that are fetched.
constexpr std::int64_t kFetchesPerUse = 4;

bool is_small_file(const Inode& inode) {
  const Attributes& attributes = inode.cache.get();
  return S_ISREG(attributes.mode) && attributes.size <= SmallFiles::kMaxFileSize;
}

/// An empty `last` stands for the directory's start.
bool follows_by_name(const DentryCache& names, DentryCache::Dentries::const_iterator opened,
                     std::string_view last) {
  for (std::size_t skipped = 0; skipped <= kMaxSkipped; ++skipped) {
    if (opened == names.all().begin()) {
      return last.empty();
    }
    if ((--opened)->first == last) {
      return true;
    }
  }
  return false;
}

}  // namespace

void FetchAhead::add_credit(std::int64_t credit) {
  credit_ = std::clamp(credit_ + credit, -kUnit, kMostWindow * kUnit);
}

/// Records the open, and gives the order in which the directory is being read. A program that comes
/// to a directory's start from another that it read in order is believed at once.
FetchAhead::Order FetchAhead::follow(DentryCache& names, Position opened) {
  constexpr std::size_t kDots = 2;
  DentryCache::Reading& reading = names.reading;
  const std::size_t place = opened->second.place;
  const bool starts = last_order_ == Order::listed
                          ? place != 0 && place <= kDots + kMaxSkipped + 1
                          : last_order_ == Order::by_name && follows_by_name(names, opened, {});
  const bool is_next_listed = reading.last_place != 0 && place > reading.last_place &&
                              place <= reading.last_place + kMaxSkipped + 1;
  const bool is_next_by_name =
      !reading.last_name.empty() && follows_by_name(names, opened, reading.last_name);
  if (is_next_listed || is_next_by_name) {
    const bool keeps_order = reading.order == Order::listed ? is_next_listed : is_next_by_name;
    reading.order = keeps_order && reading.order != Order::none ? reading.order
                    : is_next_by_name                           ? Order::by_name
                                                                : Order::listed;
    reading.steps = std::min(reading.steps + 1, kStepsToBelieve);
  } else if (opened->first != reading.last_name) {
    reading = starts ? DentryCache::Reading{last_order_, kStepsToBelieve} : DentryCache::Reading{};
  }
  reading.last_name = opened->first;
  reading.last_place = place;
  last_order_ = reading.steps == kStepsToBelieve ? reading.order : Order::none;
  return last_order_;
}

std::vector<SmallFiles::Wanted> FetchAhead::choose(DentryCache& names, Position from, Order order,
                                                   std::size_t window) const {
  std::vector<SmallFiles::Wanted> files;
  std::size_t room = small_files_.room();
  const auto consider = [&](DentryCache::Dentries::const_iterator name) {
    Inode* const inode = name != names.all().end() ? name->second.inode : nullptr;
    if (inode != nullptr && small_files_.is_worth_fetching(*inode) &&
        inode->cache.get().size < room) {
      room -= inode->cache.get().size;
      files.push_back({name->first, inode->shared_from_this()});
    }
  };
  if (order == Order::by_name) {
    for (; window > 0 && from != names.all().end(); --window) {
      consider(from++);
    }
  } else if (names.listing.page) {
    const std::vector<DirectoryEntry>& entries = names.listing.page->entries;
    for (std::size_t index = from->second.place - 1; window > 0 && index < entries.size();
         --window) {
      consider(names.all().find(entries[index++].name));
    }
  }
  return files;
}

void FetchAhead::note_open(const Caller& caller, Inode& file) {
  if (file.own_dentry.cache == nullptr || !small_files_.can_fetch()) {
    return;
  }
  DentryCache& names = *file.own_dentry.cache;
  const Position opened = file.own_dentry.position;
  const Order order = follow(names, opened);
  if (std::exchange(opened->second.is_fetched, false) &&
      (file.cache.is_vouched_for() || small_files_.is_being_fetched(file))) {
    add_credit(kUnit);
  } else if (credit_ <= 0) {
    add_credit(1);  // So that it is tried again, though seldom.
  }
  std::size_t& opens_to_next_fetch = names.reading.opens_to_next_fetch;
  opens_to_next_fetch -= opens_to_next_fetch > 0 ? 1 : 0;
  if (order == Order::none || opens_to_next_fetch > 0 || !may_fetch()) {
    return;
  }
  const auto window = static_cast<std::size_t>(std::max(credit_ / kUnit, kLeastWindow));
  opens_to_next_fetch = window / 2;
  std::vector<SmallFiles::Wanted> files = choose(names, opened, order, window);
  if (files.size() > 1) {
    for (const SmallFiles::Wanted& wanted : files) {
      wanted.inode->own_dentry.position->second.is_fetched = wanted.inode.get() != &file;
    }
    add_credit(-std::ssize(files) * kUnit / kFetchesPerUse);
    context_.background.spawn(
        fetch(Caller{caller.credentials}, names.directory().shared_from_this(), std::move(files)));
  }
}

Async<void> FetchAhead::fetch(Caller caller, InodePtr directory,
                              std::vector<SmallFiles::Wanted> files) {
  (void)co_await small_files_.fetch(caller, *directory, files);
  // Each may already have been counted as used.
  add_credit(-kUnit * std::ranges::count_if(files, [](const SmallFiles::Wanted& wanted) {
    return !wanted.inode->cache.is_vouched_for();
  }));
}

void FetchAhead::note_lookup(Inode& directory, const Inode* found) {
  directory.dentries().last_found_small_file = found != nullptr && is_small_file(*found);
}

bool FetchAhead::expects_small_file(Inode& directory, std::string_view name) const {
  if (!may_fetch() || context_.settings.lookups == LookupCache::none ||
      directory.replacements > 0 || stat_ahead_.is_due(directory)) {
    return false;
  }
  const DentryCache& names = directory.dentries();
  const auto known = names.all().find(name);
  if (known == names.all().end()) {
    return names.last_found_small_file && !names.is_whole;
  }
  return known->second.inode != nullptr && small_files_.is_worth_fetching(*known->second.inode);
}

AsyncResult<InodePtr> FetchAhead::fetch_named(const Caller& caller, Inode& directory,
                                              std::string_view name) {
  const SmallFiles::Wanted wanted{std::string(name)};
  const std::span files(&wanted, 1);
  const auto fetched = co_await small_files_.fetch(caller, directory, files);
  if (!fetched && is_given_up(context_, fetched.error())) {
    co_return fetched.error();
  }
  const InodePtr file = fetched ? fetched->front() : nullptr;
  const DentryCache::Dentry* const known =
      directory.dentries().find(name, context_.scheduler.now());
  if (!file || known == nullptr || known->inode != file.get() ||
      !file->still_has_names_of(known->generation)) {
    add_credit(-kUnit);
    co_return InodePtr();
  }
  add_credit(kUnit);
  // A program that stays in the directory may be reading it in order, which takes its listing.
  if (std::exchange(last_directory_, directory.nodeid) == directory.nodeid) {
    stat_ahead_.note_lookup(directory);
  }
  co_return file;
}

}  // namespace rpcrdma::client
