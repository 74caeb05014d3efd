#include "lib/base/turn.hpp"

#include "lib/base/loop_lock.hpp"

namespace rpcrdma::detail {

EndOfTurn::EndOfTurn(Scheduler& scheduler, Task task)
    : queue_(scheduler.turn_queue()), timer_(scheduler), task_(std::move(task)) {}

void EndOfTurn::push() { queue_->requested_.push_back(*this); }

void EndOfTurn::request_by_timer() {
  if (!timer_.armed()) {
    timer_.start({}, [this] { task_(); });
  }
}

void TurnQueue::run() {
  TurnList<EndOfTurn> due;
  due.swap(requested_);
  while (!due.empty()) {
    const EndOfTurn& first = due.front();
    due.pop_front();
    first.task_();
  }
}

void Poller::start_polling(EventLoop& loop) {
  if (!is_linked()) {
    LoopAccess::add_poller(loop, *this);
  }
}

}  // namespace rpcrdma::detail
