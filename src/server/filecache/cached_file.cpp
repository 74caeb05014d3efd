#include "server/filecache/cached_file.hpp"

#include <algorithm>

#include "server/vfs/identity.hpp"

namespace rpcrdma::storage {
namespace {

/// Whether `who` may use the file whatever its mode or ACL: see Export::open_for.
bool overrides_mode(const Credentials& who, const FileStat& file) {
  return acting_uid(who) == file.uid || (who.uid == 0 && can_act_as_others());
}

std::array<std::uint32_t, 3> mode_and_owners_of(const FileStat& file) {
  return {file.mode, file.uid, file.gid};
}

}  // namespace

SharedFd CachedFile::descriptor(Purpose purpose) {
  const std::lock_guard lock(mutex_);
  open(purpose).used = Clock::now();
  return open(purpose).descriptor;
}

SharedFd CachedFile::keep(Purpose purpose, UniqueFd opened) {
  return keep(purpose, std::make_shared<const UniqueFd>(std::move(opened)));
}

SharedFd CachedFile::keep(Purpose purpose, const SharedFd& shared) {
  const std::lock_guard lock(mutex_);
  Open& kept = open(purpose);
  if (!kept.descriptor) {
    kept.descriptor = shared;
    is_charged_in_full_ = false;
  }
  kept.used = Clock::now();
  return kept.descriptor;
}

bool CachedFile::close_idle(Clock::time_point limit) {
  std::vector<SharedFd> closing;  // Declared first, so that they close after the unlock.
  const std::lock_guard lock(mutex_);
  for (Open& kept : opens_) {
    const bool is_needed = is_unflushed_ && &kept == &open(Purpose::write);
    // A lease's descriptor may serve several purposes.
    const auto references = std::ranges::count(opens_, kept.descriptor, &Open::descriptor) +
                            std::ranges::count(closing, kept.descriptor);
    if (kept.descriptor.use_count() == references && kept.used <= limit && !is_needed) {
      closing.push_back(std::move(kept.descriptor));
      is_charged_in_full_ = false;
    }
  }
  return !closing.empty();
}

bool CachedFile::has_idle_descriptor(Clock::time_point limit) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      opens_, [&](const Open& kept) { return kept.descriptor && kept.used <= limit; });
}

bool CachedFile::has_idle_writes(Clock::time_point limit) const {
  const std::lock_guard lock(mutex_);
  return is_unflushed_ && open(Purpose::write).used <= limit;
}

CachedFile::Footprint CachedFile::footprint() const {
  const std::lock_guard lock(mutex_);
  Footprint held{.descriptors = 1};
  for (const Open& kept : opens_) {
    held.descriptors += kept.descriptor ? 1U : 0U;
  }
  if (held.descriptors > 1) {
    held.access = open(Purpose::write).descriptor ? Access::write : Access::read;
  }
  return held;
}

void CachedFile::remember_verdict(const Credentials& who, Access access, const FileStat& before) {
  const bool overrides = overrides_mode(who, before);
  if (!overrides && !before.is_settled()) {
    return;
  }
  Verdict verdict{who, access, mode_and_owners_of(before),
                  overrides ? std::nullopt : std::optional(before.ctime),
                  Clock::now() + kVerdictLifetime};
  const std::lock_guard lock(mutex_);
  std::erase_if(verdicts_,
                [&](const Verdict& known) { return known.access == access && known.who == who; });
  if (verdicts_.size() == kMaxVerdicts) {
    verdicts_.erase(verdicts_.begin());
  }
  verdicts_.push_back(std::move(verdict));
  ++findings_version_;
}

bool CachedFile::Verdict::allows(const Credentials& caller, Access wanted, const FileStat& now,
                                 Clock::time_point time) const {
  return time < expires && access == wanted && who == caller &&
         mode_and_owners == mode_and_owners_of(now) && ctime.value_or(now.ctime) == now.ctime;
}

bool CachedFile::is_allowed(const Credentials& who, Access access, const FileStat& now) const {
  const Clock::time_point time = Clock::now();
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      verdicts_, [&](const Verdict& known) { return known.allows(who, access, now, time); });
}

void CachedFile::mark_unflushed() {
  const std::lock_guard lock(mutex_);
  is_unflushed_ = true;
}

bool CachedFile::is_unflushed() const {
  const std::lock_guard lock(mutex_);
  return is_unflushed_;
}

SharedFd CachedFile::begin_flush() {
  const std::lock_guard lock(mutex_);
  is_unflushed_ = false;
  return open(Purpose::write).descriptor;
}

bool CachedFile::count_slow_read(std::uint64_t after) {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  if (now >= slow_reads_expire_) {
    slow_reads_ = 0;
    slow_reads_expire_ = now + kNowaitLifetime;
  }
  return slow_reads_++ == after;
}

void CachedFile::set_residency(Residency residency) {
  auto shared = std::make_shared<const Residency>(std::move(residency));
  const std::lock_guard lock(mutex_);
  residency_.swap(shared);
  residency_expires_ = slow_reads_expire_ = Clock::now() + kNowaitLifetime;
  ++findings_version_;
}

std::shared_ptr<const Residency> CachedFile::residency() const {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  return now < residency_expires_ + kNowaitLifetime ? residency_ : nullptr;
}

void CachedFile::update(Findings& copy) const {
  if (copy.version == findings_version_) {
    return;
  }
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  copy = {findings_version_, verdicts_};
  if (const SharedFd& kept = open(Purpose::read_nowait).descriptor;
      kept && now < residency_expires_) {
    copy.descriptor = kept;
    copy.residency = residency_;
    copy.residency_expires = residency_expires_;
  }
}

}  // namespace rpcrdma::storage
