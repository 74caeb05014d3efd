#include "client/io/extent_map.hpp"

#include <algorithm>

namespace rpcrdma::client {

Extent Extent::share(ByteRange wanted) const {
  const std::uint64_t begin = std::max(offset, wanted.begin);
  const std::uint64_t end = std::min(range().end, wanted.end);
  return {begin, data.slice(begin - offset, end - begin), writer, allocated};
}

ExtentMap::Map::const_iterator ExtentMap::first_ending_after(std::uint64_t offset) const {
  const auto next = extents_.upper_bound(offset);
  const bool inside = next != extents_.begin() && std::prev(next)->second.range().end > offset;
  return inside ? std::prev(next) : next;
}

void ExtentMap::insert(Extent extent) {
  if (extent.data.size() < extent.allocated / 2) {
    extent.data = Buffer::copy_of(extent.data.bytes());
    extent.allocated = extent.data.size();
  }
  bytes_ += extent.data.size();
  const std::uint64_t offset = extent.offset;
  extents_.emplace(offset, std::move(extent));
}

void ExtentMap::overwrite(Extent extent) {
  erase(extent.range());
  insert(std::move(extent));
}

void ExtentMap::underlay(const Extent& extent) {
  ByteRange rest = extent.range();
  while (rest.begin < rest.end) {
    const auto next = first_ending_after(rest.begin);
    const ByteRange covered =
        next != extents_.end() ? next->second.range() : ByteRange{rest.end, rest.end};
    if (rest.begin < covered.begin) {
      insert(extent.share({rest.begin, covered.begin}));
    }
    rest.begin = covered.end;
  }
}

void ExtentMap::underlay(const ExtentMap& older) {
  for (const auto& [offset, extent] : older.extents_) {
    underlay(extent);
  }
}

void ExtentMap::erase(ByteRange range) {
  auto next = first_ending_after(range.begin);
  while (next != extents_.end() && next->first < range.end) {
    const Extent cut = std::move(extents_.extract(next++).mapped());
    bytes_ -= cut.data.size();
    if (cut.offset < range.begin) {
      insert(cut.share({.end = range.begin}));
    }
    if (cut.range().end > range.end) {
      insert(cut.share({.begin = range.end}));
    }
  }
}

void ExtentMap::collect(ByteRange range, PooledVector<Extent>& found) const {
  for (auto next = first_ending_after(range.begin);
       next != extents_.end() && next->first < range.end; ++next) {
    found.push_back(next->second.share(range));
  }
}

std::optional<Extent> ExtentMap::take_run(std::size_t max_size,
                                          const std::function<bool(ByteRange)>& blocked,
                                          const std::function<Buffer(std::size_t)>& allocate) {
  const auto first = std::ranges::find_if(
      extents_, [&](const auto& item) { return !blocked(item.second.range()); });
  if (first == extents_.end()) {
    return std::nullopt;
  }
  ByteRange range = first->second.range();
  auto after = std::next(first);
  while (range.end - range.begin < max_size && after != extents_.end() &&
         after->first == range.end && after->second.writer == first->second.writer &&
         !blocked(after->second.range())) {
    range.end = after->second.range().end;
    ++after;
  }
  range.end = std::min(range.end, range.begin + max_size);

  Extent run = first->second.share(range);
  if (run.range().end < range.end) {
    run = {range.begin, allocate(range.end - range.begin), run.writer};
    for (auto piece = first; piece != after; ++piece) {
      const std::size_t size = std::min(piece->second.data.size(), range.end - piece->first);
      std::copy_n(piece->second.data.data(), size, run.data.data() + (piece->first - range.begin));
    }
  }
  erase(range);
  return run;
}

}  // namespace rpcrdma::client
