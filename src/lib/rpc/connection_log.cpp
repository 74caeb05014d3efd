#include "lib/rpc/connection_log.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "support/wording.hpp"

namespace rpcrdma::rpc {
namespace {

constexpr int kRecordsPerPeriod = 20;
constexpr Duration kRateLimitPeriod = std::chrono::seconds(10);

/// Reminders come each time that an outage has doubled in length, within these bounds.
constexpr Duration kFirstReminder = std::chrono::minutes(1);
constexpr Duration kRarestReminder = std::chrono::hours(24);
constexpr std::size_t kMaxOutages = 4096;

/// A server that nobody waits for may be away this long, as for a restart, before that is trouble.
constexpr Duration kHarmlessAbsence = std::chrono::seconds(10);

constexpr const char* kLostRdma = "rdma";

std::string lost_client(const Address& peer) { return "client " + peer.host(); }
std::string lost_listener(const Url& url) { return "listener " + url.to_string(); }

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

void add_outage(LogRecord& record, const std::string& lost, Duration length) {
  if (lost.empty()) {
    return;
  }
  record.fields.push_back({"outage", lost});
  record.fields.push_back({"outage_ms", length / std::chrono::milliseconds(1)});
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

/// A path whose first attempt is still under way has no fault to report.
std::string cause_of(const Fault& fault) {
  return fault.detail.empty() ? "it has not answered" : fault.detail;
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
  message += connection.link.empty() ? "" : ", " + connection.link;
  message += connection.gid.empty() ? "" : " gid " + connection.gid;
  const Duration lost_for = recovery ? server_lost_for(recovery->outage) : Duration();
  if (recovery && recovery->needs_answer) {
    message += fmt::format("; {} sent again, and still no answer",
                           format_count(recovery->replayed, "call"));
  } else if (recovery) {
    message += fmt::format("; back after {} and {}, {} sent again", format_duration(lost_for),
                           format_count(recovery->attempts, "attempt"),
                           format_count(recovery->replayed, "call"));
  }
  LogRecord record = about(connection, LogLevel::info, "connected", std::move(message));
  record.fields.insert(record.fields.end(), {{"device", connection.device},
                                             {"memreg", connection.memreg},
                                             number("slots", connection.slots),
                                             number("ird", connection.read_depth),
                                             number("inline", connection.inline_size)});
  if (!connection.link.empty()) {
    record.fields.push_back({"link", connection.link});
  }
  if (!connection.gid.empty()) {
    record.fields.push_back({"gid", connection.gid});
  }
  if (role_ == transport::Role::server) {
    ++open_by_host_[connection.peer.host()];
    note_return(record, lost_client(connection.peer));
  } else if (recovery) {
    if (!recovery->needs_answer) {
      outages_.erase(lost_);
      add_outage(record, lost_, lost_for);
    }
    record.fields.push_back(number("attempts", recovery->attempts));
    record.fields.push_back(number("replayed", recovery->replayed));
  } else {
    note_return(record, lost_);  // Attempts had paused, since no call needed the server.
  }
  write(std::move(record));
}

void ConnectionLog::answered(const ConnectionStatus& connection) {
  LogRecord record = about(connection, LogLevel::info, "answered",
                           connection.peer.to_string() + " answers calls again");
  note_return(record, lost_);
  write(std::move(record));
}

void ConnectionLog::closed(const ConnectionStatus& connection, const Fault& fault, bool is_missed) {
  const bool reconnecting = is_missed && role_ == transport::Role::client;
  std::string message = subject(connection) + " closed";
  message += fault.number == 0 ? "" : fmt::format(" ({})", -fault.number);
  message += ": " + fault.detail;
  if (reconnecting) {
    message +=
        fmt::format("; {} waiting, reconnecting", format_count(connection.in_flight, "call"));
  } else if (connection.in_flight > 0) {
    message += fmt::format("; {} unanswered", format_count(connection.in_flight, "call"));
  }
  const LogLevel level = is_harmless(fault, connection.in_flight) ? LogLevel::info : LogLevel::warn;
  LogRecord record = about(connection, level, "closed", std::move(message));
  add_fault(record, fault);
  record.fields.push_back(number("in_flight", connection.in_flight));
  if (role_ == transport::Role::server) {
    note_departure(record, connection, is_missed);
  } else if (reconnecting) {
    note_loss(record, lost_, std::nullopt);  // Its failed attempts are the reminders.
  }
  write(std::move(record));
}

/// A server knows its clients by address alone, so one is lost when its last connection breaks.
void ConnectionLog::note_departure(LogRecord& closed, const ConnectionStatus& connection,
                                   bool is_missed) {
  const std::string host = connection.peer.host();
  const auto open = open_by_host_.find(host);
  if (open == open_by_host_.end() || --open->second > 0) {
    return;
  }
  open_by_host_.erase(open);
  if (is_missed && closed.level >= LogLevel::warn) {
    // The client may be switched off on purpose, so the reminders are only informational.
    note_loss(closed, lost_client(connection.peer),
              LogRecord{LogLevel::info,
                        "still_down",
                        fmt::format("client {} has not come back", host),
                        {{"peer", connection.peer.to_string()}}});
  }
}

void ConnectionLog::connect_failed(const ConnectionStatus& connection, const Url& server,
                                   const Fault& fault, const std::optional<Recovery>& outage) {
  std::string message = fmt::format("cannot connect to {} ({}): {}",
                                    without_path(server).to_string(), -fault.number, fault.detail);
  const Duration lost_for = outage ? server_lost_for(outage->outage) : Duration();
  if (outage) {
    message += fmt::format("; down for {}, {} waiting, still trying", format_duration(lost_for),
                           format_count(connection.in_flight, "call"));
  }
  const bool is_trouble = outage && (connection.in_flight > 0 || lost_for >= kHarmlessAbsence);
  LogRecord record = about(connection, is_trouble ? LogLevel::warn : LogLevel::info,
                           "connect_failed", std::move(message));
  add_fault(record, fault);
  record.fields.push_back(number("in_flight", connection.in_flight));
  if (outage) {
    add_outage(record, lost_, lost_for);
    record.fields.push_back(number("attempts", outage->attempts));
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
  write_rate_limited(std::move(record));
}

void ConnectionLog::call_failed(const ConnectionStatus& connection, transport::Xid xid,
                                const std::string& call, const std::string& cause) {
  LogRecord record = about(
      connection, LogLevel::error, "call_failed",
      fmt::format("{}: {} (xid {:#010x}) failed alone: {}", subject(connection), call, xid, cause));
  record.fields.push_back(number("xid", xid));
  write_rate_limited(std::move(record));
}

void ConnectionLog::path_restored(const ConnectionStatus& connection, Duration healthy_for) {
  write(about(connection, LogLevel::info, "path_restored",
              fmt::format("{} has been healthy for {}, and takes its share of calls again",
                          subject(connection), format_duration(healthy_for))));
}

void ConnectionLog::server_lost(Duration gap, std::size_t waiting, const Fault& fault) {
  if (outages_.contains(lost_)) {
    return;  // The connections since then were all refused.
  }
  LogRecord record{LogLevel::warn,
                   "server_lost",
                   fmt::format("no path reaches the server: {}; {} waiting, still trying",
                               cause_of(fault), format_count(waiting, "call")),
                   {number("in_flight", waiting)}};
  add_fault(record, fault);
  add_outage(record, lost_, server_lost_for(gap));
  write(std::move(record));
}

void ConnectionLog::server_back(const ConnectionStatus& connection) {
  if (outages_.contains(lost_)) {
    LogRecord record = about(connection, LogLevel::info, "server_back",
                             "the server is reached at " + connection.peer.to_string());
    note_return(record, lost_);
    write(std::move(record));
  }
}

void ConnectionLog::fallback_began(const ConnectionStatus& standby, Transport failed,
                                   const Fault& fault) {
  LogRecord record =
      about(standby, LogLevel::warn, "fallback_began",
            fmt::format("calls go to {} on tcp until {} works: {}", standby.peer.to_string(),
                        to_string(failed), cause_of(fault)));
  add_fault(record, fault);
  note_loss(record, kLostRdma, std::nullopt);
  write(std::move(record));
}

void ConnectionLog::fallback_ended(const ConnectionStatus& trusted) {
  LogRecord record = about(trusted, LogLevel::info, "fallback_ended",
                           fmt::format("calls leave tcp, and go to {} on {}",
                                       trusted.peer.to_string(), to_string(trusted.transport)));
  note_return(record, kLostRdma);
  write(std::move(record));
}

void ConnectionLog::listening(const Url& url) {
  LogRecord record{
      LogLevel::info,
      "listening",
      "listening on " + url.to_string(),
      {{"url", url.to_string()}, {"transport", std::string(to_string(url.transport))}}};
  note_return(record, lost_listener(url));
  write(std::move(record));
}

void ConnectionLog::listen_failed(const Url& url, const Fault& fault, LogLevel level) {
  LogRecord record{
      level,
      "listen_failed",
      fmt::format("not listening on {} until this changes: {}", url.to_string(), fault.detail),
      {{"url", url.to_string()}, {"transport", std::string(to_string(url.transport))}}};
  add_fault(record, fault);
  if (level >= LogLevel::warn) {
    note_loss(record, lost_listener(url),
              LogRecord{LogLevel::warn, "still_down", record.message, {{"url", url.to_string()}}});
  }
  write(std::move(record));
}

Duration ConnectionLog::server_lost_for(Duration gap) {
  TimePoint& began = outages_.try_emplace(lost_, scheduler_).first->second.began;
  const TimePoint now = scheduler_.now();
  began = std::min(began, now - gap);
  return now - began;
}

void ConnectionLog::note_loss(LogRecord& record, const std::string& lost,
                              std::optional<LogRecord> reminder) {
  if (outages_.size() == kMaxOutages && !outages_.contains(lost)) {
    return;
  }
  const Outage& outage = outages_.try_emplace(lost, scheduler_).first->second;
  add_outage(record, lost, scheduler_.now() - outage.began);
  if (reminder) {
    remind_later(lost, std::move(*reminder));
  }
}

void ConnectionLog::remind_later(const std::string& lost, LogRecord reminder) {
  Outage& outage = outages_.at(lost);
  const Duration delay =
      std::clamp(scheduler_.now() - outage.began, kFirstReminder, kRarestReminder);
  outage.reminder.start(delay, [this, lost, began = outage.began, held = std::move(reminder)] {
    LogRecord record = held;
    record.message += "; down for " + format_duration(scheduler_.now() - began);
    add_outage(record, lost, scheduler_.now() - began);
    write(std::move(record));
    remind_later(lost, held);
  });
}

void ConnectionLog::note_return(LogRecord& record, const std::string& lost) {
  if (const auto outage = outages_.extract(lost)) {
    const Duration length = scheduler_.now() - outage.mapped().began;
    record.message += "; back after " + format_duration(length);
    add_outage(record, lost, length);
  }
}

void ConnectionLog::write(LogRecord record) {
  if (logger_) {
    logger_->write(std::move(record));
  }
}

void ConnectionLog::write_rate_limited(LogRecord record) {
  RateLimit& limit = rate_limits_.try_emplace(record.event, scheduler_).first->second;
  limit.highest = limit.used == 0 ? record.level : std::max(limit.highest, record.level);
  if (++limit.used == 1) {
    limit.period.start(kRateLimitPeriod, [this, &limit, event = record.event] {
      if (const std::int64_t held = std::exchange(limit.used, 0) - kRecordsPerPeriod; held > 0) {
        write({.level = limit.highest,
               .event = "suppressed",
               .message = fmt::format("{} more '{}' records went unlogged", held, event),
               .fields = {{"repeated", event}, {"suppressed", held}}});
      }
    });
  }
  if (limit.used <= kRecordsPerPeriod) {
    write(std::move(record));
  }
}

}  // namespace rpcrdma::rpc
