#include "rpc/connection_log.hpp"

#include <fmt/core.h>

#include "base/wording.hpp"

namespace rpcrdma::rpc {
namespace {

constexpr int kRation = 20;
constexpr Duration kRationPeriod = std::chrono::seconds(10);

LogField number(const char* name, std::uint64_t value) {
  return {name, static_cast<std::int64_t>(value)};
}

LogRecord about(const ConnectionStatus& connection, LogLevel level, const char* event,
                std::string message) {
  return {level,
          event,
          std::move(message),
          {number("conn", connection.id),
           {"peer", connection.peer.to_string()},
           {"local", connection.local.to_string()},
           {"transport", std::string(to_string(connection.transport))}}};
}

void add_fault(LogRecord& record, const Fault& fault) {
  record.fields.push_back({"errno", -fault.number});
  record.fields.push_back({"reason", std::string(to_string(fault.reason))});
}

void add_outage(LogRecord& record, const Recovery& recovery) {
  record.fields.push_back({"outage_ms", recovery.outage / std::chrono::milliseconds(1)});
  record.fields.push_back(number("attempts", recovery.attempts));
}

/// Whether nothing went wrong, and nobody was left waiting.
bool is_harmless(const Fault& fault, std::size_t in_flight) {
  return fault.reason == Reason::idle || fault.reason == Reason::shutdown ||
         fault.reason == Reason::requested ||
         (fault.reason == Reason::peer_closed && in_flight == 0);
}

std::string remedy(const Url& server, Reason reason) {
  switch (reason) {
    case Reason::refused:
      return fmt::format("; check the port, and that the server is running and listens for {}",
                         to_string(server.transport));
    case Reason::rejected:
    case Reason::peer_closed:
    case Reason::peer_reset:
      return fmt::format("; check that the port serves {}, and see the server's log",
                         to_string(server.transport));
    case Reason::timeout:
      return "; check the address and port, the link and any firewall";
    case Reason::no_route:
      return "; check the address, the link and the routes";
    case Reason::name_lookup:
      return "; check the name, or give an address";
    default:
      return "";
  }
}

Url without_path(Url url) {
  url.path.clear();
  return url;
}

}  // namespace

Error connect_error(const Url& server, const Fault& fault) {
  const bool has_remedy = fault.detail.find(';') != std::string::npos;
  return {fault.reason == Reason::no_device ? ErrorCode::no_device : ErrorCode::unreachable,
          fault.number,
          fmt::format("cannot connect to {}: {}{}", without_path(server).to_string(), fault.detail,
                      has_remedy ? "" : remedy(server, fault.reason))};
}

std::string ConnectionLog::subject(const ConnectionStatus& connection) const {
  return fmt::format("connection {} {}", role_ == transport::Role::client ? "to" : "from",
                     connection.peer.to_string());
}

void ConnectionLog::connected(const ConnectionStatus& connection,
                              const std::optional<Recovery>& recovery) {
  std::string message = subject(connection);
  if (connection.transport == Transport::tcp) {
    message += fmt::format(" on tcp, slots {}", connection.slots);
  } else {
    message += fmt::format(" on {}, memreg {} slots {} ird {}", connection.device,
                           connection.memreg, connection.slots, connection.read_depth);
  }
  if (recovery) {
    message += fmt::format(
        "; back after {} and {}, {} sent again", spell_duration(recovery->outage),
        spell_count(recovery->attempts, "attempt"), spell_count(recovery->replayed, "call"));
  }
  LogRecord record = about(connection, LogLevel::info, "connected", std::move(message));
  record.fields.insert(record.fields.end(), {{"device", connection.device},
                                             {"memreg", connection.memreg},
                                             number("slots", connection.slots),
                                             number("ird", connection.read_depth),
                                             number("inline", connection.inline_size)});
  if (recovery) {
    add_outage(record, *recovery);
    record.fields.push_back(number("replayed", recovery->replayed));
  }
  write(std::move(record));
}

void ConnectionLog::closed(const ConnectionStatus& connection, const Fault& fault,
                           bool reconnecting) {
  std::string message = subject(connection) + " closed";
  message += fault.number == 0 ? "" : fmt::format(" ({})", -fault.number);
  message += ": " + fault.detail;
  if (reconnecting) {
    message += fmt::format("; {} waiting, reconnecting", spell_count(connection.in_flight, "call"));
  } else if (connection.in_flight > 0) {
    message += fmt::format("; {} unanswered", spell_count(connection.in_flight, "call"));
  }
  const LogLevel level = is_harmless(fault, connection.in_flight) ? LogLevel::info : LogLevel::warn;
  LogRecord record = about(connection, level, "closed", std::move(message));
  add_fault(record, fault);
  record.fields.push_back(number("in_flight", connection.in_flight));
  write(std::move(record));
}

void ConnectionLog::connect_failed(const ConnectionStatus& connection, const Url& server,
                                   const Fault& fault, const std::optional<Recovery>& outage) {
  std::string message = fmt::format("cannot connect to {} ({}): {}",
                                    without_path(server).to_string(), -fault.number, fault.detail);
  if (outage) {
    message +=
        fmt::format("; down for {}, {} waiting, still trying", spell_duration(outage->outage),
                    spell_count(connection.in_flight, "call"));
  }
  LogRecord record = about(connection, outage ? LogLevel::warn : LogLevel::info, "connect_failed",
                           std::move(message));
  add_fault(record, fault);
  record.fields.push_back(number("in_flight", connection.in_flight));
  if (outage) {
    add_outage(record, *outage);
  }
  write(std::move(record));
}

void ConnectionLog::accept_failed(const ConnectionStatus& connection, const Fault& fault) {
  // A client that overlaps its attempts abandons those that lose the race.
  const bool was_abandoned = fault.reason == Reason::peer_closed ||
                             fault.reason == Reason::peer_reset || fault.reason == Reason::rejected;
  LogRecord record =
      about(connection, was_abandoned ? LogLevel::info : LogLevel::warn, "connect_failed",
            fmt::format("{} failed ({}): {}", subject(connection), -fault.number, fault.detail));
  add_fault(record, fault);
  record.fields.push_back(number("in_flight", 0));
  write_rationed(std::move(record));
}

void ConnectionLog::call_failed(const ConnectionStatus& connection, transport::Xid xid,
                                const std::string& call, const std::string& cause) {
  LogRecord record = about(
      connection, LogLevel::error, "call_failed",
      fmt::format("{}: {} (xid {:#010x}) failed alone: {}", subject(connection), call, xid, cause));
  record.fields.push_back(number("xid", xid));
  write_rationed(std::move(record));
}

void ConnectionLog::listening(const Url& url) {
  write({LogLevel::info,
         "listening",
         "listening on " + url.to_string(),
         {{"url", url.to_string()}, {"transport", std::string(to_string(url.transport))}}});
}

void ConnectionLog::listen_failed(const Url& url, const Fault& fault, LogLevel level) {
  LogRecord record{
      level,
      "listen_failed",
      fmt::format("not listening on {} until this changes: {}", url.to_string(), fault.detail),
      {{"url", url.to_string()}, {"transport", std::string(to_string(url.transport))}}};
  add_fault(record, fault);
  write(std::move(record));
}

void ConnectionLog::write(LogRecord record) {
  if (logger_) {
    logger_->write(std::move(record));
  }
}

void ConnectionLog::write_rationed(LogRecord record) {
  if (const TimePoint now = scheduler_.now(); now - ration_renewed_ >= kRationPeriod) {
    ration_renewed_ = now;
    ration_used_ = 0;
  }
  if (ration_used_ == kRation) {
    ++suppressed_;
    return;
  }
  ++ration_used_;
  if (suppressed_ > 0) {
    record.message += fmt::format(" ({} like it went unlogged)", suppressed_);
    record.fields.push_back({"suppressed", std::exchange(suppressed_, 0)});
  }
  write(std::move(record));
}

}  // namespace rpcrdma::rpc
