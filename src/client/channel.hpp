#pragma once

#include <memory>
#include <optional>

#include "client/protocol.hpp"
#include "rpcrdma/client.hpp"

namespace rpcrdma::client {

/// An RPC client for coroutines.
class Channel {
 public:
  Channel(EventLoop& loop, Url server, ClientOptions options);

  const Url& server() const noexcept { return server_; }
  const Scheduler& clock() const noexcept { return loop_; }
  bool closed() const noexcept { return !client_; }

  Async<Result<void>> connect();

  /// An interruption cancels the call. The fence, if any, is kept until the call is settled.
  Async<Result<Reply>> call(Call call, Interruption* interruption = nullptr, Fence fence = nullptr);

  /// Waits before a retry. An interruption or close() cuts it short.
  Async<void> pause(Interruption* interruption, Duration delay);

  /// Ends every call as `cancelled`, now and from now on.
  void close();

  /// Answers the server's calls.
  void serve(Program program) { client_->serve(std::move(program)); }

  /// From now on `greeter` is the client's ClientOptions::before_replay.
  void greet_connections(Function<void(Task resume)> greeter) { greeter_ = std::move(greeter); }

  ClientStatus status() const { return client_ ? client_->status() : ClientStatus{}; }
  void reconnect();

 private:
  EventLoop& loop_;
  Url server_;
  Condition closing_;
  Function<void(Task resume)> greeter_;
  std::unique_ptr<Client> client_;
};

}  // namespace rpcrdma::client
