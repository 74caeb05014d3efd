#pragma once

#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "server/vfs/striped.hpp"

namespace rpcrdma::storage {

/// A reader-writer lock whose readers write only their own processor's cache line. A writer pays
/// for that by visiting every processor's. No reader waits for a writer that is itself waiting.
class ReadMostlyMutex {
 public:
  using ReadLock = std::shared_lock<std::shared_mutex>;

  [[nodiscard]] ReadLock read() const {
    if (ReadLock own(readers_.local().mutex, std::try_to_lock); own && !has_writer_) {
      return own;
    }
    return ReadLock(central_);
  }

  void lock() {
    writers_.lock();
    has_writer_ = true;
    for (Readers& readers : readers_) {
      const std::lock_guard drained(readers.mutex);
    }
    central_.lock();
  }

  void unlock() {
    has_writer_ = false;
    central_.unlock();
    writers_.unlock();
  }

 private:
  struct alignas(kCacheLineSize) Readers {
    std::shared_mutex mutex;
  };

  PerProcessor<Readers> readers_;
  std::atomic<bool> has_writer_ = false;  ///< Then new readers take `central_`.
  std::mutex writers_;
  mutable std::shared_mutex central_;
};

}  // namespace rpcrdma::storage
