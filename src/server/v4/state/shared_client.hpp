#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>

#include "rpcrdma/scheduler.hpp"
#include "support/cache_line.hpp"

namespace rpcrdma::server::v4::state {

struct Client;

/// What a client's calls use of it without the tables' lock: the time of its lease, and the lock on
/// its stateids. It outlives the Client while such calls run.
///
/// The lock has a part for each connection of a client with the largest `nconnect`. A reader takes
/// one part, so the loops that serve one client share no cache line. A writer takes them all.
class SharedClient {
 public:
  SharedClient(Client& client, TimePoint renewed) : renewed_(renewed), client_(&client) {}

  TimePoint renewed() const noexcept { return renewed_.load(std::memory_order_relaxed); }

  /// It never shortens the lease.
  void renew(TimePoint time) noexcept {
    TimePoint known = renewed();
    while (known < time &&
           !renewed_.compare_exchange_weak(known, time, std::memory_order_relaxed)) {
    }
  }

  /// Gives `reader` the client, or null if it has been dropped. It may use the client's `id`,
  /// `opens`, `open_files`, `locks`, `delegations` and `delegated_files`, but not the ranges that
  /// are locked, nor what concerns a recall.
  template <typename Reader>
  auto read(std::size_t part, Reader reader) {
    const std::lock_guard lock(parts_[part % parts_.size()].mutex);
    return reader(client_);
  }

  /// For changing what read() may use. It needs the tables' lock, and may be taken recursively.
  void lock() {
    if (depth_++ == 0) {
      for (Part& part : parts_) {
        part.mutex.lock();
      }
    }
  }
  void unlock() {
    if (--depth_ == 0) {
      for (Part& part : parts_) {
        part.mutex.unlock();
      }
    }
  }

  void detach() {
    const std::lock_guard changing(*this);
    client_ = nullptr;
  }

 private:
  struct alignas(kCacheLineSize) Part {
    std::mutex mutex;
  };

  std::array<Part, 16> parts_;
  std::atomic<TimePoint> renewed_;
  Client* client_;
  alignas(kCacheLineSize) std::size_t depth_ = 0;
};

}  // namespace rpcrdma::server::v4::state
