#include "client/inode/attribute_cache.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace rpcrdma::client {
namespace {

/// The longest tick that Linux can be built with.
constexpr Duration kServerTick = std::chrono::milliseconds(10);

/// A little less than the shortest such tick.
constexpr Duration kFinerThanAnyTick = std::chrono::microseconds(900);

/// The most by which a server's clock is taken to be behind ours, a call's time included.
constexpr std::chrono::minutes kClockSkew{5};

/// The server chooses its fsids, so their number must be bounded here.
constexpr std::size_t kMaxFineGrainedFileSystems = 1024;

/// The distance between two times, capped at about two seconds. The server's time may be any
/// number, which could overflow in nanoseconds.
Duration distance(timespec time, std::int64_t seconds, Duration nanoseconds) {
  seconds = std::clamp<std::int64_t>(seconds, INT64_MIN + 2, INT64_MAX - 2);
  const std::int64_t near = std::clamp<std::int64_t>(time.tv_sec, seconds - 2, seconds + 2);
  return abs(std::chrono::seconds(near - seconds) + Duration(time.tv_nsec) - nanoseconds);
}

const CacheTimes& times_for(const CacheSettings& settings, const Attributes& file) {
  return S_ISDIR(file.mode) ? settings.directories : settings.files;
}

}  // namespace

AttributeCache::AttributeCache(Context& context, const Attributes& attributes, Record* mirror)
    : context_(context), mirror_(mirror) {
  store(attributes);
}

/// The kernel is not told of a recall, so a delegation gives it no longer a timeout than usual.
Duration AttributeCache::valid_for() const {
  return std::max(expires_ - context_.scheduler.now(), std::min(lifetime_, vouched_for()));
}

Duration AttributeCache::vouched_for() const {
  return delegation_ && confirmed_since(delegated_at_) && !invalidated()
             ? delegation_->trusted_for()
             : Duration::zero();
}

void AttributeCache::store(const Attributes& attributes) {
  const CacheTimes& times = times_for(context_.settings, attributes);
  if (stored_ == 0 || attributes.change_attr != attributes_.change_attr) {
    lifetime_ = times.min;
    change_attr_stored_ = context_.next_time();
  } else if (!fresh()) {
    lifetime_ *= 2;
  }
  lifetime_ = std::min(lifetime_, times.max);
  if (stored_ != 0 && attributes.change_attr != attributes_.change_attr) {
    note_new_change_attr(attributes);
  }
  if (attributes.change_attr != attributes_.change_attr &&
      attributes.wcc_before != attributes_.change_attr) {
    begin_generation();
  } else if (attributes.mode != attributes_.mode || attributes.uid != attributes_.uid ||
             attributes.gid != attributes_.gid) {
    access_cache_.clear();
    // The mode is part of an access ACL, if there is one.
    if (acls_ && acls_->has_access_acl) {
      acls_.reset();
    }
  }
  attributes_ = attributes;
  may_precede_change_ = false;
  update_mirror();
  expires_ = context_.scheduler.now() + lifetime_;
  stored_ = context_.next_time();
}

void AttributeCache::update_mirror() {
  if (mirror_ != nullptr) {
    mirror_->overwrite(SavedAttributes{attributes_});
  }
}

void AttributeCache::note_new_change_attr(const Attributes& attributes) {
  change_attr_moved_ = context_.scheduler.now();
  const timespec before = attributes_.changed;
  // Only a small step in ctime proves a fine clock. A server may give one ctime several change
  // attributes for its clients' changes, and still miss those of its local programs.
  const Duration moved = distance(attributes.changed, before.tv_sec, Duration(before.tv_nsec));
  if (moved > Duration::zero() && moved < kFinerThanAnyTick &&
      context_.fine_grained_file_systems.size() < kMaxFineGrainedFileSystems) {
    context_.fine_grained_file_systems.insert(attributes.file_system);
  }
}

void AttributeCache::begin_generation() {
  ++generation_;
  access_cache_.clear();
  acls_.reset();
}

/// If our clock and the server's disagree, this is always true, which is no worse than having no
/// such check.
bool AttributeCache::next_change_is_visible() const {
  const auto now = context_.wall_clock().time_since_epoch();
  const auto second = std::chrono::floor<std::chrono::seconds>(now);
  // Some file systems keep whole seconds only.
  const Duration granule = std::chrono::seconds(attributes_.changed.tv_nsec == 0 ? 1 : 0);
  return distance(attributes_.changed, second.count(), now - second) > granule + kServerTick;
}

bool AttributeCache::changed_lately() const {
  return context_.scheduler.now() - change_attr_moved_ <= kServerTick;
}

