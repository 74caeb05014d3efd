#include "client/io/append_order.hpp"

#include <algorithm>

namespace rpcrdma::client {

Pending<void> AppendOrder::await_turn(Interruption* interruption, Place place) {
  while (place != line_.begin()) {
    if (interrupted(interruption)) {
      co_return Failure{EINTR};
    }
    co_await moved_.wait(interruption);
  }
  co_return *place;
}

void AppendOrder::leave(Place place, const Outcome<void>& outcome) {
  const auto behind = line_.erase(place);
  if (!outcome) {
    std::fill(behind, line_.end(), outcome);
  }
  moved_.notify_all();
}

}  // namespace rpcrdma::client
