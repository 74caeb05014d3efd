#include "rpcrdma/server.hpp"

#include "lib/base/loop_lock.hpp"
#include "lib/rpc/server/server_core.hpp"

namespace rpcrdma {

using detail::on_loop;

struct detail::ServerState {
  ServerState(EventLoop& event_loop, ServerOptions options)
      : loop(event_loop),
        owned(on_loop(loop,
                      [&] {
                        return std::make_unique<rpc::ServerCore>(rpc::Environment::real(loop),
                                                                 std::move(options));
                      })),
        core(*owned) {}
  ~ServerState() { close(); }

  void close() {
    if (owned) {
      on_loop(loop, [this] { rpc::ServerCore::dispose(std::move(owned)); });
    }
  }

  EventLoop& loop;
  std::unique_ptr<rpc::ServerCore> owned;
  rpc::ServerCore& core;  ///< Still valid in the handlers that dispose() runs.
};

Server::Server(EventLoop& loop, ServerOptions options)
    : state_(std::make_unique<detail::ServerState>(loop, std::move(options))) {}

Server::Server(Server&& other) noexcept = default;
Server& Server::operator=(Server&& other) noexcept = default;

Server::~Server() {
  // Close before `state_` is destroyed, because the handlers of reverse calls may call the server.
  if (state_) {
    state_->close();
  }
}

void Server::serve(Program program) {
  on_loop(state_->loop, [&] { state_->core.serve(std::move(program)); });
}

void Server::serve_others(Procedure procedure) {
  on_loop(state_->loop, [&] { state_->core.serve_others(std::move(procedure)); });
}

Result<ListenerStatus> Server::listen(const Url& url) {
  return on_loop(state_->loop, [&] { return state_->core.listen(url); });
}

void Server::stop(Duration timeout, Task on_stopped) {
  on_loop(state_->loop, [&] { state_->core.stop(timeout, std::move(on_stopped)); });
}

void Server::call(ConnectionId connection, Call call, ReplyHandler on_reply) {
  if (call.on_settled) {
    on_reply = [first = std::move(on_reply),
                then = std::move(call.on_settled)](Result<Reply> reply) {
      if (first) {
        first(std::move(reply));
      }
      then();
    };
  }
  on_loop(state_->loop, [&] { state_->core.call(connection, call, std::move(on_reply)); });
}

void Server::watch(ConnectionWatcher watcher) {
  on_loop(state_->loop, [&] { state_->core.watch(std::move(watcher)); });
}

RestoredReplies Server::record_replies(std::span<const std::span<const std::byte>> earlier,
                                       ReplyRecorder recorder) {
  return on_loop(state_->loop,
                 [&] { return state_->core.record_replies(earlier, std::move(recorder)); });
}

ServerStatus Server::status() const {
  return on_loop(state_->loop, [&] { return state_->core.status(); });
}

}  // namespace rpcrdma
