#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "client/core/recycled.hpp"

namespace rpcrdma::client {

namespace detail {

template <typename Value>
struct Returned {
  void return_value(Value returned) { value.emplace(std::move(returned)); }
  Value take() { return std::move(*value); }

  std::optional<Value> value;
};

template <>
struct Returned<void> {
  void return_void() {}
  void take() {}
};

}  // namespace detail

/// A coroutine on the loop's thread. It starts when it is awaited, so one that is awaited where it
/// is called may take references. It always runs to its end: to stop it, interrupt its waits.
///
/// GCC 12.2 miscompiles a `co_await` that is inside a condition, or whose operand holds a lambda or
/// a braced temporary. Await in a statement of its own, and name such values first.
template <typename Value>
class [[nodiscard]] Async {
 public:
  struct promise_type : detail::Returned<Value>, PooledFrame {
    struct ResumeAwaiter : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        return self.promise().awaiter;
      }
    };

    Async get_return_object() { return Async(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    ResumeAwaiter final_suspend() noexcept { return {}; }
    void unhandled_exception() noexcept { std::terminate(); }

    std::coroutine_handle<> awaiter = std::noop_coroutine();
  };

  Async(Async&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Async& operator=(Async&&) = delete;
  ~Async() {
    if (handle_) {
      handle_.destroy();
    }
  }

  /// A coroutine that never has to wait completes here, so a loop over such calls does not grow the
  /// stack.
  bool await_ready() {
    handle_.resume();
    return handle_.done();
  }
  void await_suspend(std::coroutine_handle<> awaiter) noexcept {
    handle_.promise().awaiter = awaiter;
  }
  Value await_resume() { return handle_.promise().take(); }

 private:
  using Handle = std::coroutine_handle<promise_type>;

  explicit Async(Handle handle) noexcept : handle_(handle) {}

  Handle handle_;
};

}  // namespace rpcrdma::client
