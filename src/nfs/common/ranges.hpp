#pragma once

#include <cstdint>
#include <limits>

/// This directory holds the file concepts that the server and the client share and that belong to
/// no NFS version: byte ranges, byte-range locks and POSIX ACLs. They are plain values, for any
/// thread. Nothing here may use the wire types.
namespace rpcrdma::nfs {

/// The bytes of a file from `begin` up to but not including `end`; by default, all of them. It
/// describes data, and may be empty.
struct ByteRange {
  std::uint64_t begin = 0;
  std::uint64_t end = std::numeric_limits<std::uint64_t>::max();

  bool empty() const noexcept { return begin >= end; }
  bool overlaps(ByteRange other) const noexcept { return begin < other.end && other.begin < end; }
  bool operator==(const ByteRange&) const = default;
};

/// The bytes that a lock covers: `first` to `last`, both included, so never empty. A ByteRange
/// cannot serve, because an NFSv4 lock may cover byte 2^64 - 1 or stop just short of it, and no
/// 64-bit exclusive end tells the two apart.
struct LockRange {
  /// As `last`: however far the file may grow.
  static constexpr std::uint64_t kLastByte = std::numeric_limits<std::uint64_t>::max();

  std::uint64_t first = 0;
  std::uint64_t last = kLastByte;

  bool overlaps(LockRange other) const noexcept {
    return first <= other.last && other.first <= last;
  }
  bool operator==(const LockRange&) const = default;
};

enum class LockKind : std::uint8_t { shared, exclusive };

/// A byte-range lock, without its owner.
struct RangeLock {
  LockRange range;
  LockKind kind = LockKind::exclusive;

  bool is_exclusive() const noexcept { return kind == LockKind::exclusive; }

  /// Whether two different owners cannot hold both.
  bool conflicts_with(const RangeLock& other) const noexcept {
    return range.overlaps(other.range) && (is_exclusive() || other.is_exclusive());
  }
  bool operator==(const RangeLock&) const = default;
};

}  // namespace rpcrdma::nfs
