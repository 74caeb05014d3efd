#include "server/vfs/change_attribute.hpp"

#include <linux/magic.h>

#include <algorithm>
#include <ctime>
#include <tuple>

#include "server/fh/resolver.hpp"
#include "server/vfs/kernel_release.hpp"

namespace rpcrdma::storage {
namespace {

using Nanoseconds = std::chrono::nanoseconds;

/// Twice the longest tick that Linux can be built with, since one may come late.
constexpr std::chrono::milliseconds kLongestTick{20};

Nanoseconds since_epoch(Timestamp time) {
  constexpr std::int64_t kLatest = 0xffffffff;
  return std::chrono::seconds(std::clamp<std::int64_t>(time.seconds, 0, kLatest)) +
         Nanoseconds(time.nanoseconds);
}

/// The seconds are in the upper half, as clients have seen them from every release.
std::uint64_t packed(Nanoseconds time) {
  constexpr std::chrono::seconds kSecond{1};
  return static_cast<std::uint64_t>(time / kSecond) << 32 |
         static_cast<std::uint64_t>((time % kSecond).count());
}

/// This is decided for each file, since a cluster file system may hold both kinds of time.
bool has_whole_seconds(const FileStat& file) { return file.ctime.nanoseconds == 0; }

std::uint64_t by_the_clock(const FileStat& file, Timestamp looked) {
  const Nanoseconds granule = kLongestTick + std::chrono::seconds(has_whole_seconds(file) ? 1 : 0);
  const Nanoseconds changed = since_epoch(file.ctime);
  const Nanoseconds now = since_epoch(looked);
  // A ctime in the future is left from before the clock was set back.
  return packed(now < changed - granule ? changed + granule : std::min(now, changed + granule));
}

auto what_changes_touch(const FileStat& file) {
  return std::tie(file.ctime, file.mtime, file.size, file.nlink, file.mode, file.uid, file.gid);
}

}  // namespace

Timestamp wall_clock_now() noexcept {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  return {now.tv_sec, static_cast<std::uint32_t>(now.tv_nsec)};
}

ChangeAttribute::Granularity ChangeAttribute::granularity_of(const Inode& root) {
  const std::uint32_t type = file_system_type(root);
  const bool is_known = is_local_file_system(type);
  // mke2fs gives any root whole seconds. An inode too small for nanoseconds has no birth time.
  if (has_whole_seconds(root.attributes) &&
      (!is_known || (type == EXT4_SUPER_MAGIC && root.btime == Timestamp()))) {
    return Granularity::second;
  }
  return is_known && kernel_is_at_least(6, 13) ? Granularity::exact : Granularity::tick;
}

Timestamp ChangeAttribute::time_delta() const noexcept {
  timespec tick{0, 1};
  if (granularity_ == Granularity::tick) {
    ::clock_getres(CLOCK_REALTIME_COARSE, &tick);
  }
  return granularity_ == Granularity::second
             ? Timestamp{1, 0}
             : Timestamp{0, static_cast<std::uint32_t>(tick.tv_nsec)};
}

std::uint64_t ChangeAttribute::of(const FileStat& file) const {
  if (granularity_ == Granularity::exact) {
    return packed(since_epoch(file.ctime));
  }
  // An own change that was noted after the tick has the value that the clock gives too.
  if (since_epoch(file.observed) >= since_epoch(file.ctime) + kLongestTick + kOwnChangeLifetime) {
    return by_the_clock(file, file.observed);
  }
  Stripe& stripe = stripes_.of(file.ino);
  const std::lock_guard lock(stripe.mutex);
  const auto own = stripe.own_changes.find(file.ino);
  const bool is_own = own != stripe.own_changes.end() &&
                      since_epoch(file.observed) < own->second.expires &&
                      what_changes_touch(own->second.file) == what_changes_touch(file);
  return is_own ? own->second.file.change : by_the_clock(file, file.observed);
}

std::uint64_t ChangeAttribute::after_own_change(const FileStat& file, Timestamp now) {
  // A second is long enough for a local program to follow a client's close.
  if (granularity_ == Granularity::exact || has_whole_seconds(file)) {
    return of(file);
  }
  Stripe& stripe = stripes_.of(file.ino);
  const std::lock_guard lock(stripe.mutex);
  if (stripe.own_changes.size() >= kMaxOwnChangesPerStripe) {
    stripe.own_changes.clear();  // Those files only seem to change once more.
  }
  OwnChange& own = stripe.own_changes[file.ino] = {file, since_epoch(now) + kOwnChangeLifetime};
  return own.file.change = by_the_clock(file, now);
}

}  // namespace rpcrdma::storage
