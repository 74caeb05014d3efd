#include "rpcrdma/server.hpp"

#include "rpc/server/server_core.hpp"

namespace rpcrdma {

struct detail::ServerState {
  ServerState(EventLoop& loop, ServerOptions options)
      : core(std::make_unique<rpc::ServerCore>(rpc::Environment::real(loop), std::move(options))) {}
  ~ServerState() { rpc::ServerCore::dispose(std::move(core)); }

  std::unique_ptr<rpc::ServerCore> core;
};

Server::Server(EventLoop& loop, ServerOptions options)
    : state_(std::make_unique<detail::ServerState>(loop, std::move(options))) {}

Server::Server(Server&& other) noexcept = default;
Server& Server::operator=(Server&& other) noexcept = default;
Server::~Server() = default;

void Server::serve(Program program) { state_->core->serve(std::move(program)); }

Result<ListenerStatus> Server::listen(const Url& url) { return state_->core->listen(url); }

void Server::stop(Duration patience, Task on_stopped) {
  state_->core->stop(patience, std::move(on_stopped));
}

// The call is taken by value, as Client::call takes it, so that it may be kept one day.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
void Server::call(ConnectionId connection, Call call, ReplyHandler on_reply) {
  state_->core->call(connection, call, std::move(on_reply));
}

ServerStatus Server::status() const { return state_->core->status(); }

}  // namespace rpcrdma
