#include "client/rpc/async_rpc_client.hpp"

#include <algorithm>

#include <random>
#include "client/rpc/remote_export.hpp"
#include "support/lock_limit.hpp"

namespace rpcrdma::client {
namespace {

/// More than write-behind and its blocked writers ever hold.
constexpr std::size_t kMostInPlace = std::size_t{192} << 20;

constexpr Duration kFirstSettlePause = std::chrono::milliseconds(2);
constexpr Duration kLongestSettlePause = std::chrono::seconds(1);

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

AsyncRpcClient::AsyncRpcClient(const RpcEnvironment& network, Url server, ClientOptions options,
                               Journal& journal)
    : clock_(network.scheduler),
      server_(std::move(server)),
      memory_budget_(options.memory_budget),
      soft_timeout_(total_timeout_of(options)),
      journal_(journal),
      settling_(network.scheduler),
      closing_(network.scheduler) {
  options.vet_connection = [this](const ConnectionStatus& connection, Verdict verdict) {
    if (connection.transport != Transport::tcp) {
      in_place_limit_ = in_place_limit(connection);
    }
    if (connection.transport == server_.transport) {
      journal_.save(saved_peer_, RecordKind::peer, connection.peer.host(), connection.peer.port());
    }
    vet(connection, std::move(verdict));
  };
  options.on_connection_lost = [this] {
    if (on_connection_lost_) {
      on_connection_lost_();
    }
  };
  client_ = network.make_client(server_, with_lineage(std::move(options)));
}

ClientOptions AsyncRpcClient::with_lineage(ClientOptions options) {
  if (const Arena* const arena = journal_.arena()) {
    saved_peer_ = journal_.inherit_one(RecordKind::peer);
    std::string host;
    std::uint16_t port = 0;
    saved_peer_.read(host, port);
    const ArenaHeader& header = arena->header();
    options.lineage = {{header.identity_high, header.identity_low},
                       header.workers - 1,
                       Address::parse(host, port).value_or(Address())};
    last_xid_ = std::random_device()();
  }
  return options;
}

void AsyncRpcClient::settle_inherited_calls() {
  journal_.set_settled(false);
  const Fence all(this, [&journal = journal_](void*) { journal.set_settled(true); });
  for (Record& record : journal_.inherit(RecordKind::call)) {
    InheritedCall inherited{std::move(record)};
    std::shared_ptr<Receipt> receipt = journal_.inherit_receipt(inherited.request());
    settling_.spawn(settle(std::move(inherited), std::move(receipt), all));
  }
}

Async<void> AsyncRpcClient::settle(InheritedCall inherited, std::shared_ptr<Receipt> receipt,
                                   Fence fence) {
  std::optional<Receipt::Outcome> outcome;
  for (Duration delay = kFirstSettlePause; !outcome && !closed();
       delay = std::min(2 * delay, kLongestSettlePause)) {
    Result<Reply> reply = co_await call(inherited.call(), nullptr, fence);
    if (reply) {
      outcome = inherited.judge(std::move(reply->results));
    } else if (const ErrorCode code = reply.error().code;
               code != ErrorCode::timed_out && code != ErrorCode::overloaded &&
               code != ErrorCode::invalid_argument) {  // The last: its XID is still in use.
      outcome = Receipt::Outcome::in_doubt;
    }
    if (!outcome) {
      co_await pause(nullptr, delay);
    }
  }
  receipt->note(outcome.value_or(Receipt::Outcome::in_doubt));
  inherited.saved.erase();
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
    // data's memory must not be reused before that.
    Buffer slot;
    if (call.arguments.bulk.size() == 1 && journal_.arena() != nullptr) {
      Buffer& data = call.arguments.bulk.front().data;
      if (Buffer marked = journal_.arena()->in_place(data, in_place_limit_); !marked.empty()) {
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
