#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "client/core/types.hpp"
#include "client/rpc/network.hpp"
#include "client/rpc/saved_call.hpp"

namespace rpcrdma::client {

/// An RPC client for coroutines.
class AsyncRpcClient {
 public:
  /// A call that is made when it is awaited. It lives in its caller's coroutine frame.
  class [[nodiscard]] PendingCall {
   public:
    PendingCall(AsyncRpcClient& owner, Call&& call, Interruption* interruption)
        : owner_(owner), call_(std::move(call)), interruption_(interruption) {}

    bool await_ready() const noexcept { return owner_.closed() || interrupted(interruption_); }
    void await_suspend(std::coroutine_handle<> waiter);
    Result<Reply> await_resume();

   private:
    AsyncRpcClient& owner_;
    Call call_;
    Interruption* interruption_;
    std::optional<Result<Reply>> reply_;
  };

  AsyncRpcClient(const RpcEnvironment& network, Url server, ClientOptions options,
                 Journal& journal = Journal::none());

  const Url& server() const noexcept { return server_; }
  const Scheduler& clock() const noexcept { return clock_; }
  Journal& journal() const noexcept { return journal_; }
  bool closed() const noexcept { return !client_; }

  Async<Result<void>> connect();

  /// An interruption cancels the call. The fence, if any, is kept until the call is settled, and
  /// such a call sends data from Journal::allocate() with no copy.
  PendingCall call(Call call, Interruption* interruption = nullptr, Fence fence = nullptr);

  /// Sends the calls that a predecessor left unsettled, in the background, and then tells the
  /// journal. Until then, make no call that they must not overtake.
  void settle_inherited_calls();

  /// Waits for that. On a soft mount it times out as a call would.
  AsyncResult<void> await_settled(Interruption* interruption) {
    return journal_.await_settled(interruption, soft_timeout_);
  }

  /// An XID for a call that is to be saved.
  std::uint32_t next_xid() noexcept { return ++last_xid_; }

  /// As Client::call, for callers that are not coroutines. The client must not be closed.
  void call_then(Call call, ReplyHandler on_reply) {
    client_->call(std::move(call), std::move(on_reply));
  }

  /// Waits before a retry. An interruption or close() cuts it short.
  Async<void> pause(Interruption* interruption, Duration delay);

  /// Ends every call as `cancelled`, now and from now on.
  void close();

  /// Answers the server's calls.
  void serve(Program program) { client_->serve(std::move(program)); }

  /// As ClientOptions::on_connection_lost.
  void on_connection_lost(Task task) { on_connection_lost_ = std::move(task); }

  using Verdict = Function<void(Result<void>)>;
  using Vetter = Function<void(const ConnectionStatus&, Verdict)>;

  /// From now on `vetter` is the client's ClientOptions::vet_connection. Until then, calls use one
  /// connection, which is not vetted. Any other connections wait, and are passed to `vetter` by
  /// this call.
  void vet_connections(Vetter vetter);

  /// The connection that calls use until vet_connections(), if it is open.
  std::optional<ConnectionStatus> first_connection() const;

  ClientStatus status() const { return client_ ? client_->status() : ClientStatus{}; }
  void reconnect();

 private:
  struct Unvetted {
    ConnectionStatus connection;
    Verdict verdict;
  };

  Async<void> settle(InheritedCall inherited, std::shared_ptr<Receipt> receipt, Fence fence);
  ClientOptions with_lineage(ClientOptions options);
  void vet(const ConnectionStatus& connection, Verdict verdict);
  std::size_t in_place_limit(const ConnectionStatus& newest) const;
  std::optional<ConnectionStatus> find_open(ConnectionId id) const;

  const Scheduler& clock_;
  Url server_;
  std::size_t memory_budget_;
  std::optional<Duration> soft_timeout_;
  Journal& journal_;
  Record saved_peer_;
  std::size_t in_place_limit_ = 0;
  std::uint32_t last_xid_ = 0;
  TaskGroup settling_;
  Condition closing_;
  Vetter vetter_;
  Task on_connection_lost_;
  ConnectionId first_connection_ = 0;
  std::vector<Unvetted> unvetted_;  ///< At most one for each path.
  std::unique_ptr<RpcClient> client_;
};

}  // namespace rpcrdma::client
