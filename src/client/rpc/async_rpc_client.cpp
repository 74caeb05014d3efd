#include "client/rpc/async_rpc_client.hpp"

#include <algorithm>

#include "support/lock_limit.hpp"

namespace rpcrdma::client {
namespace {

/// More than write-behind and its blocked writers ever hold.
constexpr std::size_t kMostInPlace = std::size_t{192} << 20;

/// Awaits RpcClient::connect.
struct PendingConnect {
  bool await_ready() const noexcept { return false; }
  void await_suspend(std::coroutine_handle<> waiter) {
    client.connect([this, waiter](Result<void> result) {
      outcome = std::move(result);
      waiter.resume();
    });
  }
  Result<void> await_resume() { return std::move(outcome); }

  RpcClient& client;
  Result<void> outcome;
};

}  // namespace

AsyncRpcClient::AsyncRpcClient(const RpcEnvironment& network, Url server, ClientOptions options)
    : clock_(network.scheduler),
      server_(std::move(server)),
      memory_budget_(options.memory_budget),
      write_memory_(network.scheduler),
      closing_(network.scheduler) {
  options.vet_connection = [this](const ConnectionStatus& connection, Verdict verdict) {
    if (connection.transport != Transport::tcp) {
      write_memory_.set_limit(in_place_limit(connection));
    }
    vet(connection, std::move(verdict));
  };
  client_ = network.make_client(server_, std::move(options));
}

/// Only with windows is a range registered once. Other modes would register it for each call, which
/// is slower than the copy. So would a range that does not fit in the library's share for such
/// memory, 3/8 of the budget, in which each path may register it anew.
std::size_t AsyncRpcClient::in_place_limit(const ConnectionStatus& newest) const {
  const std::string_view windows = to_string(MemoryRegistration::windows);
  std::size_t paths = 0;
  bool all_have_windows = newest.memreg == windows;
  for (const ConnectionStatus& path : status().connections) {
    if (path.transport != Transport::tcp) {
      ++paths;
      all_have_windows &= path.state != ConnectionState::connected || path.memreg == windows;
    }
  }
  std::size_t budget = memory_budget_;
  if (const auto lockable = lock_limit(); lockable && newest.transport == Transport::rdma) {
    budget = std::min<std::size_t>(budget, *lockable / 2);  // The queues take some too.
  }
  return all_have_windows ? std::min(budget / 3, kMostInPlace) / std::max<std::size_t>(paths, 1)
                          : 0;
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
  PendingConnect connected{*client_};
  co_return co_await connected;
}

AsyncRpcClient::PendingCall AsyncRpcClient::call(Call call, Interruption* interruption,
                                                 Fence fence) {
  if (fence) {
    // The client may retransmit a call until it is settled, long after its caller has given up. The
    // data's slot must not be reused before that.
    Buffer slot;
    if (call.arguments.bulk.size() == 1) {
      Buffer& data = call.arguments.bulk.front().data;
      if (Buffer marked = write_memory_.in_place(data); !marked.empty()) {
        slot = std::exchange(data, std::move(marked));
      }
    }
    call.on_settled = [held = std::move(fence), kept = std::move(slot)]() mutable {
      kept = {};
      held.reset();
    };
  }
  return {*this, std::move(call), interruption};
}

void AsyncRpcClient::PendingCall::await_suspend(std::coroutine_handle<> waiter) {
  const CallId id = owner_.client_->call(std::move(call_), [this, waiter](Result<Reply> reply) {
    if (interruption_ != nullptr) {
      interruption_->on_request({});
    }
    reply_.emplace(std::move(reply));
    waiter.resume();
  });
  if (interruption_ != nullptr) {
    interruption_->on_request([&owner = owner_, id] { owner.client_->cancel(id); });
  }
}

Result<Reply> AsyncRpcClient::PendingCall::await_resume() {
  if (!reply_) {
    return Error{ErrorCode::cancelled, ECANCELED, "the call was cancelled"};
  }
  return std::move(*reply_);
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
