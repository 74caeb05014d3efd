#include "client/channel.hpp"

namespace rpcrdma::client {
namespace {

/// Awaits a callback that is never run inside the function that it is given to.
template <typename Value>
class Completion {
 public:
  Function<void(Value)> callback() {
    return [this](Value value) {
      value_.emplace(std::move(value));
      waiter_.resume();
    };
  }

  bool await_ready() const noexcept { return false; }
  void await_suspend(std::coroutine_handle<> waiter) noexcept { waiter_ = waiter; }
  Value await_resume() { return std::move(*value_); }

 private:
  std::optional<Value> value_;
  std::coroutine_handle<> waiter_;
};

Error cancelled() { return {ErrorCode::cancelled, ECANCELED, "the call was cancelled"}; }

}  // namespace

Channel::Channel(EventLoop& loop, Url server, ClientOptions options)
    : loop_(loop), server_(std::move(server)), closing_(loop) {
  options.before_replay = [this](Task resume) {
    if (greeter_) {
      greeter_(std::move(resume));
    } else {
      resume();
    }
  };
  client_ = std::make_unique<Client>(loop, server_, std::move(options));
}

Async<Result<void>> Channel::connect() {
  Completion<Result<void>> connected;
  client_->connect(connected.callback());
  co_return co_await connected;
}

Async<Result<Reply>> Channel::call(Call call, Interruption* interruption, Fence fence) {
  if (closed() || interrupted(interruption)) {
    co_return cancelled();
  }
  if (fence) {
    call.on_settled = [held = std::move(fence)]() mutable { held.reset(); };
  }
  Completion<Result<Reply>> replied;
  const CallId id = client_->call(std::move(call), replied.callback());
  if (interruption != nullptr) {
    interruption->on_request([this, id] { client_->cancel(id); });
  }
  Result<Reply> reply = co_await replied;
  if (interruption != nullptr) {
    interruption->on_request({});
  }
  co_return reply;
}

Async<void> Channel::pause(Interruption* interruption, Duration delay) {
  if (!closed()) {
    co_await closing_.wait(interruption, delay);
  }
}

void Channel::close() {
  client_.reset();
  closing_.notify_all();
}

void Channel::reconnect() {
  if (client_) {
    client_->reconnect();
  }
}

}  // namespace rpcrdma::client
