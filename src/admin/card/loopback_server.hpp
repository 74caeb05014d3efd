#pragma once

#include <memory>
#include <optional>

#include "rpcrdma/server.hpp"
#include "support/executor.hpp"

namespace rpcrdma::diagnosis {

/// A server on a thread of its own, which answers the probe and NFSv3 NULL on one local address. It
/// has no files, and offers the probe to that address alone.
class LoopbackServer {
 public:
  /// The host of `local` is a numeric address, and its port is 0.
  static Result<std::unique_ptr<LoopbackServer>> start(const Url& local, ServerOptions options);

  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;
  ~LoopbackServer() { loop_->stop(); }

  const Url& url() const { return url_; }
  ServerStatus status() const { return server_.status(); }

 private:
  LoopbackServer(std::unique_ptr<EventLoop> loop, ServerOptions options)
      : loop_(std::move(loop)), server_(*loop_, std::move(options)) {}

  std::unique_ptr<EventLoop> loop_;
  Server server_;
  Url url_;
  BackgroundJob thread_;
};

}  // namespace rpcrdma::diagnosis
