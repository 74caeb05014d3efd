#include "client/dir/listing.hpp"

#include <algorithm>
#include <bit>

#include "client/dir/dentry_policy.hpp"

namespace rpcrdma::client {
namespace {

/// The longest name that the kernel takes from a FUSE file system.
constexpr std::size_t kMaxName = 1024;

bool is_name(std::string_view name) {
  constexpr std::string_view kForbidden("/\0", 2);
  return !name.empty() && name.size() <= kMaxName &&
         name.find_first_of(kForbidden) == std::string_view::npos;
}

/// False for a page with a name that leads outside the directory, or with cookies that make no
/// progress.
bool is_valid_page(const DirectoryPage& page, std::uint64_t start) {
  return (page.last || !page.entries.empty()) &&
         std::ranges::all_of(page.entries, [start](const DirectoryEntry& entry) {
           return is_name(entry.name) && entry.cookie != 0 && entry.cookie != start;
         });
}

/// About as many entries as one call fetches with their attributes.
constexpr std::size_t kEntriesWorthACall = 256;

/// More than the kernel takes in a request of the usual size.
constexpr std::size_t kEntriesPerRead = 256;

}  // namespace

Listing::Listing(Context& context, DirectoryOps& directory_ops, std::size_t& all_gathered,
                 InodePtr directory, Credentials opener, std::uint64_t cookie_verifier)
    : context_(context),
      directory_ops_(directory_ops),
      all_gathered_(all_gathered),
      directory_(std::move(directory)),
      opener_(std::move(opener)),
      inherited_verifier_(cookie_verifier) {}

bool Listing::is_current() const {
  return generation_ == directory_->cache.generation() && !directory_->cache.changed_since(asked_);
}

bool Listing::is_trusted() const {
  const Duration lifetime = std::min(kMaxDentryLifetime, context_.settings.directories.min);
  return is_current() && context_.scheduler.now() < received_ + lifetime;
}

/// It searches backwards, so that a cookie that is repeated cannot make a loop. A cached listing
/// may be huge, so it first tries the entries that the last read can have given.
std::optional<std::span<const DirectoryEntry>> Listing::in_page(std::uint64_t cookie) {
  if (!page_) {
    return std::nullopt;
  }
  const std::span<const DirectoryEntry> entries = page_->entries;
  const std::size_t near = std::min(entries.size() - position_, kEntriesPerRead);
  for (const auto part : {entries.subspan(position_, near), entries}) {
    const auto before =
        std::ranges::find(part.rbegin(), part.rend(), cookie, &DirectoryEntry::cookie);
    if (before != part.rend()) {
      position_ = static_cast<std::size_t>(&*before - entries.data()) + 1;
      const bool has_more = position_ < entries.size() || page_->last;
      return has_more ? std::optional(entries.subspan(position_)) : std::nullopt;
    }
  }
  return std::nullopt;
}

bool Listing::continues_from(std::uint64_t cookie) const {
  return page_ && !page_->entries.empty() && page_->entries.back().cookie == cookie;
}

/// The cached listing is not used if its files' attributes have expired: `ls -l` would then pay a
/// call for each.
std::shared_ptr<const DirectoryPage> Listing::from_cache() const {
  const DentryCache& names = directory_->dentries();
  if (!names.listing.page || !directory_->cache.fresh() ||
      directory_->cache.changed_since(names.listing.asked) ||
      names.listing.expires <= context_.scheduler.now()) {
    return nullptr;
  }
  const auto aged = std::ranges::count_if(names.all(), [](const auto& name) {
    return name.second.inode != nullptr && !name.second.inode->cache.fresh();
  });
  const bool saves_calls =
      static_cast<std::size_t>(aged) * kEntriesWorthACall <= names.listing.page->entries.size();
  return saves_calls ? names.listing.page : nullptr;
}

/// Adds the present page, which follows `cookie`.
void Listing::gather(std::uint64_t cookie) {
  if (cookie == 0 || (gathered_ && gathered_->entries.back().cookie != cookie)) {
    take_gathered();
  }
  if (cookie == 0 && directory_->cache.next_change_is_visible()) {
    gathered_.emplace().entries.reserve(page_->entries.size());
  }
  if (!gathered_ || all_gathered_ + page_->entries.size() > context_.settings.max_inodes ||
      (gathered_->entries.empty() && page_->entries.empty())) {
    take_gathered();
    return;
  }
  all_gathered_ += page_->entries.size();
  for (const DirectoryEntry& entry : page_->entries) {
    gathered_->entries.push_back({entry.name, entry.file_id, entry.cookie, {}, entry.attributes});
  }
  gathered_->cookie_verifier = page_->cookie_verifier;
  gathered_->last = page_->last;
}

std::optional<DirectoryPage> Listing::take_gathered() {
  all_gathered_ -= gathered_ ? gathered_->entries.size() : 0;
  return std::exchange(gathered_, std::nullopt);
}

/// By now the reader has made an inode for each entry, so the limit on inodes also bounds this
/// cache.
void Listing::cache_what_was_gathered() {
  std::optional<DirectoryPage> whole = take_gathered();
  DentryCache& names = directory_->dentries();
  const TimePoint now = context_.scheduler.now();
  if (!whole || !whole->last || !is_current()) {
    return;
  }
  for (std::size_t place = 1; const DirectoryEntry& entry : whole->entries) {
    if (DentryCache::Dentry* const name = names.find(entry.name, now);
        name != nullptr && name->inode != nullptr) {
      name->place = place;
    } else if (!is_dot_or_dot_dot(entry.name)) {
      return;
    }
    ++place;
  }
  whole->entries.shrink_to_fit();
  names.listing = {std::make_shared<const DirectoryPage>(std::move(*whole)),
                   now + context_.settings.directories.max, asked_};
  names.is_whole = true;
}

AsyncResult<std::span<const DirectoryEntry>> Listing::read(Interruption* interruption,
                                                           std::uint64_t cookie) {
  // Only the first read may start without a call, because it directly follows the open's
  // revalidation of the directory.
  if (!std::exchange(was_read_, true)) {
    if (!page_ || !is_trusted()) {
      take_gathered();
      page_ = cookie == 0 ? from_cache() : nullptr;
    }
    if (page_ && cookie == 0) {
      co_return std::span(page_->entries);
    }
  }
  if (const auto rest = in_page(cookie)) {
    if (rest->empty()) {
      cache_what_was_gathered();
    }
    co_return *rest;
  }
  const FileResult<void> fetched = co_await fetch(interruption, cookie);
  if (!fetched) {
    co_return fetched.error();
  }
  co_return std::span(page_->entries);
}

AsyncResult<void> Listing::fetch(Interruption* interruption, std::uint64_t cookie) {
  const CycleDetector cycle = continues_from(cookie) ? cycle_ : CycleDetector();
  if (cycle.pages > 0 && cookie == cycle.checkpoint) {
    co_return FileError{ELOOP};
  }
  const Caller caller{.credentials = opener_, .interruption = interruption};
  const std::uint64_t verifier = cookie == 0 ? 0 : cookie_verifier();
  const ListDetail detail =
      context_.settings.list_with_attributes ? ListDetail::attributes : ListDetail::names;
  const LogicalTime asked = context_.next_time();
  auto page = co_await directory_ops_.list(caller, directory_->handle, cookie, verifier, detail);
  if (!page) {
    co_return page.error();
  }
  if (!is_valid_page(*page, cookie)) {
    co_return FileError{EIO};
  }
  const bool is_current_reply =
      directory_->cache.observe(page->directory, asked) || !page->directory;
  if (!is_current()) {
    take_gathered();
  }
  position_ = 0;
  page_ = std::make_shared<const DirectoryPage>(std::move(*page));
  cycle_ = {cycle.pages + 1, std::has_single_bit(cycle.pages + 1) ? cookie : cycle.checkpoint};
  asked_ = asked;
  received_ = context_.scheduler.now();
  generation_ = is_current_reply ? std::optional(directory_->cache.generation()) : std::nullopt;
  gather(cookie);
  if (page_->entries.empty()) {
    cache_what_was_gathered();
  }
  co_return {};
}

}  // namespace rpcrdma::client
