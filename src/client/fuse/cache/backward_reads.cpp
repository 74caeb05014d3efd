#include "client/fuse/cache/backward_reads.hpp"

#include <algorithm>

namespace rpcrdma::mount {
namespace {

/// More than a database would copy for one record.
constexpr std::uint64_t kMinBackwardRun = 256 << 10;

constexpr std::uint64_t kFirstWindow = 2 << 20;
constexpr std::uint64_t kLastWindow = 16 << 20;

}  // namespace

std::optional<nfs::ByteRange> BackwardReads::note(nfs::ByteRange read) noexcept {
  const std::uint64_t size = read.end - read.begin;
  const bool descends = std::exchange(last_begin_, read.begin) == read.end;
  run_ = descends ? run_ + size : 0;
  const bool goes_on =
      !advised_.empty() && read.begin >= advised_.end && read.begin - advised_.end < kFirstWindow;
  if (advised_.overlaps(read) || (!goes_on && run_ < kMinBackwardRun)) {
    return std::nullopt;
  }
  const std::uint64_t begin =
      goes_on ? advised_.end : read.begin - std::min(read.begin, kFirstWindow / 2);
  const std::uint64_t window =
      goes_on ? std::min(2 * (advised_.end - advised_.begin), kLastWindow) : kFirstWindow;
  advised_ = {begin, begin + window};
  return advised_;
}

}  // namespace rpcrdma::mount
