#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "rpcrdma/call.hpp"
#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/export.hpp"
#include "rpcrdma/log.hpp"
#include "rpcrdma/program.hpp"
#include "rpcrdma/status.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma {

namespace detail {
struct ServerState;
}

/// Durations must be positive.
struct ServerOptions {
  static constexpr std::size_t kMaxThreads = 1024;

  std::shared_ptr<Logger> logger;  ///< None means no log.

  /// The IP traffic class, which lossless RoCE sorts traffic by.
  std::optional<std::uint8_t> traffic_class;

  /// The most memory to register for each of `rdma` and `softrdma`. On an RDMA device,
  /// RLIMIT_MEMLOCK lowers it. Threads split it evenly, and a transport uses only as many of them
  /// as can have 64 MiB each.
  std::size_t memory_budget = std::size_t{256} << 20;

  /// A client whose path carries nothing for this long, not even probes below RPC, is dropped.
  Duration silence_timeout = std::chrono::seconds(20);

  /// One address may have a quarter of the connections, or 1,024 if that is more. See
  /// docs/reference/limits.md.
  std::size_t max_connections = 4096;

  /// Lets the device reorder its writes to memory, which on some processors doubles its speed.
  bool relaxed_ordering = true;

  /// Whether replies may use Send With Invalidate (RFC 8797). With no value they do, except on the
  /// makes of device that are known to fail it. A device that fails it stops using it either way.
  std::optional<bool> remote_invalidation;

  /// How many loops serve connections: the one that the server is given, and others that it runs on
  /// threads of its own. Each connection stays on one, and those of one address get different ones.
  ///
  /// With more than one, the same handlers, watcher and logger run on several threads at once. Of
  /// the server's methods, its callbacks may then use only call() and stop(), and may not destroy
  /// it. A `run_once` call still runs once, on whichever loop its retransmissions arrive.
  std::size_t threads = 1;
};

/// Stores one entry of the duplicate request cache, in place of the last record with the same slot
/// number. See Server::record_replies.
using ReplyRecorder = Function<void(std::size_t slot, std::span<const std::byte> record)>;

struct RestoredReplies {
  std::size_t restored = 0;
  std::size_t expired = 0;
  std::size_t unreadable = 0;  ///< Damaged, or from a later release.
};

/// Answers calls. Every listener offers every program.
///
/// Any thread may call it or destroy it, and so may its loop's callbacks. Other threads wait for
/// the loop's turn, so another loop's callbacks must use EventLoop::post instead.
class RPCRDMA_EXPORT Server {
 public:
  explicit Server(EventLoop& loop, ServerOptions options = {});
  Server(Server&& other) noexcept;
  Server& operator=(Server&& other) noexcept;

  /// Closes every connection at once, and no handler gets a call afterwards. Replies to requests
  /// that are still held go nowhere.
  ~Server();

  /// Add each version of a program once, before the loop can deliver a call to it.
  void serve(Program program);

  /// Takes every call for a program that serve() was not given, as a proxy does. Call it once. Here
  /// `run_once` looks for retransmissions only on a connection whose first call was to procedure 0,
  /// which is how a Client that has calls to retransmit begins.
  void serve_others(Procedure procedure);

  /// The host must be a numeric address: `0.0.0.0` for all of IPv4, `::` for all of IPv6 (and no
  /// IPv4). Port 0 picks a free one. A device or address that does not exist yet is no error: the
  /// status says so, and the listener starts when it appears, and again whenever it comes back.
  Result<ListenerStatus> listen(const Url& url);

  /// Stops listening and taking calls for good, lets running ones answer for at most `timeout`,
  /// closes every connection and runs `on_stopped`, unless the server is destroyed first.
  void stop(Duration timeout, Task on_stopped);

  /// Calls a client in the reverse direction (RFC 8167). The call ends with its connection, as
  /// `unreachable`, and is never sent again. This never waits, and `on_reply` runs on the
  /// connection's loop.
  void call(ConnectionId connection, Call call, ReplyHandler on_reply);

  /// Replaces any earlier watcher. It hears of a connection before any handler gets a call from it.
  void watch(ConnectionWatcher watcher);

  ServerStatus status() const;

  /// Lets the duplicate request cache (the replies to `run_once` calls) outlive this server. Call
  /// it once, before the loop can deliver a call. `earlier` has what the last server recorded, by
  /// slot; a record may be empty, or have bytes after its end. Pass no records after the machine
  /// has restarted.
  ///
  /// `recorder` runs inside Request::reply, before the reply is sent: so on several threads at
  /// once, and after the server is gone if a request outlives it. Slots count from 0 and are
  /// reused, so there are no more than the replies that are kept (65,536), the calls that run and
  /// 64 for each thread.
  ///
  /// Once no call runs, stop() then waits only a moment for replies that are still on their way.
  RestoredReplies record_replies(std::span<const std::span<const std::byte>> earlier,
                                 ReplyRecorder recorder);

 private:
  std::unique_ptr<detail::ServerState> state_;
};

}  // namespace rpcrdma
