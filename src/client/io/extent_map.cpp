#include "client/io/extent_map.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace rpcrdma::client {
namespace {

Buffer allocate_like(const Extent& extent, std::size_t size) {
  Journal* const journal = extent.origin.journal;
  return journal != nullptr ? journal->allocate(size) : Buffer::allocate(size);
}

/// An append overwrites nothing, so no lock can matter to it, and any open of its user will do.
bool may_join(const Extent& first, const Extent& next, std::size_t max_size) {
  if (!first.is_append()) {
    return !next.is_append() && next.writer == first.writer;
  }
  return next.is_append() && next.range().end - first.offset <= max_size &&
         next.writer->credentials == first.writer->credentials;
}

}  // namespace

Extent Extent::share(ByteRange wanted) const {
  const std::uint64_t begin = std::max(offset, wanted.begin);
  const std::uint64_t end = std::min(range().end, wanted.end);
  return {begin,       data.slice(begin - offset, end - begin), writer, allocated, placement,
          may_continue};
}

Extent Extent::keep(ByteRange wanted) const {
  Extent part = share(wanted);
  part.origin = origin;
  part.save();
  return part;
}

void Extent::save() {
  if (origin.journal != nullptr) {
    origin.journal->save_with(saved, RecordKind::extent, data, origin.nodeid, origin.order, offset,
                              *writer, placement, receipt ? receipt->request() : 0, may_continue);
  }
}

ExtentMap::Map::const_iterator ExtentMap::first_ending_after(std::uint64_t offset) const {
  const auto next = extents_.upper_bound(offset);
  const bool inside = next != extents_.begin() && std::prev(next)->second.range().end > offset;
  return inside ? std::prev(next) : next;
}

void ExtentMap::insert(Extent extent) {
  if (extent.data.size() < extent.allocated / 2) {
    Buffer copy = allocate_like(extent, extent.data.size());
    std::ranges::copy(extent.data.bytes(), copy.data());
    extent.data = std::move(copy);
    extent.allocated = extent.data.size();
    extent.save();
  }
  bytes_ += extent.data.size();
  appends_ += extent.is_append() ? 1U : 0U;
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
      insert(extent.keep({rest.begin, covered.begin}));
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
    appends_ -= cut.is_append() ? 1U : 0U;
    if (cut.offset < range.begin) {
      insert(cut.keep({.end = range.begin}));
    }
    if (cut.range().end > range.end) {
      insert(cut.keep({.begin = range.end}));
    }
  }
}

/// The leading extent moves first, so that the records never overlap.
void ExtentMap::move_appends_to(std::uint64_t offset) {
  if (empty() || appends_ < count()) {
    return;
  }
  const std::uint64_t from = front().offset;
  for (Map rest = std::exchange(extents_, {}); !rest.empty();) {
    auto node = rest.extract(offset > from ? std::prev(rest.end()) : rest.begin());
    node.key() = node.mapped().offset = node.key() - from + offset;
    node.mapped().save();
    extents_.insert(std::move(node));
  }
}

void ExtentMap::collect(ByteRange range, PooledVector<Extent>& found) const {
  for (auto next = first_ending_after(range.begin);
       next != extents_.end() && next->first < range.end; ++next) {
    found.push_back(next->second.share(range));
  }
}

/// The first of these adjacent extents whose data does not follow on in the same cell of the arena.
ExtentMap::Map::iterator ExtentMap::end_in_memory(Map::iterator first, Map::iterator after) {
  const Extent& head = first->second;
  const Arena* const arena =
      head.origin.journal != nullptr ? head.origin.journal->arena() : nullptr;
  return std::find_if_not(std::next(first), after, [&](const auto& item) {
    const Extent& piece = item.second;
    return arena != nullptr &&
           std::bit_cast<std::uintptr_t>(piece.data.data()) -
                   std::bit_cast<std::uintptr_t>(head.data.data()) ==
               piece.offset - head.offset &&
           arena->is_in_one_cell(head.data, piece.range().end - head.offset);
  });
}

std::optional<Extent> ExtentMap::take_run(std::size_t max_size,
                                          const std::function<bool(ByteRange)>& blocked) {
  const auto first = std::ranges::find_if(
      extents_, [&](const auto& item) { return !blocked(item.second.range()); });
  if (first == extents_.end()) {
    return std::nullopt;
  }
  ByteRange range = first->second.range();
  auto after = std::next(first);
  while (range.end - range.begin < max_size && after != extents_.end() &&
         after->first == range.end && may_join(first->second, after->second, max_size) &&
         !blocked(after->second.range())) {
    range.end = after->second.range().end;
    ++after;
  }
  if (const auto last = std::prev(after); last != first && last->second.may_continue) {
    after = last;
    range.end = last->first;
  }
  // A run ends where its memory does, if that saves the copy of much of it or of the next run.
  if (const auto next = end_in_memory(first, after);
      next != after && !first->second.is_append() &&
      (next->first - range.begin >= max_size / 4 ||
       std::prev(end_in_memory(next, after))->second.range().end - next->first >= max_size / 2)) {
    after = next;
    range.end = next->first;
  }
  range.end = std::min(range.end, range.begin + max_size);

  Extent run = first->second.share(range);
  run.origin = first->second.origin;
  if (run.range().end < range.end) {
    const std::size_t size = range.end - range.begin;
    const bool is_in_place = end_in_memory(first, after) == after;
    run.data = is_in_place ? Buffer::wrap({run.data.data(), size}, [kept = run.data.share()] {})
                           : allocate_like(run, size);
    run.allocated = size;
    for (auto piece = first; piece != after; ++piece) {
      run.may_continue = piece->second.may_continue;
      run.origin.order = std::max(run.origin.order, piece->second.origin.order);
      if (!is_in_place) {
        std::copy_n(piece->second.data.data(),
                    std::min(piece->second.data.size(), range.end - piece->first),
                    run.data.data() + (piece->first - range.begin));
      }
    }
  }
  run.save();
  erase(range);
  return run;
}

}  // namespace rpcrdma::client
