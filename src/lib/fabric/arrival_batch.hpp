#pragma once

#include <utility>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::fabric {

/// Lives while this thread hands up what one read of a socket, or one poll of a completion queue,
/// has brought. All of it had arrived when the first call in it was dispatched: see
/// Request::arrived_by(). Nothing more may be taken from a wire meanwhile, except in a new batch.
class ArrivalBatch {
 public:
  ArrivalBatch() noexcept : outer_(std::exchange(current_, this)) {}
  ArrivalBatch(const ArrivalBatch&) = delete;
  ArrivalBatch& operator=(const ArrivalBatch&) = delete;
  ~ArrivalBatch() {
    current_ = outer_;
    if (outer_ != nullptr) {
      outer_->first_dispatch_ = TimePoint::max();
    }
  }

  /// For a call that is being dispatched `now`.
  static TimePoint arrived_by(TimePoint now) noexcept {
    ArrivalBatch* const batch = current_;
    if (batch != nullptr && now < batch->first_dispatch_) {
      batch->first_dispatch_ = now;
    }
    return batch != nullptr ? batch->first_dispatch_ : now;
  }

 private:
  static inline thread_local ArrivalBatch* current_ = nullptr;

  ArrivalBatch* const outer_;
  TimePoint first_dispatch_ = TimePoint::max();
};

}  // namespace rpcrdma::fabric
