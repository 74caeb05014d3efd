#include "client/fuse/cache/partial_pages.hpp"

#include <unistd.h>

#include <algorithm>

namespace rpcrdma::mount {

PartialPages::PartialPages() : page_size_(static_cast<std::size_t>(::getpagesize())) {}

void PartialPages::write(client::NodeId nodeid, std::uint64_t offset,
                         std::span<const std::byte> data) {
  if (const std::size_t start = offset % page_size_; start != 0) {
    const std::size_t head = std::min(data.size(), page_size_ - start);
    write_in_page({nodeid, offset - start}, start, data.first(head));
    offset += head;
    data = data.subspan(head);
  }
  const std::size_t whole = data.size() - data.size() % page_size_;
  if (whole > 0) {
    discard(nodeid, {offset, offset + whole});
  }
  if (whole < data.size()) {
    write_in_page({nodeid, offset + whole}, 0, data.subspan(whole));
  }
}

void PartialPages::write_in_page(Key key, std::size_t start, std::span<const std::byte> data) {
  auto found = pages_.find(key);
  if (start > (found != pages_.end() ? found->second.bytes.size() : 0)) {
    return;
  }
  if (found == pages_.end()) {
    if (pages_.size() == kMaxPages) {
      pages_.erase(by_age_.front());
      by_age_.pop_front();
    }
    found = pages_.emplace(key, Page{.age = by_age_.insert(by_age_.end(), key)}).first;
  }
  std::vector<std::byte>& bytes = found->second.bytes;
  if (start > 0) {
    bytes.reserve(page_size_);
  }
  bytes.resize(std::max(bytes.size(), start + data.size()));
  std::ranges::copy(data, bytes.data() + start);
  by_age_.splice(by_age_.end(), by_age_, found->second.age);
}

std::optional<std::span<const std::byte>> PartialPages::read(client::NodeId nodeid,
                                                             nfs::ByteRange range) const {
  const auto found = pages_.find({nodeid, range.begin});
  if (found == pages_.end() || range.empty() ||
      range.end - range.begin > found->second.bytes.size()) {
    return std::nullopt;
  }
  return std::span(found->second.bytes).first(range.end - range.begin);
}

void PartialPages::discard(client::NodeId nodeid, nfs::ByteRange range) {
  auto page = pages_.lower_bound({nodeid, range.begin - range.begin % page_size_});
  while (page != pages_.end() && page->first < Key(nodeid, range.end)) {
    by_age_.erase(page->second.age);
    page = pages_.erase(page);
  }
}

}  // namespace rpcrdma::mount
