#include "rpcrdma/server.hpp"

#include <algorithm>

#include "lib/base/loop_lock.hpp"
#include "lib/rpc/server/loop_threads.hpp"
#include "lib/rpc/server/server_core.hpp"
#include "support/invariant.hpp"

namespace rpcrdma {

struct detail::ServerState {
  ServerState(EventLoop& event_loop, ServerOptions options)
      : loop(event_loop),
        threads(std::clamp<std::size_t>(options.threads, 1, ServerOptions::kMaxThreads) - 1,
                options.logger.get()),
        owned(on_first_loop([&] {
          return std::make_unique<rpc::ServerCore>(rpc::Environment::real(loop), std::move(options),
                                                   threads.environments());
        })),
        core(*owned) {}
  ~ServerState() { close(); }

  void close() {
    if (owned) {
      on_first_loop([this] { rpc::ServerCore::dispose(std::move(owned)); });
    }
  }

  /// The first loop may be waiting for any of the others, so none of those may wait for it.
  template <typename Work>
  std::invoke_result_t<Work> on_first_loop(Work work) {
    invariant(!threads.include_this_thread(),
              "a callback of a server with several threads uses only Server::call and stop");
    return on_loop(loop, std::move(work));
  }

  EventLoop& loop;
  rpc::LoopThreads threads;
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
  state_->on_first_loop([&] { state_->core.serve(std::move(program)); });
}

void Server::serve_others(Procedure procedure) {
  state_->on_first_loop([&] { state_->core.serve_others(std::move(procedure)); });
}

Result<ListenerStatus> Server::listen(const Url& url) {
  return state_->on_first_loop([&] { return state_->core.listen(url); });
}

void Server::stop(Duration timeout, Task on_stopped) {
  Task stop = [&core = state_->core, timeout, then = std::move(on_stopped)]() mutable {
    core.stop(timeout, std::move(then));
  };
  if (state_->threads.include_this_thread()) {
    state_->core.post(std::move(stop));
  } else {
    state_->on_first_loop(std::move(stop));
  }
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
  state_->core.call(connection, std::move(call), std::move(on_reply));
}

void Server::watch(ConnectionWatcher watcher) {
  state_->on_first_loop([&] { state_->core.watch(std::move(watcher)); });
}

RestoredReplies Server::record_replies(std::span<const std::span<const std::byte>> earlier,
                                       ReplyRecorder recorder) {
  return state_->on_first_loop(
      [&] { return state_->core.record_replies(earlier, std::move(recorder)); });
}

ServerStatus Server::status() const {
  return state_->on_first_loop([&] { return state_->core.status(); });
}

}  // namespace rpcrdma
