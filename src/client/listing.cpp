#include "client/listing.hpp"

#include <algorithm>

namespace rpcrdma::client {
namespace {

/// The longest name that the kernel takes from a FUSE file system.
constexpr std::size_t kMaxName = 1024;

bool is_name(std::string_view name) {
  constexpr std::string_view kForbidden("/\0", 2);
  return !name.empty() && name.size() <= kMaxName &&
         name.find_first_of(kForbidden) == std::string_view::npos;
}

/// False for a page that would name a file outside the directory, or that leads nowhere.
bool makes_sense(const DirectoryPage& page, std::uint64_t start) {
  return (page.last || !page.entries.empty()) &&
         std::ranges::all_of(page.entries, [start](const DirectoryEntry& entry) {
           return is_name(entry.name) && entry.cookie != 0 && entry.cookie != start;
         });
}

}  // namespace

std::optional<std::span<const DirectoryEntry>> Listing::in_page(std::uint64_t cookie) const {
  // From the back, so that a cookie that is repeated cannot make a loop.
  const auto before = std::ranges::find(page_.entries.rbegin(), page_.entries.rend(), cookie,
                                        &DirectoryEntry::cookie);
  if (before == page_.entries.rend() || (before == page_.entries.rbegin() && !page_.last)) {
    return std::nullopt;
  }
  return std::span(before.base(), page_.entries.end());
}

Pending<std::span<const DirectoryEntry>> Listing::read(Interruption* interruption,
                                                       std::uint64_t cookie) {
  if (const auto rest = in_page(cookie)) {
    co_return *rest;
  }
  const Caller caller{.credentials = opener_, .interruption = interruption};
  const std::uint64_t verifier = cookie == 0 ? 0 : page_.verifier;
  const Ticket asked = context_.ticket();
  auto page = co_await context_.protocol.list(caller, directory_->handle, cookie, verifier);
  if (!page) {
    co_return page.error();
  }
  if (!makes_sense(*page, cookie)) {
    co_return Failure{EIO};
  }
  page_ = std::move(*page);
  asked_ = asked;
  received_ = context_.scheduler.now();
  directory_->cache.observe(page_.directory, asked);
  co_return std::span<const DirectoryEntry>(page_.entries);
}

}  // namespace rpcrdma::client
