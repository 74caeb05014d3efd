#include "client/io/append/append_order.hpp"

#include <algorithm>

namespace rpcrdma::client {

AsyncResult<void> AppendOrder::await_turn(Interruption* interruption, Position position) {
  while (position != queue_.begin()) {
    if (interrupted(interruption)) {
      co_return FileError{EINTR};
    }
    co_await moved_.wait(interruption);
  }
  co_return *position;
}

void AppendOrder::leave(Position position, const FileResult<void>& outcome) {
  const auto behind = queue_.erase(position);
  if (!outcome) {
    std::fill(behind, queue_.end(), outcome);
  }
  moved_.notify_all();
}

}  // namespace rpcrdma::client
