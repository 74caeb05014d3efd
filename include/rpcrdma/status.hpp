#pragma once

// Snapshots: plain values that their holder owns, and may take to any thread.

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rpcrdma/address.hpp"
#include "rpcrdma/export.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/scheduler.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma {

/// Names a connection in logs and status. No two in one client or server share an id.
using ConnectionId = std::uint64_t;

enum class ConnectionState : std::uint8_t {
  idle,        ///< Closed because nothing needs it; the next call opens it.
  connecting,  ///< Wanted and not open. Another attempt is running or scheduled.
  connected,
};

RPCRDMA_EXPORT std::string_view to_string(ConnectionState state) noexcept;

/// What a client with several paths uses one of them for.
enum class PathUse : std::uint8_t {
  active,     ///< It takes its share of calls whenever it is open.
  probation,  ///< It has failed, and is passed over until it has stayed healthy for a while.
  standby,    ///< The fallback, while RDMA works.
};

RPCRDMA_EXPORT std::string_view to_string(PathUse use) noexcept;

/// One of the shortages that make work queue, such as `credit` or `buffer`.
struct WaitStatus {
  std::string name;
  std::size_t waiting = 0;  ///< Now.
  std::uint64_t total = 0;  ///< Since the connection opened.
};

/// How long one step of opening a connection on an RDMA device took.
struct SetupStep {
  std::string name;  ///< Such as `resolve_route` or `create_qp`.
  Duration duration{};
};

struct ConnectionStatus {
  ConnectionId id = 0;
  ConnectionState state = ConnectionState::idle;
  Transport transport = Transport::rdma;
  Address peer;
  Address local;

  // What was negotiated. On `tcp`, only `slots` applies.
  std::string device;
  std::string memreg;
  std::uint32_t slots = 0;        ///< The credit grant: calls that may be in flight now.
  std::uint32_t read_depth = 0;   ///< RDMA Reads that the server may have in flight.
  std::uint32_t inline_size = 0;  ///< The inline threshold for what this end sends.

  std::size_t in_flight = 0;
  std::vector<WaitStatus> waits;

  // A client's connections only.
  std::uint64_t reconnects = 0;
  std::string last_error;
  std::optional<Duration> outage;        ///< How long it has been wanted and not open or answering.
  std::optional<Duration> next_attempt;  ///< Time until the next attempt starts.
  PathUse use = PathUse::active;
  std::uint64_t answered = 0;  ///< Calls, on this connection and those that it replaces.

  // On `rdma` only.
  std::string gid;               ///< Of the local port. iWARP has none.
  std::string link;              ///< `InfiniBand`, `RoCE v1`, `RoCE v2` or `iWARP`.
  std::vector<SetupStep> setup;  ///< In the order in which they ran.

  std::size_t thread = 0;  ///< Which of a server's threads has the connection, counting from 0.
};

/// What the log's events of the same names tell, for programs.
struct ConnectionEvent {
  enum class Kind : std::uint8_t {
    connected,
    closed,
    connect_failed,  ///< One attempt of a client.
  };

  Kind kind = Kind::connected;
  ConnectionStatus connection;

  // Unless it is `connected`:
  std::string_view reason;  ///< The log's stable word, such as `idle`. It never dangles.
  int number = 0;           ///< An errno value, positive, or 0 if nothing went wrong.
  std::string message;      ///< For people.
};

/// Runs on the loop, for each event in order. It hears nothing once its client or server is
/// destroyed, and may do that itself.
using ConnectionWatcher = Function<void(const ConnectionEvent&)>;

/// Memory registered with RDMA devices, or standing in for that on `softrdma`.
struct MemoryStatus {
  std::size_t registered = 0;
  std::size_t in_use = 0;  ///< The part of it that calls hold.

  /// How many bulk items in registered() buffers were given to the device with no copy.
  std::uint64_t in_place = 0;
};

/// How long calls took, on a fixed scale whose bounds double from 8 µs to 67 s.
struct LatencyHistogram {
  static constexpr std::size_t kBounds = 24;

  /// For a bucket below kBounds. The last bucket, number kBounds, has no bound.
  static constexpr Duration upper_bound(std::size_t bucket) noexcept {
    return std::chrono::microseconds(std::int64_t{8} << bucket);
  }

  /// Each counts the calls that took longer than the bound before it, and no longer than its own.
  std::array<std::uint64_t, kBounds + 1> counts{};
  std::chrono::duration<double> sum{};
};

/// The calls of one procedure that have ended. A client times a call from when it is made until
/// its caller is told, outages included. A server times it from its handler's start to its answer,
/// and leaves out duplicates and calls of what it does not serve.
struct ProcedureStatus {
  /// Procedures that are first called after this many others are not listed.
  static constexpr std::size_t kMaxListed = 256;

  std::uint32_t program = 0;
  std::uint32_t version = 0;
  std::uint32_t procedure = 0;
  std::uint64_t calls = 0;
  std::uint64_t errors = 0;          ///< Those of the calls that ended with no results.
  std::uint64_t argument_bytes = 0;  ///< As plain XDR: with bulk data, and without RPC headers.
  std::uint64_t result_bytes = 0;
  LatencyHistogram latency;
};

struct ClientStatus {
  std::vector<ConnectionStatus> connections;
  std::size_t waiting = 0;  ///< Calls that have not ended, sent or not.
  std::uint64_t calls = 0;
  std::uint64_t replayed = 0;
  MemoryStatus memory;
  std::vector<ProcedureStatus> procedures;  ///< By program, version and procedure.
  bool on_fallback = false;                 ///< Calls go by `tcp` because RDMA does not work.
  std::uint64_t fallbacks = 0;              ///< How often the fallback has begun.
};

struct ListenerStatus {
  Url url;  ///< With the real port, if 0 was asked for.
  bool listening = false;
  std::string problem;  ///< Why it is not listening. The server keeps trying.
};

struct ServerStatus {
  std::vector<ListenerStatus> listeners;
  std::vector<ConnectionStatus> connections;
  std::uint64_t calls = 0;
  std::uint64_t duplicates = 0;  ///< Retransmissions that the duplicate request cache absorbed.
  MemoryStatus memory;
  std::vector<ProcedureStatus> procedures;  ///< By program, version and procedure.
  std::size_t threads = 1;
};

}  // namespace rpcrdma
