#include "client/rpc/async_rpc_client.hpp"

namespace rpcrdma::client {
namespace {

/// Awaits a callback that is never run inside the function that it is given to.
template <typename Value>
class CallCompletion {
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

AsyncRpcClient::AsyncRpcClient(const RpcEnvironment& network, Url server, ClientOptions options)
    : clock_(network.scheduler), server_(std::move(server)), closing_(network.scheduler) {
  options.vet_connection = [this](const ConnectionStatus& connection, Verdict verdict) {
    vet(connection, std::move(verdict));
  };
  client_ = network.make_client(server_, std::move(options));
}

void AsyncRpcClient::vet(const ConnectionStatus& connection, Verdict verdict) {
  if (vetter_) {
    vetter_(connection, std::move(verdict));
  } else if (!first_connection()) {
    first_connection_ = connection.id;
    verdict({});
  } else {
    std::erase_if(unvetted_, [this](const Unvetted& old) { return !find_open(old.connection.id); });
    unvetted_.push_back({connection, std::move(verdict)});
  }
}

void AsyncRpcClient::vet_connections(Vetter vetter) {
  vetter_ = std::move(vetter);
  for (Unvetted& waiting : std::exchange(unvetted_, {})) {
    if (find_open(waiting.connection.id)) {
      vet(waiting.connection, std::move(waiting.verdict));
    }
  }
}

std::optional<ConnectionStatus> AsyncRpcClient::first_connection() const {
  return find_open(first_connection_);
}

std::optional<ConnectionStatus> AsyncRpcClient::find_open(ConnectionId id) const {
  for (ConnectionStatus& connection : status().connections) {
    if (connection.id == id && connection.state == ConnectionState::connected) {
      return std::move(connection);
    }
  }
  return std::nullopt;
}

Async<Result<void>> AsyncRpcClient::connect() {
  CallCompletion<Result<void>> connected;
  client_->connect(connected.callback());
  co_return co_await connected;
}

Async<Result<Reply>> AsyncRpcClient::call(Call call, Interruption* interruption, Fence fence) {
  if (closed() || interrupted(interruption)) {
    co_return cancelled();
  }
  if (fence) {
    call.on_settled = [held = std::move(fence)]() mutable { held.reset(); };
  }
  CallCompletion<Result<Reply>> replied;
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

Async<void> AsyncRpcClient::pause(Interruption* interruption, Duration delay) {
  if (!closed()) {
    co_await closing_.wait(interruption, delay);
  }
}

void AsyncRpcClient::close() {
  client_.reset();
  closing_.notify_all();
}

void AsyncRpcClient::reconnect() {
  if (client_) {
    client_->reconnect();
  }
}

}  // namespace rpcrdma::client
