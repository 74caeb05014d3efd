#pragma once

// Every record that clients and servers write about their connections. docs/reference/logs.md lists
// them, and users rely on each event and field name.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "lib/base/fault.hpp"
#include "lib/transport/channel.hpp"
#include "rpcrdma/log.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::rpc {

struct Recovery {
  Duration outage{};
  std::uint64_t attempts = 0;
  std::size_t replayed = 0;
  bool needs_answer = false;  ///< The outage goes on until answered() is called.
};

class ConnectionLog {
 public:
  /// `lost` is the `outage` field of a client's records. If it is empty, they have no such field.
  ConnectionLog(Scheduler& scheduler, std::shared_ptr<Logger> logger, transport::Role role,
                std::string lost = "server")
      : scheduler_(scheduler), logger_(std::move(logger)), role_(role), lost_(std::move(lost)) {}

  void connected(const ConnectionStatus& connection, const std::optional<Recovery>& recovery);
  void answered(const ConnectionStatus& connection);

  /// `is_missed` says that the close begins an outage. On a client, it means that the client is
  /// reconnecting. On a server, it means that the connection carried a call, and so was no mere
  /// port probe.
  void closed(const ConnectionStatus& connection, const Fault& fault, bool is_missed);

  /// `outage` is absent if the failure is final, and goes to someone who asked to connect.
  void connect_failed(const ConnectionStatus& connection, const Url& server, const Fault& fault,
                      const std::optional<Recovery>& outage);

  /// A server could not take a connection. A peer can cause these at will, so they are
  /// rate-limited.
  void accept_failed(const ConnectionStatus& connection, const Fault& fault);

  /// One call failed and its connection lives on. Rate-limited.
  void call_failed(const ConnectionStatus& connection, transport::Xid xid, const std::string& call,
                   const std::string& cause);

  // For a client with several paths.
  void path_restored(const ConnectionStatus& connection, Duration healthy_for);
  void server_lost(Duration gap, std::size_t waiting, const Fault& fault);
  void server_back(const ConnectionStatus& connection);  ///< Logs only if the server was lost.
  void fallback_began(const ConnectionStatus& standby, Transport failed, const Fault& fault);
  void fallback_ended(const ConnectionStatus& trusted);

  void listening(const Url& url);
  void listen_failed(const Url& url, const Fault& fault, LogLevel level);

 private:
  /// Something that was logged as lost. Every record about it has its `outage` and `outage_ms`.
  struct Outage {
    explicit Outage(Scheduler& scheduler) : began(scheduler.now()), reminder(scheduler) {}

    TimePoint began;
    Timer reminder;
  };

  /// How much of one event has been logged in the current period.
  struct RateLimit {
    explicit RateLimit(Scheduler& scheduler) : period(scheduler) {}

    std::int64_t used = 0;
    LogLevel highest = LogLevel::debug;
    Timer period;
  };

  /// Makes the record part of the outage, which begins now unless it has already begun. The
  /// reminder, if there is one, is logged from time to time until it ends.
  void note_loss(LogRecord& record, const std::string& lost, std::optional<LogRecord> reminder);
  void note_return(LogRecord& record, const std::string& lost);
  void remind_later(const std::string& lost, LogRecord reminder);
  void note_departure(LogRecord& closed, const ConnectionStatus& connection, bool is_missed);

  /// How long the server has been lost, which is at least as long as the latest `gap`.
  Duration server_lost_for(Duration gap);

  void write(LogRecord record);
  void write_rate_limited(LogRecord record);
  std::string subject(const ConnectionStatus& connection) const;

  Scheduler& scheduler_;
  std::shared_ptr<Logger> logger_;
  transport::Role role_;
  std::string lost_;

  std::map<std::string, Outage> outages_;            ///< By what is lost.
  std::map<std::string, std::size_t> open_by_host_;  ///< A server's connections.
  std::map<std::string, RateLimit> rate_limits_;     ///< By event.
};

/// The fault as users of the library get it, with a remedy where the fault does not bring its own.
Error connect_error(const Url& server, const Fault& fault);

}  // namespace rpcrdma::rpc