/// A server finds the name first and reads the attributes afterwards. A rename or remove in between
/// gives the file a ctime no earlier than the directory's, and a change attribute that we had not
/// seen.
Generation AttributeCache::generation_with_name(LogicalTime asked,
                                                timespec directory_changed) const {
  if (delegated_at_ < asked && is_vouched_for()) {
    return generation_;
  }
  const timespec changed = attributes_.changed;
  const auto recent = std::chrono::floor<std::chrono::seconds>(context_.wall_clock() - kClockSkew);
  const bool may_follow_lookup = change_attr_stored_ > asked &&
                                 changed.tv_sec >= recent.time_since_epoch().count() &&
                                 std::pair(changed.tv_sec, changed.tv_nsec) >=
                                     std::pair(directory_changed.tv_sec, directory_changed.tv_nsec);
  const bool may_share_a_tick = !has_fine_grained_change_attr() && !next_change_is_visible();
  return may_follow_lookup || may_share_a_tick ? generation_ - 1 : generation_;
}

bool AttributeCache::observe(const MaybeAttributes& attributes, LogicalTime asked) {
  return attributes && !is_other_file(*attributes) && merge(*attributes, asked, false);
}

/// A server's clock is coarse, so one change attribute can cover several changes. Replies that
/// share one are ordered by what we know of our own changes.
bool AttributeCache::merge(const Attributes& attributes, LogicalTime asked, bool of_write) {
  const bool overtaken = asked < stored_;
  const bool same_change_attr = attributes.change_attr == attributes_.change_attr;
  if (overtaken && (attributes.change_attr < attributes_.change_attr ||
                    (same_change_attr && changed_since(asked)))) {
    confirm(asked);
    return false;
  }
  const bool may_precede_a_write =
      asked < written_without_attributes_ || (asked < written_ && (of_write || same_change_attr));
  const bool unordered = overtaken && same_change_attr && !may_precede_a_write &&
                         !may_precede_change_ && attributes.size != attributes_.size;
  Attributes next = may_precede_a_write && same_change_attr && !of_write ? attributes_ : attributes;
  next.size =
      may_precede_a_write || unordered ? std::max(attributes.size, attributes_.size) : next.size;
  store(next);
  may_precede_change_ = changed_since(asked);
  if (!unordered) {
    confirm(asked);
  }
  if (asked < expired_ || changed_since(asked) || (unordered && !of_write)) {
    expires_ = {};
  }
  return !changed_since(asked);
}

void AttributeCache::expire() {
  expires_ = {};
  expired_ = context_.next_time();
}

void AttributeCache::wrote(const MaybeAttributes& attributes, LogicalTime asked,
                           std::uint64_t end) {
  const bool described = attributes && !is_other_file(*attributes);
  // If the reply is older than the cached attributes, so is the write, and the file may have been
  // truncated since.
  const bool superseded =
      described && asked < stored_ && attributes->change_attr < attributes_.change_attr;
  if (!described || (!merge(*attributes, asked, true) && changed_since(asked))) {
    expires_ = {};
  }
  if (!superseded) {
    attributes_.size = std::max(attributes_.size, end);
    update_mirror();
  }
  written_ = context_.next_time();
  written_without_attributes_ = described ? written_without_attributes_ : written_;
}

void AttributeCache::changed(const MaybeAttributes& attributes) {
  if (attributes && !is_other_file(*attributes)) {
    store(*attributes);
  } else {
    expires_ = {};
    begin_generation();
  }
  changed_ = context_.next_time();
}

void AttributeCache::changed(const MaybeAttributes& attributes, LogicalTime asked) {
  if (attributes && asked < stored_ && attributes->change_attr < attributes_.change_attr) {
    changed_ = context_.next_time();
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

/// A delegation says nothing of an answer from before its grant: the export's options may have
/// changed in between, which leaves the file's attributes as they were.
std::optional<Rights> AttributeCache::rights(const Credentials& user) const {
  const auto entry = std::ranges::find(access_cache_, user, &AccessEntry::user);
  if (!fresh() || entry == access_cache_.end() ||
      (is_vouched_for() ? entry->asked < delegated_at_
                        : entry->expires <= context_.scheduler.now())) {
    return std::nullopt;
  }
  return entry->rights;
}

void AttributeCache::cache_access(const Credentials& user, Rights rights, LogicalTime asked) {
  if (changed_since(asked)) {
    return;
  }
  std::erase_if(access_cache_, [&](const AccessEntry& entry) { return entry.user == user; });
  if (access_cache_.size() == kMaxUsers) {
    access_cache_.erase(access_cache_.begin());
  }
  access_cache_.push_back({user, rights,
                           context_.scheduler.now() + times_for(context_.settings, attributes_).max,
                           asked});
}

}  // namespace rpcrdma::client
