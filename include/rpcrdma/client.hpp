#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "rpcrdma/address.hpp"
#include "rpcrdma/call.hpp"
#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/export.hpp"
#include "rpcrdma/log.hpp"
#include "rpcrdma/memory.hpp"
#include "rpcrdma/program.hpp"
#include "rpcrdma/status.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma {

namespace detail {
struct ClientState;
}

using CallId = std::uint64_t;

/// Lets a client carry on for one whose process has ended, and retransmit its calls by Call::xid.
struct ClientLineage {
  /// Random, and the same for each client of the line. Our server's duplicate request cache knows a
  /// client with several paths by it.
  std::array<std::uint64_t, 2> id{};

  /// Higher than any predecessor's. Our server then closes their connections.
  std::uint32_t generation = 0;

  /// Where the predecessor reached the server. The client keeps to that address
  /// for as long as the server's name has it.
  Address peer;
};

/// Durations must be positive.
struct ClientOptions {
  std::shared_ptr<Logger> logger;  ///< None means no log.
  AddressFamily family = AddressFamily::any;

  /// Connect from a port below 1024 where the process may. On `rdma`, only if one is free.
  bool reserved_port = false;

  /// The IP traffic class, which lossless RoCE sorts traffic by.
  std::optional<std::uint8_t> traffic_class;

  MemoryRegistration memory_registration = MemoryRegistration::automatic;

  /// The most memory to register. On an RDMA device, RLIMIT_MEMLOCK lowers it.
  std::size_t memory_budget = std::size_t{64} << 20;

  /// A call unanswered for this long is retransmitted on a new connection. Each further wait is
  /// longer by the same amount, up to ten minutes: `timeo` in nfs(5).
  Duration reply_timeout = std::chrono::seconds(60);

  /// With a value, a call ends as `timed_out` once it has waited as long as its first try and this
  /// many more would take: `soft` and `retrans` in nfs(5). With none it waits for ever: `hard`.
  std::optional<std::uint32_t> max_retries;

  /// A path that carries nothing for this long, not even probes below RPC, is dropped and reopened.
  /// A server that is only slow never trips it.
  Duration silence_timeout = std::chrono::seconds(5);

  /// A connection unused for this long is closed. The next call reopens it.
  Duration idle_timeout = std::chrono::minutes(5);

  /// Runs on each new connection, before any call is retransmitted ("replayed"). Until it runs
  /// `resume`, only calls marked `ahead_of_replay` go out. The `resume` of a connection that has
  /// since closed does nothing.
  Function<void(Task resume)> before_replay;

  /// How many connections to keep, up to Client::kMaxConnections: `nconnect` in nfs(5). They are
  /// spread over `hosts`, and over the addresses that a name has. Calls on several connections
  /// reach the server in no particular order.
  std::uint32_t connections = 1;

  /// Names or addresses of the one server, in place of the URL's. Each gets at least one
  /// connection, and those past Client::kMaxConnections are ignored.
  std::vector<std::string> hosts;

  /// With a value, calls go by `tcp` to this port of the same hosts while RDMA does not work.
  std::optional<std::uint16_t> fallback_port;

  /// Runs on each new connection, before `before_replay`. Until `verdict` is called, the connection
  /// carries only calls that name it in Call::connection. An error closes the connection, and its
  /// path is tried again later. Call `verdict` on the loop; it does nothing once its connection has
  /// closed.
  Function<void(const ConnectionStatus&, Function<void(Result<void>)> verdict)> vet_connection;

  /// Lets the device reorder its writes to memory, which on some processors doubles its speed.
  bool relaxed_ordering = true;

  std::optional<ClientLineage> lineage;

  /// Runs when a connection that has been open closes, for any reason. It must not call the client.
  Task on_connection_lost;
};

/// Makes calls to one server. A call belongs to the client and not to a connection: a lost
/// connection is reopened, and the calls that were waiting are retransmitted with the same XIDs.
///
/// Any thread may call it or destroy it, and so may its loop's callbacks. Other threads wait for
/// the loop's turn, so another loop's callbacks must use EventLoop::post instead. Nothing may enter
/// it while it is destroyed, except its own callbacks. Calls that are blocked in it then end.
class RPCRDMA_EXPORT Client {
 public:
  /// The most calls that may be waiting. Further ones end as `overloaded`.
  static constexpr std::size_t kMaxWaitingCalls = 65536;
  static constexpr std::uint32_t kMaxConnections = 16;

  /// Opens nothing yet: connect() or the first call does.
  Client(EventLoop& loop, const Url& server, ClientOptions options = {});
  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;

  /// Closes the connection. Calls that are waiting end as `cancelled`, before this returns.
  ~Client();

  /// Tries each of the server's addresses once and reports the outcome within ten seconds. Use it
  /// to tell a wrong address from an outage; a call just keeps trying. One open path is success.
  void connect(Function<void(Result<void>)> on_done);

  CallId call(Call call, ReplyHandler on_reply);

  /// These block, and drive the loop if no other thread is running it. From one of the loop's own
  /// callbacks they fail as `invalid_argument`. A request to `stop` cancels the call.
  Result<void> connect_and_wait();
  Result<Reply> call_and_wait(Call call, const std::stop_token& stop = {});

  /// Ends the call as `cancelled`, soon and not inside this function, unless it ends first.
  void cancel(CallId id);

  /// Changes what a waiting call will carry when it is next sent. Returns false if it has ended.
  bool replace_arguments(CallId id, Message arguments);

  /// Drops each connection and opens a fresh one, which is trusted at once (see
  /// PathUse::probation). No call is lost.
  ///
  /// A client keeps to the address that first worked for as long as the server's name has it. Asked
  /// to reconnect during an outage, it also tries the name's other addresses of the same family.
  void reconnect();

  /// Answers calls in the reverse direction (RFC 8167). Add each version of a program once.
  void serve(Program program);

  /// Replaces any earlier watcher.
  void watch(ConnectionWatcher watcher);

  ClientStatus status() const;

 private:
  std::unique_ptr<detail::ClientState> state_;
};

}  // namespace rpcrdma
