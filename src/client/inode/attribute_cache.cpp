#include "client/inode/attribute_cache.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace rpcrdma::client {
namespace {

/// The longest tick that Linux can be built with.
constexpr Duration kServerTick = std::chrono::milliseconds(10);

/// A little less than the shortest.
constexpr Duration kFinerThanAnyTick = std::chrono::microseconds(900);

/// The most by which a server's clock is taken to be behind ours, a call's time included.
constexpr std::chrono::minutes kClockSkew{5};

/// The server names its file systems, so there may be any number.
constexpr std::size_t kMaxExactFileSystems = 1024;

/// At most two seconds. The server's may be any number, and too many to count in nanoseconds.
Duration distance(timespec time, std::int64_t seconds, Duration nanoseconds) {
  seconds = std::clamp<std::int64_t>(seconds, INT64_MIN + 2, INT64_MAX - 2);
  const std::int64_t near = std::clamp<std::int64_t>(time.tv_sec, seconds - 2, seconds + 2);
  return abs(std::chrono::seconds(near - seconds) + Duration(time.tv_nsec) - nanoseconds);
}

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
    version_stored_ = context_.ticket();
  } else if (!fresh()) {
    lifetime_ *= 2;
  }
  lifetime_ = std::min(lifetime_, times.most);
  if (stored_ != 0 && attributes.version != attributes_.version) {
    note_new_version(attributes);
  }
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

void AttributeCache::note_new_version(const Attributes& attributes) {
  version_moved_ = context_.scheduler.now();
  const timespec before = attributes_.changed;
  // A server that gives one ctime several versions says nothing by that of its local programs.
  const Duration moved = distance(attributes.changed, before.tv_sec, Duration(before.tv_nsec));
  if (moved > Duration::zero() && moved < kFinerThanAnyTick &&
      context_.exactly_versioned.size() < kMaxExactFileSystems) {
    context_.exactly_versioned.insert(attributes.file_system);
  }
}

void AttributeCache::begin_generation() {
  ++generation_;
  grants_.clear();
  acls_.reset();
}

/// If the two clocks disagree this is always true, and we are no worse off than without it.
bool AttributeCache::has_settled() const {
  const auto now = context_.wall_clock().time_since_epoch();
  const auto second = std::chrono::floor<std::chrono::seconds>(now);
  // Some file systems keep whole seconds only.
  const Duration granule = std::chrono::seconds(attributes_.changed.tv_nsec == 0 ? 1 : 0);
  return distance(attributes_.changed, second.count(), now - second) > granule + kServerTick;
}

bool AttributeCache::changed_lately() const {
  return context_.scheduler.now() - version_moved_ <= kServerTick;
}

/// A server finds the name first and reads the attributes after. A rename or a remove in between
/// dates the file no earlier than the directory, and leaves a version that we had not seen.
Generation AttributeCache::generation_with_name(Ticket asked, timespec directory_changed) const {
  const timespec changed = attributes_.changed;
  const auto recent = std::chrono::floor<std::chrono::seconds>(context_.wall_clock() - kClockSkew);
  const bool may_follow_lookup = version_stored_ > asked &&
                                 changed.tv_sec >= recent.time_since_epoch().count() &&
                                 std::pair(changed.tv_sec, changed.tv_nsec) >=
                                     std::pair(directory_changed.tv_sec, directory_changed.tv_nsec);
  const bool may_share_a_tick = !has_exact_versions() && !has_settled();
  return may_follow_lookup || may_share_a_tick ? generation_ - 1 : generation_;
}

bool AttributeCache::observe(const MaybeAttributes& attributes, Ticket asked) {
  return attributes && !is_other_file(*attributes) && take_in(*attributes, asked, false);
}

/// A server's clock is coarse, so one version can cover several changes. Replies that share one are
/// ordered by what we know of our own changes.
bool AttributeCache::take_in(const Attributes& attributes, Ticket asked, bool of_write) {
  const bool overtaken = asked < stored_;
  const bool same_version = attributes.version == attributes_.version;
  if (overtaken &&
      (attributes.version < attributes_.version || (same_version && changed_since(asked)))) {
    confirm(asked);
    return false;
  }
  const bool may_precede_a_write =
      asked < written_blindly_ || (asked < written_ && (of_write || same_version));
  const bool unordered =
      overtaken && same_version && !may_precede_a_write && attributes.size != attributes_.size;
  Attributes next = may_precede_a_write && same_version && !of_write ? attributes_ : attributes;
  next.size =
      may_precede_a_write || unordered ? std::max(attributes.size, attributes_.size) : next.size;
  store(next);
  if (!unordered) {
    confirm(asked);
  }
  if (asked < distrusted_ || changed_since(asked) || (unordered && !of_write)) {
    expires_ = {};
  }
  return !changed_since(asked);
}

void AttributeCache::distrust() {
  expires_ = {};
  distrusted_ = context_.ticket();
}

void AttributeCache::wrote(const MaybeAttributes& attributes, Ticket asked, std::uint64_t end) {
  const bool described = attributes && !is_other_file(*attributes);
  // If the reply is older than what is here, so is the write, and the file may have been shortened.
  const bool superseded = described && asked < stored_ && attributes->version < attributes_.version;
  if (!described || (!take_in(*attributes, asked, true) && changed_since(asked))) {
    expires_ = {};
  }
  if (!superseded) {
    attributes_.size = std::max(attributes_.size, end);
  }
  written_ = context_.ticket();
  written_blindly_ = described ? written_blindly_ : written_;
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

void AttributeCache::changed(const MaybeAttributes& attributes, Ticket asked) {
  if (attributes && asked < stored_ && attributes->version < attributes_.version) {
    changed_ = context_.ticket();
  } else {
    changed(attributes);
  }
}

void AttributeCache::keep_without_links() {
  Attributes last = attributes_;
  last.links = 0;
  store(last);
  confirmed_ = stored_;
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
