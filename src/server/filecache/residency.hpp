#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace rpcrdma::storage {

/// The parts of a file that could be read without touching its disk, when it was examined.
///
/// RWF_NOWAIT still starts read-ahead, which waits for the disk's metadata and for room in its
/// queue. So a part counts only if what read-ahead would fetch after it is in the page cache too.
///
/// Elsewhere, single pages count once a worker has read them. A cached page starts read-ahead only
/// while it bears the mark that an earlier read-ahead left, and the first read of it clears that.
class Residency {
 public:
  /// Examining this many bytes with mincore costs about as much as one read on a worker.
  static constexpr std::size_t kPartSize = std::size_t{4} << 20;

  /// How far read-ahead is taken to reach where the device does not say, as on btrfs.
  static constexpr std::size_t kPartsAhead = 4;

  /// Covers nothing.
  Residency() = default;

  /// For a file system that has no disk.
  static Residency everything();

  /// It may block. It covers nothing if the kernel hides the answer from this thread.
  /// The pages that `earlier` knew to have been read still count, if they are still cached.
  static Residency examine(int descriptor, std::uint64_t file_size,
                           const Residency* earlier = nullptr);

  /// Records a range that has just been read. Thread-safe.
  void note_read(std::uint64_t offset, std::size_t length) const;

  /// `length` is not 0. A file that has grown since is not covered at all.
  bool covers(std::uint64_t offset, std::size_t length, std::uint64_t file_size) const;

 private:
  void carry_over(const Residency& earlier, std::byte* view);
  bool was_read(std::size_t page) const;
  void mark_read(std::size_t page) const;

  bool is_everything_ = false;
  std::uint64_t file_size_ = 0;
  std::vector<bool> parts_;
  mutable std::vector<std::atomic<std::uint64_t>> pages_read_;  ///< Empty if every part counts.
};

}  // namespace rpcrdma::storage
