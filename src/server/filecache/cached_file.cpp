#include "server/filecache/cached_file.hpp"

#include <algorithm>

#include "server/vfs/identity.hpp"

namespace rpcrdma::storage {
namespace {

/// Two changes within one tick of a file system's clock, which can be a second, leave the same
/// change time. Only an older one is sure to move at the next change.
constexpr std::int64_t kSecondsToSettle = 2;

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
  const auto shared = std::make_shared<const UniqueFd>(std::move(opened));
  const std::lock_guard lock(mutex_);
  Open& kept = open(purpose);
  kept = {kept.descriptor ? kept.descriptor : shared, Clock::now()};
  return kept.descriptor;
}

void CachedFile::close_idle(Clock::time_point limit) {
  std::vector<SharedFd> closing;  // Declared first, so that they close after the unlock.
  const std::lock_guard lock(mutex_);
  for (Open& kept : opens_) {
    const bool is_needed = is_unflushed_ && &kept == &open(Purpose::write);
    if (kept.descriptor.use_count() == 1 && kept.used <= limit && !is_needed) {
      closing.push_back(std::move(kept.descriptor));
    }
  }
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
  if (!overrides && before.ctime.seconds + kSecondsToSettle >= before.observed.seconds) {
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
}

bool CachedFile::is_allowed(const Credentials& who, Access access, const FileStat& now) const {
  const Clock::time_point time = Clock::now();
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(verdicts_, [&](const Verdict& known) {
    return time < known.expires && known.access == access && known.who == who &&
           known.mode_and_owners == mode_and_owners_of(now) &&
           known.ctime.value_or(now.ctime) == now.ctime;
  });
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
  const std::lock_guard lock(mutex_);
  residency_ = std::move(residency);
  residency_expires_ = slow_reads_expire_ = Clock::now() + kNowaitLifetime;
}

SharedFd CachedFile::descriptor_if_resident(std::uint64_t offset, std::size_t length,
                                            std::uint64_t file_size) const {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  return now < residency_expires_ && residency_.covers(offset, length, file_size)
             ? open(Purpose::read_nowait).descriptor
             : nullptr;
}

}  // namespace rpcrdma::storage
