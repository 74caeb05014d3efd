#pragma once

#include <memory>

#include "rpcrdma/client.hpp"

namespace rpcrdma::client {

/// The part of rpcrdma::Client that a mount uses. Its methods mean the same.
class RpcClient {
 public:
  virtual ~RpcClient() = default;
  virtual void connect(Function<void(Result<void>)> on_done) = 0;
  virtual CallId call(Call call, ReplyHandler on_reply) = 0;
  virtual void cancel(CallId id) = 0;
  virtual void reconnect() = 0;
  virtual void serve(Program program) = 0;
  virtual ClientStatus status() const = 0;
};

/// Where a mount gets its time and its RPC clients. The simulator supplies its own.
struct RpcEnvironment {
  /// Each client may start so many ReadThreads.
  static RpcEnvironment real(EventLoop& loop, std::size_t read_threads = 0);

  Scheduler& scheduler;
  Function<std::unique_ptr<RpcClient>(const Url&, ClientOptions)> make_client;
};

}  // namespace rpcrdma::client
