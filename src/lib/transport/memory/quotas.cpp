#include "lib/transport/memory/quotas.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "support/wording.hpp"

namespace rpcrdma::transport {
namespace {

constexpr std::size_t kPartsOfAnAddress = 3;

// Reviews are counted, and not time, so that a stall of this process is never blamed on a peer.
constexpr Duration kReviewPeriod = std::chrono::milliseconds(500);
constexpr int kReviewsToEvict = 10;
constexpr int kMostReviews = 60;

/// Far below what a congested link gives each of its users in that time.
constexpr std::uint64_t kLeastProgress = 64 * 1024;

std::size_t left_of(std::size_t whole, std::size_t part) { return whole - std::min(whole, part); }

}  // namespace

std::size_t Shares::unheld() const {
  return std::min(left_of(supply_.capacity(), held_), SIZE_MAX / kPartsOfAnAddress);
}

/// What has just come free is first offered to those that waited for it, and hold no more.
bool Shares::is_promised_ahead_of(const Share& asker) const {
  if (turn_ == &asker || !(serving_ || next_turn_.armed())) {
    return false;
  }
  return std::ranges::any_of(queue_, [&, free = unheld()](const Share* other) {
    return other != &asker && other->held_ <= asker.held_ && other->fits(other->wanted_, free);
  });
}

void Shares::serve_soon() {
  if (!queue_.empty() && !next_turn_.armed()) {
    next_turn_.start({}, [this] { serve(); });
  }
}

void Shares::serve() {
  serving_ = true;
  for (Share* share : std::vector(queue_.begin(), queue_.end())) {
    if (share->place_ && share->fits(share->wanted_, unheld())) {
      share->leave_queue();
      turn_ = share;
      share->events_.on_turn();
      turn_ = nullptr;
    }
  }
  serving_ = false;
}

void Shares::review_soon() {
  if (held_ > 0 && !review_.armed()) {
    review_.start(kReviewPeriod, [this] { review(); });
  }
}

void Shares::review() {
  const bool is_short =
      std::ranges::any_of(queue_, [](const Share* one) { return one->held_ == 0; }) ||
      (supply_.has_own_queue && supply_.has_own_queue());
  for (Share* share : members_) {
    if (share->is_lagging() && is_short) {
      share->events_.on_evicted(
          {Reason::stalled, ETIMEDOUT,
           fmt::format(
               "the client was not seen to move {} in {}, and held {} that others were waiting for",
               spell_bytes(kLeastProgress),
               spell_duration(kReviewPeriod * (share->lagging_reviews_ - 1)),
               spell_bytes(share->held_))});
    }
  }
  serve_soon();  // The capacity may have grown.
  review_soon();
}

Shares::Share::Share(Shares& shares, const Address& peer, Events events)
    : shares_(shares),
      events_(std::move(events)),
      host_(shares.hosts_.try_emplace(peer.with_port(0)).first),
      membership_(shares.members_.insert(shares.members_.end(), this)) {
  ++host_->second.members;
}

Shares::Share::~Share() {
  leave_queue();
  hold(0);
  shares_.members_.erase(membership_);
  if (--host_->second.members == 0) {
    shares_.hosts_.erase(host_);
  }
}

/// One that holds nothing is let in whatever its size, or small calls could starve a large one.
bool Shares::Share::fits(std::size_t size, std::size_t free) const {
  const std::size_t room = std::min(free, left_of(kPartsOfAnAddress * free, host_->second.held));
  return held_ == 0 ? room > 0 : held_ + size <= left_of(room, size);
}

bool Shares::Share::admits(std::size_t size) {
  const bool has_room = fits(size, shares_.unheld());
  if (has_room && !shares_.is_promised_ahead_of(*this)) {
    shares_.turn_ = nullptr;
    leave_queue();
    return true;
  }
  wanted_ = size;
  if (!place_ && !stopped_) {
    place_ = shares_.queue_.insert(shares_.queue_.end(), this);
  }
  if (has_room) {
    shares_.serve_soon();
  }
  return false;
}

void Shares::Share::leave_queue() {
  if (place_) {
    shares_.queue_.erase(*std::exchange(place_, std::nullopt));
  }
}

void Shares::Share::hold(std::size_t total) {
  const std::size_t before = std::exchange(held_, total);
  shares_.held_ = shares_.held_ - before + total;
  host_->second.held = host_->second.held - before + total;
  if (total < before) {
    shares_.serve_soon();
  }
  shares_.review_soon();
}

void Shares::Share::stop() {
  stopped_ = true;
  leave_queue();
}

bool Shares::Share::is_lagging() {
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
  const auto patience = std::clamp<std::uint64_t>(kReviewsToEvict * progress->step / kLeastProgress,
                                                  kReviewsToEvict, kMostReviews);
  return std::cmp_greater(lagging_reviews_, patience);
}

}  // namespace rpcrdma::transport
