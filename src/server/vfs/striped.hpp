#pragma once

#include <sched.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "support/cache_line.hpp"

// State that is spread out, so that event loops do not write each other's cache lines.
namespace rpcrdma::storage {

/// How many processors the process could use when it first asked.
std::size_t usable_processors();

/// The same with those that it may not use, up to a bound.
std::size_t configured_processors();

/// A stripe for each hash value. There are more on a larger machine, so that two threads are no
/// more likely to meet in one. Each stripe has its own lock.
template <typename Stripe>
class Striped {
 public:
  static_assert(alignof(Stripe) >= kCacheLineSize);
  static constexpr std::size_t kStripesPerProcessor = 8;
  static constexpr std::size_t kMostStripes = 256;  ///< Each export pays for them, even if idle.

  explicit Striped(std::size_t count = std::min(kStripesPerProcessor * usable_processors(),
                                                kMostStripes))
      : stripes_(count) {}

  Stripe& of(std::size_t hash) const noexcept { return stripes_[hash % stripes_.size()]; }
  auto begin() const noexcept { return stripes_.begin(); }
  auto end() const noexcept { return stripes_.end(); }

 private:
  mutable std::vector<Stripe> stripes_;
};

/// A stripe for each processor. A thread can be moved or preempted at any time, so each stripe
/// still has its own lock, which is hardly ever contended.
template <typename Stripe>
class PerProcessor : public Striped<Stripe> {
 public:
  PerProcessor() : Striped<Stripe>(configured_processors()) {}

  Stripe& local() const noexcept { return this->of(static_cast<unsigned>(::sched_getcpu())); }
};

}  // namespace rpcrdma::storage
