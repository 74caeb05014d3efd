#include "rpcrdma/client.hpp"

#include "rpc/client/client_core.hpp"

namespace rpcrdma {

struct detail::ClientState {
  ClientState(EventLoop& loop, Url server, ClientOptions options)
      : owned(std::make_unique<rpc::ClientCore>(rpc::Environment::real(loop), std::move(server),
                                                std::move(options))),
        core(*owned) {}
  ~ClientState() { close(); }

  void close() {
    if (owned) {
      rpc::ClientCore::dispose(std::move(owned));
    }
  }

  std::unique_ptr<rpc::ClientCore> owned;
  rpc::ClientCore& core;  ///< Still good in the handlers that run while it is disposed of.
};

Client::Client(EventLoop& loop, Url server, ClientOptions options)
    : state_(std::make_unique<detail::ClientState>(loop, std::move(server), std::move(options))) {}

Client::Client(Client&& other) noexcept = default;
Client& Client::operator=(Client&& other) noexcept = default;

Client::~Client() {
  // Before the members go, because the handlers of cancelled calls may call the client.
  if (state_) {
    state_->close();
  }
}

void Client::connect(Function<void(Result<void>)> on_done) {
  state_->core.connect(std::move(on_done));
}

CallId Client::call(Call call, ReplyHandler on_reply) {
  return state_->core.call(std::move(call), std::move(on_reply));
}

void Client::cancel(CallId id) { state_->core.cancel(id); }

bool Client::replace_arguments(CallId id, Message arguments) {
  return state_->core.replace_arguments(id, std::move(arguments));
}

void Client::reconnect() { state_->core.reconnect(); }

void Client::serve(Program program) { state_->core.serve(std::move(program)); }

ClientStatus Client::status() const { return state_->core.status(); }

}  // namespace rpcrdma
