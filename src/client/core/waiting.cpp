#include "client/core/waiting.hpp"

namespace rpcrdma::client {
namespace {

/// A coroutine that starts at once and frees itself.
struct Detached {
  struct promise_type : PooledFrame {
    Detached get_return_object() noexcept { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() noexcept {}
    void unhandled_exception() noexcept { std::terminate(); }
  };
};

Detached run_counted(Async<void> task, std::size_t& running, Condition& emptied) {
  ++running;
  {
    // What the task owns must be gone before it stops counting.
    Async<void> owned = std::move(task);
    co_await owned;
  }
  if (--running == 0) {
    emptied.notify_all();
  }
}

}  // namespace

void Interruption::request() {
  requested_ = true;
  if (const Task end_wait = std::exchange(end_wait_, {})) {
    end_wait();
  }
}

void Condition::Wait::await_suspend(std::coroutine_handle<> waiter) {
  waiter_ = waiter;
  condition_.waits_.push_back(this);
  if (interruption_ != nullptr) {
    interruption_->on_request([this] { leave(); });
  }
  if (limit_) {
    timer_.start(*limit_, [this] { leave(); });
  }
}

void Condition::Wait::leave() {
  std::erase(condition_.waits_, this);
  wake();
}

void Condition::Wait::wake() {
  timer_.cancel();
  if (interruption_ != nullptr) {
    interruption_->on_request({});
  }
  condition_.scheduler_.post([waiter = waiter_] { waiter.resume(); });
}

void Condition::notify_all() {
  for (Wait* wait : std::exchange(waits_, {})) {
    wait->wake();
  }
}

void TaskGroup::spawn(Async<void> task) { run_counted(std::move(task), running_, emptied_); }

Async<void> TaskGroup::join() {
  while (!empty()) {
    co_await emptied_.wait(nullptr);
  }
}

}  // namespace rpcrdma::client
