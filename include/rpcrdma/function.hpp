#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "rpcrdma/recycler.hpp"

namespace rpcrdma {

template <typename Signature>
class Function;

/// A callback that owns what it captures, and is moved, never copied. One thread at a time.
template <typename Return, typename... Args>
class Function<Return(Args...)> {
 public:
  Function() = default;

  template <typename Callable>
    requires(!std::same_as<Callable, Function> && std::is_invocable_r_v<Return, Callable&, Args...>)
  Function(Callable callable) : target_(std::make_unique<Holder<Callable>>(std::move(callable))) {}

  explicit operator bool() const noexcept { return target_ != nullptr; }

  /// The function must not be empty.
  Return operator()(Args... args) const { return target_->invoke(std::forward<Args>(args)...); }

 private:
  struct Target : detail::Recycled {
    virtual ~Target() = default;
    virtual Return invoke(Args&&... args) = 0;
  };

  template <typename Callable>
  struct Holder final : Target {
    explicit Holder(Callable&& held) : callable(std::move(held)) {}
    Return invoke(Args&&... args) override {
      return static_cast<Return>(std::invoke(callable, std::forward<Args>(args)...));
    }
    Callable callable;
  };

  std::unique_ptr<Target> target_;
};

using Task = Function<void()>;

}  // namespace rpcrdma
