#pragma once

// The file `replies` of the state directory, version 1, is made of blocks of 512 bytes. The first
// holds the line `rpcrdma-replies 1 BOOT`. Each of the others holds the library's record of one
// slot, or zeros. The file `slots` is alike, with blocks of 1,024 bytes that v4::SlotJournal fills.
//
// The kernel lets one thread at a time write to a file, so each has seven stripes of the same form
// beside it, `replies.1` to `replies.7`. Page P, of 4,096 bytes, is written to stripe P % 8, or to
// the file itself if that is 0. A block of zeros in a stripe leaves the file's own in force.

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "rpcrdma/log.hpp"
#include "rpcrdma/result.hpp"
#include "server/restart/boot_stamp.hpp"
#include "support/cache_line.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::storage {

/// Keeps the duplicate request cache (DRC) across a restart of the process, so that a retransmitted
/// non-idempotent call does not run twice. The cache itself is the library's: see
/// Server::record_replies. The page cache outlives the process, so nothing is flushed. The file is
/// written and not mapped, because through a mapping a full or failing disk would end the server
/// with SIGBUS.
///
/// Nothing here is fatal: trouble is logged, and the server goes on without those records.
class DrcFile {
 public:
  /// Holds any record of NFSv3: the longest, of a CREATE over IPv6, has 400 bytes.
  static constexpr std::size_t kBlockSize = 512;

  /// The library's cache, and as many running calls again.
  static constexpr std::size_t kMaxSlots = 131072;

  struct Layout {
    const char* name;  ///< Of the file.
    std::string_view stamp;
    std::size_t block_size;  ///< A divisor of the page size.
    std::size_t max_slots;
  };
  static constexpr Layout kDrc{"replies", "rpcrdma-replies", kBlockSize, kMaxSlots};
  static constexpr Layout kSessionSlots{"slots", "rpcrdma-slots", 1024, 32768};

  /// The records that the previous server wrote.
  struct Earlier {
    std::string blocks;
    std::size_t block_size = kBlockSize;

    /// By slot. They are views of `blocks`.
    std::vector<std::span<const std::byte>> records() const;
  };

  /// The caller must hold the directory's lock for as long as it writes.
  DrcFile(const std::filesystem::path& directory, std::shared_ptr<Logger> logger,
          std::string boot = this_boot(), const Layout& layout = kDrc);

  /// Call it once, before any write. A file that cannot be trusted is replaced by an empty one.
  Earlier open();

  /// Any thread may call it. It may block, but a disk that hangs holds only one thread
  /// for long in each stripe.
  void write(std::size_t slot, std::span<const std::byte> record);

  const std::filesystem::path& path() const noexcept { return stripes_.front().path; }

 private:
  struct alignas(kCacheLineSize) Stripe {
    std::filesystem::path path;
    UniqueFd file;
    std::mutex mutex;  ///< Not a timed one: GCC 12's ThreadSanitizer misses those being taken.
    std::condition_variable write_ended;
    bool writing = false;
    bool stalled = false;  ///< The write in progress has kept another waiting for too long.
  };

  /// Lays the records of that stripe over `blocks`.
  Result<void> read_earlier(std::size_t number, std::string& blocks);
  void log_ignored(const Stripe& stripe, const Error& error) const;
  void recreate(Stripe& stripe);
  bool begin_write(Stripe& stripe);
  void end_write(Stripe& stripe);

  /// Only the first failure is logged.
  void log_failure(std::string_view cause);

  const Layout layout_;
  std::shared_ptr<Logger> logger_;
  BootStamp stamp_;
  std::array<Stripe, 8> stripes_;  ///< The first is the file itself.
  std::atomic<int> stalled_stripes_ = 0;
  std::atomic<bool> logged_failure_ = false;
};

}  // namespace rpcrdma::storage
