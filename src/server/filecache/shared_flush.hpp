#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "rpcrdma/function.hpp"
#include "server/vfs/files.hpp"

namespace rpcrdma::storage {

/// Group commit for one file or directory: one flush runs at a time, and answers every caller that
/// arrived before it began. Thread-safe, and no lock is held during a flush.
///
/// The kernel may report a lost write to only one fsync. Since flushes do not overlap, whatever a
/// failed one does about that is done before any other returns.
class SharedFlush {
 public:
  using Flush = Function<ErrnoOr<void>(Durability)>;

  /// Returns once a flush that began after this call has ended. That may be this caller's `flush`
  /// or another's, and is given the strongest durability that its callers need. A failed flush
  /// also fails those who arrived while it ran, since it may have lost their changes.
  ErrnoOr<void> await(Durability durability, const Flush& flush);

  /// How many callers wait for the next flush to begin.
  std::size_t waiting() const;

 private:
  using Clock = std::chrono::steady_clock;

  /// Returns with the lock held, and the flush counted as finished.
  void lead(std::unique_lock<std::mutex>& lock, const Flush& flush);

  mutable std::mutex mutex_;
  std::array<std::condition_variable, 2> ended_;  ///< By the parity of the flush that is wanted.
  std::condition_variable gathered_;
  bool has_leader_ = false;
  std::uint64_t begun_ = 0;
  std::uint64_t finished_ = 0;
  std::uint64_t failures_ = 0;
  Errno last_failure_;

  // The batch that the next flush will answer.
  std::size_t waiting_ = 0;
  Durability needed_ = Durability::none;
  std::size_t expected_ = 0;
  Clock::time_point gather_until_;
};

}  // namespace rpcrdma::storage
