#pragma once

#include "client/rpc/network.hpp"
#include "lib/rpc/client/client_core.hpp"

namespace rpcrdma::sim {

/// What a mount calls through, on a simulated machine.
class SimulatedClient final : public client::RpcClient {
 public:
  SimulatedClient(rpc::Environment environment, const Url& server, ClientOptions options)
      : owned_(
            std::make_unique<rpc::ClientCore>(std::move(environment), server, std::move(options))),
        core_(*owned_) {}
  ~SimulatedClient() override { rpc::ClientCore::dispose(std::move(owned_)); }

  void connect(Function<void(Result<void>)> on_done) override { core_.connect(std::move(on_done)); }
  CallId call(Call call, ReplyHandler on_reply) override {
    return core_.call(std::move(call), std::move(on_reply));
  }
  void cancel(CallId id) override { core_.cancel(id); }
  void reconnect() override { core_.reconnect(); }
  void serve(Program program) override { core_.serve(std::move(program)); }
  ClientStatus status() const override { return core_.status(); }

 private:
  std::unique_ptr<rpc::ClientCore> owned_;
  rpc::ClientCore& core_;
};

}  // namespace rpcrdma::sim
