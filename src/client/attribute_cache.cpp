#include "client/attribute_cache.hpp"

#include <algorithm>

namespace rpcrdma::client {

AttributeCache::AttributeCache(Context& context, const Attributes& attributes) : context_(context) {
  store(attributes);
}

Duration AttributeCache::valid_for() const {
  return std::max(expires_ - context_.scheduler.now(), Duration::zero());
}

void AttributeCache::store(const Attributes& attributes) {
  const CacheTimes& times =
      S_ISDIR(attributes.mode) ? context_.settings.directories : context_.settings.files;
  if (stored_ == 0 || attributes.version != attributes_.version) {
    lifetime_ = times.least;
  } else if (!fresh()) {
    lifetime_ *= 2;
  }
  lifetime_ = std::min(lifetime_, times.most);
  if (attributes.mode != attributes_.mode || attributes.uid != attributes_.uid ||
      attributes.gid != attributes_.gid) {
    grants_.clear();
  }
  attributes_ = attributes;
  expires_ = context_.scheduler.now() + lifetime_;
  stored_ = context_.ticket();
}

bool AttributeCache::observe(const MaybeAttributes& attributes, Ticket asked) {
  const bool overtaken = asked < stored_;
  if (!attributes || changed_since(asked) ||
      (overtaken && attributes->version < attributes_.version)) {
    return false;
  }
  Attributes next = *attributes;
  // A server's clock is coarse, so one version can cover several writes.
  if (asked < written_ || (overtaken && next.version == attributes_.version)) {
    next.size = std::max(next.size, attributes_.size);
  }
  store(next);
  return true;
}

void AttributeCache::wrote(const MaybeAttributes& attributes, Ticket asked, std::uint64_t end) {
  if (!observe(attributes, asked) && (!attributes || changed_since(asked))) {
    expires_ = {};
  }
  attributes_.size = std::max(attributes_.size, end);
  written_ = context_.ticket();
}

void AttributeCache::changed(const MaybeAttributes& attributes) {
  if (attributes) {
    store(*attributes);
  } else {
    expires_ = {};
    grants_.clear();
  }
  changed_ = context_.ticket();
}

std::optional<Rights> AttributeCache::rights(const Credentials& user) const {
  const auto grant = std::ranges::find(grants_, user, &Grant::user);
  if (grant == grants_.end() || grant->expires <= context_.scheduler.now()) {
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
  grants_.push_back({user, rights, context_.scheduler.now() + lifetime_});
}

}  // namespace rpcrdma::client
