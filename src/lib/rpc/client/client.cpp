#include "rpcrdma/client.hpp"

#include <cerrno>

#include "lib/base/loop_lock.hpp"
#include "lib/rpc/client/client_core.hpp"

namespace rpcrdma {

struct detail::ClientState {
  ClientState(EventLoop& event_loop, const Url& server, ClientOptions options)
      : loop(event_loop),
        owned(on_loop(loop,
                      [&] {
                        return std::make_unique<rpc::ClientCore>(rpc::Environment::real(loop),
                                                                 server, std::move(options));
                      })),
        core(*owned) {}
  ~ClientState() { close(); }

  void close() {
    if (owned) {
      on_loop(loop, [this] { rpc::ClientCore::dispose(std::move(owned)); });
    }
  }

  EventLoop& loop;
  std::unique_ptr<rpc::ClientCore> owned;
  rpc::ClientCore& core;  ///< Still valid in the handlers that dispose() runs.
};

namespace {

using detail::LoopAccess;
using detail::on_loop;

/// What a blocked thread waits for. It must not touch the client, which may be destroyed meanwhile.
template <typename Value>
class Awaited : public std::enable_shared_from_this<Awaited<Value>> {
 public:
  explicit Awaited(EventLoop& loop) : loop_(loop) {}

  Function<void(Result<Value>)> handler() {
    return [self = this->shared_from_this()](Result<Value> outcome) {
      self->outcome_.emplace(std::move(outcome));
      LoopAccess::loop_lock(self->loop_).signal(self->latch_);
    };
  }

  /// On the loop only.
  bool has_ended() const { return latch_.is_set(); }

  Result<Value> wait() {
    LoopAccess::await(loop_, latch_);
    return std::move(*outcome_);
  }

 private:
  EventLoop& loop_;
  detail::LoopLock::Latch latch_;
  std::optional<Result<Value>> outcome_;
};

Error would_block_loop() {
  return {ErrorCode::invalid_argument, EDEADLK,
          "a callback of the loop cannot wait for the loop; use the form that takes a handler"};
}

}  // namespace

Client::Client(EventLoop& loop, const Url& server, ClientOptions options)
    : state_(std::make_unique<detail::ClientState>(loop, server, std::move(options))) {}

Client::Client(Client&& other) noexcept = default;
Client& Client::operator=(Client&& other) noexcept = default;

Client::~Client() {
  // Close before `state_` is destroyed, because the handlers of cancelled calls may call the
  // client.
  if (state_) {
    state_->close();
  }
}

void Client::connect(Function<void(Result<void>)> on_done) {
  on_loop(state_->loop, [&] { state_->core.connect(std::move(on_done)); });
}

Result<void> Client::connect_and_wait() {
  if (state_->loop.on_owner_thread()) {
    return would_block_loop();
  }
  const auto awaited = std::make_shared<Awaited<void>>(state_->loop);
  connect(awaited->handler());
  return awaited->wait();
}

CallId Client::call(Call call, ReplyHandler on_reply) {
  return on_loop(state_->loop,
                 [&] { return state_->core.call(std::move(call), std::move(on_reply)); });
}

Result<Reply> Client::call_and_wait(Call call, const std::stop_token& stop) {
  EventLoop& loop = state_->loop;
  rpc::ClientCore& core = state_->core;
  if (loop.on_owner_thread()) {
    return would_block_loop();
  }
  const auto awaited = std::make_shared<Awaited<Reply>>(loop);
  if (stop.stop_requested()) {
    if (call.on_settled) {
      loop.run_and_wait(std::move(call.on_settled));
    }
    return Error{ErrorCode::cancelled, ECANCELED, "the call was cancelled before it was sent"};
  }
  const CallId id = this->call(std::move(call), awaited->handler());
  const std::stop_callback on_stop(stop, [&] {
    loop.post([&core, awaited, id] {
      // Closing the client ends its calls, so while this one has not ended the core is there.
      if (!awaited->has_ended()) {
        core.cancel(id);
      }
    });
  });
  return awaited->wait();
}

void Client::cancel(CallId id) {
  on_loop(state_->loop, [&] { state_->core.cancel(id); });
}

bool Client::replace_arguments(CallId id, Message arguments) {
  return on_loop(state_->loop,
                 [&] { return state_->core.replace_arguments(id, std::move(arguments)); });
}

void Client::reconnect() {
  on_loop(state_->loop, [&] { state_->core.reconnect(); });
}

void Client::serve(Program program) {
  on_loop(state_->loop, [&] { state_->core.serve(std::move(program)); });
}

void Client::watch(ConnectionWatcher watcher) {
  on_loop(state_->loop, [&] { state_->core.watch(std::move(watcher)); });
}

ClientStatus Client::status() const {
  return on_loop(state_->loop, [&] { return state_->core.status(); });
}

}  // namespace rpcrdma
