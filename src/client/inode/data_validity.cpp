#include "client/inode/data_validity.hpp"

#include <algorithm>

namespace rpcrdma::client {
namespace {

/// Several times the number of changes that can be in flight. More means that a link of the chain
/// is missing.
constexpr std::size_t kMaxEarlyReplies = 256;

ByteRange spanning(ByteRange one, ByteRange other) {
  if (one.empty() || other.empty()) {
    return one.empty() ? other : one;
  }
  return {std::min(one.begin, other.begin), std::max(one.end, other.end)};
}

/// A hole in the middle cannot be expressed, so that leaves the span as it is.
ByteRange without(ByteRange span, ByteRange part) {
  if (part.empty()) {
    return span;
  }
  if (part.begin <= span.begin) {
    span.begin = std::max(span.begin, part.end);
  } else if (part.end >= span.end) {
    span.end = std::min(span.end, part.begin);
  }
  return span.empty() ? ByteRange{0, 0} : span;
}

}  // namespace

std::optional<ByteRange> DataValidity::stale_range(CoherenceLevel level) const {
  if (!has_data_) {
    return std::nullopt;
  }
  const bool moved = attributes_.get().change_attr != change_attr_;
  if (invalid_ || (moved && changes_ == 0)) {
    return ByteRange();
  }
  if (level == CoherenceLevel::relaxed ||
      (covered_by_ == attributes_.delegated_at() && attributes_.is_vouched_for())) {
    return std::nullopt;
  }
  // With a coarse clock, another client's change just after ours leaves the change attribute as it
  // is.
  if (moved || lacks_wcc_ ||
      (changed_ &&
       (level == CoherenceLevel::lock || !attributes_.has_fine_grained_change_attr()))) {
    return ByteRange();
  }
  return unverified_.empty() ? std::nullopt : std::optional(unverified_);
}

void DataValidity::start_caching() {
  if (!std::exchange(has_data_, true)) {
    change_attr_ = attributes_.get().change_attr;
    covered_by_ = attributes_.delegated_at();
  }
}

void DataValidity::note_delegation() {
  if (!stale_range(CoherenceLevel::lock)) {
    covered_by_ = attributes_.delegated_at();
  }
}

void DataValidity::fetched(ByteRange range) {
  start_caching();
  // Bytes past the end become part of the file only with a new size, and a new size drops all
  // pages.
  if (const std::uint64_t size = attributes_.get().size; size > range.begin) {
    range.end = std::min(range.end, size);
  }
  fetched_ = spanning(fetched_, range);
  if (!attributes_.next_change_is_visible() || attributes_.changed_lately()) {
    unverified_ = spanning(unverified_, range);
  }
}

/// A page that was fetched still has its other bytes, so only whole ones stop counting as fetched.
void DataValidity::written(ByteRange range, std::size_t page_size) {
  start_caching();
  range.begin += (page_size - range.begin % page_size) % page_size;
  range.end -= range.end >= attributes_.get().size ? 0 : range.end % page_size;
  fetched_ = without(fetched_, range);
  unverified_ = without(unverified_, range);
}

void DataValidity::dropped(ByteRange range) {
  fetched_ = without(fetched_, range);
  unverified_ = without(unverified_, range);
  if (range == ByteRange()) {
    has_data_ = changed_ = lacks_wcc_ = invalid_ = false;
    early_replies_.clear();
  }
}

/// The wcc data is not taken atomically with the change, so another client's change can lie between
/// its two values. That can outdate fetched data. It can outdate written data only if both clients
/// wrote the same bytes at once.
void DataValidity::end_change(const MaybeAttributes& after) {
  --changes_;
  if (!has_data_) {
    return;
  }
  changed_ = true;
  unverified_ = fetched_;
  if (after && after->wcc_before) {
    follow(*after->wcc_before, after->change_attr);
  } else {
    lacks_wcc_ = true;
    if (after) {
      follow(change_attr_, after->change_attr);
    }
  }
  if (changes_ == 0) {
    early_replies_.clear();
  }
}

void DataValidity::follow(std::uint64_t before, std::uint64_t after) {
  std::uint64_t& known = early_replies_[before];
  known = std::max(known, after);
  while (!early_replies_.empty() && early_replies_.begin()->first <= change_attr_) {
    change_attr_ = std::max(change_attr_, early_replies_.extract(early_replies_.begin()).mapped());
  }
  if (early_replies_.size() > kMaxEarlyReplies) {
    early_replies_.clear();
    invalid_ = true;
  }
}

}  // namespace rpcrdma::client
