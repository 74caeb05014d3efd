#include "client/fuse/device/replies.hpp"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <tuple>

namespace rpcrdma::mount {
namespace {

std::pair<std::uint64_t, std::uint32_t> split_timeout(std::chrono::nanoseconds timeout) {
  constexpr std::uint64_t kPerSecond = 1'000'000'000;
  const auto count = static_cast<std::uint64_t>(std::max<std::int64_t>(timeout.count(), 0));
  return {count / kPerSecond, static_cast<std::uint32_t>(count % kPerSecond)};
}

/// fuse_direntplus, without the flexible array that C++ lacks.
struct ListedEntry {
  fuse_entry_out entry;
  std::uint64_t ino;
  std::uint64_t cookie;
  std::uint32_t name_size;
  std::uint32_t type;
};
static_assert(sizeof(ListedEntry) == FUSE_NAME_OFFSET_DIRENTPLUS);

std::size_t listed_size(std::string_view name) {
  return FUSE_DIRENT_ALIGN(sizeof(ListedEntry) + name.size());
}

}  // namespace

fuse_entry_out EntryReply::as_entry() const noexcept {
  fuse_entry_out out{.nodeid = nodeid, .attr = attr};
  std::tie(out.entry_valid, out.entry_valid_nsec) = split_timeout(entry_timeout);
  std::tie(out.attr_valid, out.attr_valid_nsec) = split_timeout(attr_timeout);
  return out;
}

fuse_attr_out EntryReply::as_attributes() const noexcept {
  const auto [seconds, nanoseconds] = split_timeout(attr_timeout);
  return {.attr_valid = seconds, .attr_valid_nsec = nanoseconds, .attr = attr};
}

bool DirectoryReply::has_room_for(std::string_view name) const noexcept {
  return listed_size(name) <= capacity_ - bytes_.size();
}

void DirectoryReply::add(std::string_view name, const EntryReply& entry, std::uint64_t cookie) {
  const ListedEntry listed{entry.as_entry(), entry.attr.ino, cookie,
                           static_cast<std::uint32_t>(name.size()), IFTODT(entry.attr.mode)};
  const std::size_t start = bytes_.size();
  bytes_.resize(start + listed_size(name));
  std::memcpy(bytes_.data() + start, &listed, sizeof listed);
  std::ranges::copy(std::as_bytes(std::span(name)), bytes_.data() + start + sizeof listed);
}

std::optional<InitOut> answer_init(const InitIn& offer, const InitWishes& wishes) {
  if (offer.major_version != FUSE_KERNEL_VERSION || offer.minor_version < kOldestFuseMinorVersion) {
    return std::nullopt;
  }
  const std::uint64_t upper = (offer.flags & kInitExt) != 0 ? offer.flags2 : 0;
  const std::uint64_t agreed =
      (upper << 32 | offer.flags) & (wishes.flags | FUSE_BIG_WRITES | FUSE_MAX_PAGES | kInitExt);
  const auto page_size = static_cast<std::uint32_t>(::getpagesize());
  return InitOut{
      .major_version = FUSE_KERNEL_VERSION,
      .minor_version = kFuseMinorVersion,
      .max_readahead = offer.max_readahead,
      .flags = static_cast<std::uint32_t>(agreed),
      .max_background = wishes.max_background,
      .congestion_threshold = static_cast<std::uint16_t>(wishes.max_background * 3 / 4),
      .max_write = wishes.max_write,
      .time_gran = 1,
      .max_pages = static_cast<std::uint16_t>((wishes.max_write + page_size - 1) / page_size),
      .flags2 = static_cast<std::uint32_t>(agreed >> 32)};
}

}  // namespace rpcrdma::mount
