#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

namespace rpcrdma::fabric {

/// Work finishes in any order, since a Read waits for its answer while later Sends go out, and siw
/// reports it so. The ledger releases completions in the order of posting.
class WorkLedger {
 public:
  using Ticket = std::uint64_t;

  std::size_t outstanding() const { return finished_.size(); }

  Ticket next_ticket() const { return oldest_ + finished_.size(); }

  Ticket open() {
    finished_.push_back(false);
    return next_ticket() - 1;
  }

  void finish(Ticket ticket) { finished_[ticket - oldest_] = true; }

  /// How many of the oldest have finished. They are then forgotten.
  std::size_t collect() {
    std::size_t count = 0;
    for (; !finished_.empty() && finished_.front(); ++count) {
      finished_.pop_front();
    }
    oldest_ += count;
    return count;
  }

 private:
  std::deque<bool> finished_;
  Ticket oldest_ = 0;
};

}  // namespace rpcrdma::fabric
