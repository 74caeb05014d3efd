#include "lib/base/mailbox.hpp"

#include <algorithm>
#include <iterator>

namespace rpcrdma {

bool Mailbox::post(Task&& task) {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) {
    return false;
  }
  posted_.push_back(std::move(task));
  if (posted_.size() == 1) {
    loop_.post([weak = weak_from_this()] {
      if (const auto self = weak.lock()) {
        self->run_waiting();
      }
    });
  }
  return true;
}

void Mailbox::close() {
  {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }
  run_waiting();
}

void Mailbox::run_waiting() {
  {
    const std::scoped_lock lock(mutex_);
    if (running_.empty()) {
      running_.swap(posted_);
    } else {
      std::ranges::move(posted_, std::back_inserter(running_));
      posted_.clear();
    }
  }
  while (next_ < running_.size()) {
    std::exchange(running_[next_++], {})();
  }
  running_.clear();
  next_ = 0;
}

}  // namespace rpcrdma
