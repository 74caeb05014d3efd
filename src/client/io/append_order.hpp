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
  using Place = std::list<Outcome<void>>::iterator;

  explicit AppendOrder(Scheduler& scheduler) noexcept : moved_(scheduler) {}

  Place join() { return line_.emplace(line_.end()); }
  Pending<void> await_turn(Interruption* interruption, Place place);
  void leave(Place place, const Outcome<void>& outcome);

 private:
  std::list<Outcome<void>> line_;
  Condition moved_;
};

}  // namespace rpcrdma::client
