#pragma once

#include <list>

#include "client/core/types.hpp"

namespace rpcrdma::client {

/// Gives one file's appends their turns in the order in which they came.
///
/// The kernel lets one write(2) append at a time, but sends the pieces of a large direct one all at
/// once. Each piece belongs after the last, so when one fails, those behind it must fail too.
class AppendOrder {
 public:
  using Position = std::list<FileResult<void>>::iterator;

  explicit AppendOrder(Scheduler& scheduler) noexcept : moved_(scheduler) {}

  Position join() { return queue_.emplace(queue_.end()); }
  AsyncResult<void> await_turn(Interruption* interruption, Position position);
  void leave(Position position, const FileResult<void>& outcome);

 private:
  std::list<FileResult<void>> queue_;
  Condition moved_;
};

}  // namespace rpcrdma::client
