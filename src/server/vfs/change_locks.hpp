#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>

#include "rpcrdma/address.hpp"
#include "server/vfs/striped.hpp"

namespace rpcrdma::storage {

/// A lock for each inode of one file system, held around a change so that its wcc data is exact.
/// Changes to different inodes never wait for each other. Thread-safe.
///
/// A directory's lock may be held while a file's is taken, and never the other way round. Two
/// directories are locked in the order of their inode numbers.
class ChangeLocks {
  struct State;
  struct Stripe;

 public:
  class Guard {
   public:
    /// With a `sharer` the lock is held together with the others that name the same peer. Whoever
    /// waits bars newcomers, so a stream of sharers starves nobody.
    Guard(ChangeLocks& locks, std::uint64_t ino, const Address* sharer = nullptr);
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() { unlock(); }

    void unlock();

    /// Sharers hold this to read the attributes after their changes, so that the last to be
    /// recorded are the newest.
    std::mutex& observation_mutex() noexcept { return state_->observing; }

   private:
    Stripe& stripe_;
    std::uint64_t ino_;
    State* state_;
    std::unique_lock<std::mutex> turn_;  ///< Kept by a holder that does not share.
  };

 private:
  struct State {
    std::mutex turnstile;  ///< Whoever has it is next, and waits only for sharers.
    std::mutex observing;
    std::condition_variable released;
    std::size_t users = 0;    ///< Holders and waiters.
    std::size_t sharers = 0;  ///< The holders that name `peer`.
    Address peer;
  };

  struct alignas(kCacheLineSize) Stripe {
    std::mutex mutex;  ///< Guards the map, and the counts in it. Never held across a change.
    std::map<std::uint64_t, State> in_use;
  };

  Striped<Stripe> stripes_;
};

}  // namespace rpcrdma::storage
