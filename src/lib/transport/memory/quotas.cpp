#include "lib/transport/memory/quotas.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "support/wording.hpp"

namespace rpcrdma::transport {
namespace {

constexpr std::size_t kAddressQuotaFactor = 3;

// Reviews are counted, and not time, so that a stall of this process is never blamed on a peer.
constexpr Duration kReviewPeriod = std::chrono::milliseconds(500);
constexpr int kReviewsToEvict = 10;
constexpr int kMostReviews = 60;

/// Far below what a congested link gives each of its users in that time.
constexpr std::uint64_t kLeastProgress = 64 * 1024;

std::size_t left_of(std::size_t whole, std::size_t part) { return whole - std::min(whole, part); }

}  // namespace

std::size_t QuotaTable::unheld() const {
  return std::min(left_of(supply_.capacity(), held_), SIZE_MAX / kAddressQuotaFactor);
}

/// Memory that has just come free is first offered to queued connections that hold no more than the
/// asker.
bool QuotaTable::is_promised_ahead_of(const Quota& asker) const {
  if (turn_ == &asker || !(serving_ || next_turn_.armed())) {
    return false;
  }
  return std::ranges::any_of(queue_, [&, free = unheld()](const Quota* other) {
    return other != &asker && other->held_ <= asker.held_ && other->fits(other->wanted_, free);
  });
}

void QuotaTable::serve_soon() {
  if (!queue_.empty() && !next_turn_.armed()) {
    next_turn_.start({}, [this] { serve(); });
  }
}

void QuotaTable::serve() {
  serving_ = true;
  for (Quota* quota : std::vector(queue_.begin(), queue_.end())) {
    if (quota->queue_position_ && quota->fits(quota->wanted_, unheld())) {
      quota->leave_queue();
      turn_ = quota;
      quota->events_.on_turn();
      turn_ = nullptr;
    }
  }
  serving_ = false;
}

void QuotaTable::review_soon() {
  if (held_ > 0 && !review_.armed()) {
    review_.start(kReviewPeriod, [this] { review(); });
  }
}

void QuotaTable::review() {
  const bool is_short =
      std::ranges::any_of(queue_, [](const Quota* one) { return one->held_ == 0; }) ||
      (supply_.has_own_queue && supply_.has_own_queue());
  for (Quota* quota : members_) {
    if (quota->is_lagging() && is_short) {
      quota->events_.on_evicted(
          {Reason::stalled, ETIMEDOUT,
           fmt::format(
               "the client was not seen to move {} in {}, and held {} that others were waiting for",
               format_bytes(kLeastProgress),
               format_duration(kReviewPeriod * (quota->lagging_reviews_ - 1)),
               format_bytes(quota->held_))});
    }
  }
  serve_soon();  // The capacity may have grown.
  review_soon();
}

QuotaTable::Quota::Quota(QuotaTable& quotas, const Address& peer, Events events)
    : quotas_(quotas),
      events_(std::move(events)),
      host_(quotas.hosts_.try_emplace(peer.with_port(0)).first),
      membership_(quotas.members_.insert(quotas.members_.end(), this)) {
  ++host_->second.members;
}

QuotaTable::Quota::~Quota() {
  leave_queue();
  hold(0);
  quotas_.members_.erase(membership_);
  if (--host_->second.members == 0) {
    quotas_.hosts_.erase(host_);
  }
}

/// A connection that holds nothing is admitted whatever the size, or small calls could starve a
/// large one.
bool QuotaTable::Quota::fits(std::size_t size, std::size_t free) const {
  const std::size_t room = std::min(free, left_of(kAddressQuotaFactor * free, host_->second.held));
  return held_ == 0 ? room > 0 : held_ + size <= left_of(room, size);
}

bool QuotaTable::Quota::admits(std::size_t size) {
  const bool has_room = fits(size, quotas_.unheld());
  if (has_room && !quotas_.is_promised_ahead_of(*this)) {
    quotas_.turn_ = nullptr;
    leave_queue();
    return true;
  }
  wanted_ = size;
  if (!queue_position_ && !stopped_) {
    queue_position_ = quotas_.queue_.insert(quotas_.queue_.end(), this);
  }
  if (has_room) {
    quotas_.serve_soon();
  }
  return false;
}

void QuotaTable::Quota::leave_queue() {
  if (queue_position_) {
    quotas_.queue_.erase(*std::exchange(queue_position_, std::nullopt));
  }
}

void QuotaTable::Quota::hold(std::size_t total) {
  const std::size_t before = std::exchange(held_, total);
  quotas_.held_ = quotas_.held_ - before + total;
  host_->second.held = host_->second.held - before + total;
  if (total < before) {
    quotas_.serve_soon();
  }
  quotas_.review_soon();
}

void QuotaTable::Quota::stop() {
  stopped_ = true;
  leave_queue();
}

bool QuotaTable::Quota::is_lagging() {
  const std::optional<Progress> progress =
      held_ > 0 && !stopped_ ? events_.on_review() : std::nullopt;
  if (!progress) {
    lagging_reviews_ = 0;
    return false;
  }
  if (lagging_reviews_ == 0 || progress->moved >= moved_ + kLeastProgress) {
    moved_ = progress->moved;
    lagging_reviews_ = 0;
  }
  lagging_reviews_ = std::min(lagging_reviews_, kMostReviews) + 1;
  const auto allowed_reviews = std::clamp<std::uint64_t>(
      kReviewsToEvict * progress->step / kLeastProgress, kReviewsToEvict, kMostReviews);
  return std::cmp_greater(lagging_reviews_, allowed_reviews);
}

}  // namespace rpcrdma::transport
