#pragma once

#include <cerrno>
#include <cstddef>
#include <mutex>
#include <string_view>
#include <utility>

namespace rpcrdma::test {

/// While it lives, one of this thread's calls to a function of RPCRDMA_CAN_FAIL fails.
class FailingCall {
 public:
  /// The call that follows `to_spare` others gets the errno value `number`.
  FailingCall(std::size_t to_spare, int number) : to_spare_(to_spare), number_(number) {
    armed_ = this;
  }

  /// The first call to the function `only` fails.
  FailingCall(std::string_view only, int number) : FailingCall(0, number) { only_ = only; }

  /// From now on the calls of every thread count.
  void cover_all_threads() {
    const std::scoped_lock lock(mutex_);
    armed_for_all_ = std::exchange(armed_, nullptr);
  }

  FailingCall(const FailingCall&) = delete;
  FailingCall& operator=(const FailingCall&) = delete;
  ~FailingCall() {
    const std::scoped_lock lock(mutex_);
    armed_ = nullptr;
    armed_for_all_ = armed_for_all_ == this ? nullptr : armed_for_all_;
  }

  /// The name of the function that failed. Empty if there were too few calls.
  std::string_view victim() const {
    const std::scoped_lock lock(mutex_);
    return victim_;
  }

  /// Whether this call is the one. If so, errno is set.
  static bool strikes(std::string_view function) {
    const std::scoped_lock lock(mutex_);
    FailingCall*& armed = armed_ != nullptr ? armed_ : armed_for_all_;
    if (armed == nullptr || (!armed->only_.empty() && armed->only_ != function) ||
        armed->to_spare_-- > 0) {
      return false;
    }
    errno = armed->number_;
    std::exchange(armed, nullptr)->victim_ = function;
    return true;
  }

 private:
  static inline thread_local FailingCall* armed_ = nullptr;
  static inline FailingCall* armed_for_all_ = nullptr;
  static inline std::mutex mutex_;

  std::size_t to_spare_;
  int number_;
  std::string_view only_;
  std::string_view victim_;
};

}  // namespace rpcrdma::test

/// Stands between the product and a C function that rpcrdma_add_test lists under CAN_FAIL. `failed`
/// is what the function returns when it fails.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define RPCRDMA_CAN_FAIL(Returned, failed, function, parameters, arguments)                       \
  extern "C" Returned __real_##function parameters;                                               \
  extern "C" Returned __wrap_##function parameters {                                              \
    return rpcrdma::test::FailingCall::strikes(#function) ? failed : __real_##function arguments; \
  }
// NOLINTEND(bugprone-macro-parentheses)
