#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

namespace rpcrdma::fabric {

/// Reports work completions in the order of posting. WRs can finish in any order, since a Read
/// waits for its response while later Sends go out, and siw reports them in that order.
class CompletionSequencer {
 public:
  using WrIndex = std::uint64_t;

  std::size_t outstanding() const { return finished_.size(); }

  WrIndex next_index() const { return oldest_ + finished_.size(); }

  WrIndex open() {
    finished_.push_back(false);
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
  std::deque<bool> finished_;
  WrIndex oldest_ = 0;
};

}  // namespace rpcrdma::fabric
