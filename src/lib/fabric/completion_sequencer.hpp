#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/fabric/ring.hpp"

namespace rpcrdma::fabric {

/// Reports work completions in the order of posting. WRs can finish in any order, since a Read
/// waits for its response while later Sends go out, and siw reports them in that order.
class CompletionSequencer {
 public:
  using WrIndex = std::uint64_t;

  std::size_t outstanding() const { return finished_.size(); }

  WrIndex next_index() const { return oldest_ + finished_.size(); }

  WrIndex open() {
    append(finished_, false);
    return next_index() - 1;
  }

  void finish(WrIndex wr_index) { finished_[wr_index - oldest_] = true; }

  /// Returns how many of the oldest WRs have finished, and forgets them.
  std::size_t collect() {
    std::size_t count = 0;
    for (; !finished_.empty() && finished_.front(); ++count) {
      finished_.pop_front();
    }
    oldest_ += count;
    return count;
  }

 private:
  Ring<bool> finished_;
  WrIndex oldest_ = 0;
};

}  // namespace rpcrdma::fabric
