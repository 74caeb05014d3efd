#include "client/attribute_cache.hpp"

#include <algorithm>
#include <chrono>

namespace rpcrdma::client {
namespace {

/// The longest tick that Linux can be built with.
constexpr Duration kServerTick = std::chrono::milliseconds(10);

const CacheTimes& times_for(const CacheSettings& settings, const Attributes& file) {
  return S_ISDIR(file.mode) ? settings.directories : settings.files;
}

}  // namespace

AttributeCache::AttributeCache(Context& context, const Attributes& attributes) : context_(context) {
  store(attributes);
}

Duration AttributeCache::valid_for() const {
  return std::max(expires_ - context_.scheduler.now(), Duration::zero());
}

void AttributeCache::store(const Attributes& attributes) {
  const CacheTimes& times = times_for(context_.settings, attributes);
  if (stored_ == 0 || attributes.version != attributes_.version) {
    lifetime_ = times.least;
  } else if (!fresh()) {
    lifetime_ *= 2;
  }
  lifetime_ = std::min(lifetime_, times.most);
  if (attributes.version != attributes_.version &&
      attributes.version_before != attributes_.version) {
    begin_generation();
  } else if (attributes.mode != attributes_.mode || attributes.uid != attributes_.uid ||
             attributes.gid != attributes_.gid) {
    grants_.clear();
    // The mode is part of an access ACL, if there is one.
    if (acls_ && acls_->has_access_acl) {
      acls_.reset();
    }
  }
  attributes_ = attributes;
  expires_ = context_.scheduler.now() + lifetime_;
  stored_ = context_.ticket();
}

void AttributeCache::begin_generation() {
  ++generation_;
  grants_.clear();
  acls_.reset();
}

/// If the two clocks disagree this is always true, and we are no worse off than without it.
bool AttributeCache::has_settled() const {
  // The server's seconds may be any number, and too many to count in nanoseconds.
  const auto now = context_.wall_clock().time_since_epoch();
  const std::int64_t second = std::chrono::floor<std::chrono::seconds>(now).count();
  const auto changed = std::chrono::seconds(std::clamp<std::int64_t>(attributes_.changed.tv_sec,
                                                                     second - 2, second + 2)) +
                       std::chrono::nanoseconds(attributes_.changed.tv_nsec);
  return abs(now - changed) > kServerTick;
}

bool AttributeCache::observe(const MaybeAttributes& attributes, Ticket asked) {
  const bool overtaken = asked < stored_;
  if (!attributes || is_other_file(*attributes) || changed_since(asked) ||
      (overtaken && attributes->version < attributes_.version)) {
    return false;
  }
  Attributes next = *attributes;
  // A server's clock is coarse, so one version can cover several writes.
  if (asked < written_ || (overtaken && next.version == attributes_.version)) {
    next.size = std::max(next.size, attributes_.size);
  }
  store(next);
  if (asked < distrusted_) {
    expires_ = {};
  }
  return true;
}

void AttributeCache::distrust() {
  expires_ = {};
  distrusted_ = context_.ticket();
}

void AttributeCache::wrote(const MaybeAttributes& attributes, Ticket asked, std::uint64_t end) {
  if (!observe(attributes, asked) &&
      (!attributes || is_other_file(*attributes) || changed_since(asked))) {
    expires_ = {};
  }
  attributes_.size = std::max(attributes_.size, end);
  written_ = context_.ticket();
}

void AttributeCache::changed(const MaybeAttributes& attributes) {
  if (attributes && !is_other_file(*attributes)) {
    store(*attributes);
  } else {
    expires_ = {};
    begin_generation();
  }
  changed_ = context_.ticket();
}

std::optional<Rights> AttributeCache::rights(const Credentials& user) const {
  const auto grant = std::ranges::find(grants_, user, &Grant::user);
  if (!fresh() || grant == grants_.end() || grant->expires <= context_.scheduler.now()) {
    return std::nullopt;
  }
  return grant->rights;
}

void AttributeCache::grant(const Credentials& user, Rights rights, Ticket asked) {
  if (changed_since(asked)) {
    return;
  }
  std::erase_if(grants_, [&](const Grant& grant) { return grant.user == user; });
  if (grants_.size() == kMaxUsers) {
    grants_.erase(grants_.begin());
  }
  grants_.push_back(
      {user, rights, context_.scheduler.now() + times_for(context_.settings, attributes_).most});
}

}  // namespace rpcrdma::client
