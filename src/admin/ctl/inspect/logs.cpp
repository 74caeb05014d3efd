// The logs command.

#include <fmt/core.h>

#include <thread>

#include "admin/control/json_access.hpp"
#include "admin/ctl/inspect/collect_status.hpp"
#include "admin/ctl/inspect/commands.hpp"
#include "admin/ctl/inspect/log_reader.hpp"
#include "admin/ctl/inspect/times.hpp"
#include "admin/log/log_output.hpp"
#include "support/errors.hpp"

namespace rpcrdma::ctl {
namespace {

using control::Json;
using control::text_at;

constexpr auto kFollowPeriod = std::chrono::milliseconds(200);

/// An address with or without a port, spelled as the log would.
std::optional<std::string> parse_peer(const std::string& text) {
  const std::string_view host = control::host_of(text);
  const std::optional<Address> address = Address::parse(host, 0);
  if (!address) {
    return std::nullopt;
  }
  if (host == text || text.ends_with(']')) {
    return address->host();
  }
  const Result<Url> with_port = Url::parse("tcp://" + text);
  return with_port ? std::optional(address->with_port(with_port->port).to_string()) : std::nullopt;
}

struct LogFilter {
  bool passes(const Json& record, const std::string& time) const {
    const std::string record_peer = text_at(record, "peer");
    const Result<LogLevel> record_level = control::parse_log_level(text_at(record, "level"));
    const LogRecord summary{.level = record_level ? *record_level : LogLevel::error,
                            .event = text_at(record, "event"),
                            .fields = {{"outage", text_at(record, "outage")}}};
    return time >= since && control::filter_level(summary) >= level &&
           (peer.empty() || peer == record_peer || peer == control::host_of(record_peer));
  }

  std::string since;  ///< As a record's `ts`.
  std::string peer;
  LogLevel level = LogLevel::debug;
};

class LogsCommand final : public Command {
 public:
  void declare(CommandSyntax& syntax) override {
    selection_.declare(syntax, "This mount's log, and not the daemon's");
    syntax.flag("-f,--follow", follow_, "Go on with new records as they come");
    syntax.option("--since", "WHEN", since_, "An age such as 10m or 2h, or 'YYYY-MM-DD HH:MM'");
    syntax.option("--peer", "ADDRESS", peer_, "Only this peer, with or without its port");
    syntax.option("--level", "LEVEL", level_, "At least this: debug, info, warn or error");
    syntax.flag("--outages", outages_, "One line an outage, with its cause and length");
    syntax.flag("--json", json_, "Print one JSON object a line");
    syntax.examples(R"(  rpcrdmactl logs -f --peer 192.0.2.7
  rpcrdmactl logs /mnt/data --since 2h --level warn
  rpcrdmactl logs /mnt/data --outages)");
  }

  ExitCode run() override {
    if (const Result<void> parsed = parse_flags(); !parsed) {
      return fail(parsed.error().message, ExitCode::usage);
    }
    const Result<SelectedProcess> process = choose_process(selection_);
    if (!process) {
      return fail(process.error().message);
    }
    LogReader reader(process->location);
    if (const Result<void> shown = show_new_records(reader); !shown) {
      const bool is_denied = shown.error().code == ErrorCode::denied;
      return fail(read_error_message(*process, shown.error()) +
                  (is_denied ? "" : "; see the journal or its log file"));
    }
    return follow_ ? follow(*process, reader) : ExitCode::ok;
  }

 private:
  static std::string read_error_message(const SelectedProcess& process, const Error& error) {
    return fmt::format("cannot read the log of {}: {}", process.name, error.message);
  }

  Result<void> parse_flags() {
    if (selection_.mount_point && selection_.control) {
      return invalid_argument("give a mount point or --control, and not both");
    }
    if (outages_ && level_) {
      return invalid_argument("an outage has no level; give --outages or --level, and not both");
    }
    if (since_) {
      const std::optional<control::WallTime> time = parse_time(*since_);
      if (!time) {
        return invalid_argument("bad time '" + *since_ +
                                "': give an age such as 10m or 2h, or 'YYYY-MM-DD HH:MM'");
      }
      filter_.since = control::format_time(*time);
    }
    if (peer_) {
      filter_.peer = parse_peer(*peer_).value_or("");
      if (filter_.peer.empty()) {
        return invalid_argument("bad peer '" + *peer_ + "': give an address, such as 192.0.2.7");
      }
    }
    const Result<LogLevel> level = control::parse_log_level(level_.value_or("debug"));
    if (!level) {
      return level.error();
    }
    filter_.level = *level;
    return {};
  }

  Result<void> show_new_records(LogReader& reader) const {
    const Result<Json> fresh = outages_ ? reader.outages() : reader.records();
    if (!fresh) {
      return fresh.error();
    }
    const std::uint64_t missed = reader.take_missed();
    if (missed > 0 && !fresh->empty() && text_at(fresh->front(), "ts") > filter_.since) {
      fail(fmt::format("{} earlier records are no longer kept; see the journal or the log file",
                       missed));
    }
    for (const Json& record : *fresh) {
      // --since selects an outage by its end, and always selects an ongoing outage.
      const std::string time = !outages_                  ? text_at(record, "ts")
                               : record.contains("ended") ? text_at(record, "ended")
                                                          : filter_.since;
      if (filter_.passes(record, time)) {
        fmt::print("{}", json_      ? record.dump() + '\n'
                         : outages_ ? outage_line(record)
                                    : record_line(record));
      }
    }
    (void)std::fflush(stdout);
    return {};
  }

  /// Keeps following through a frozen process and a daemon's restart. Stops when a mount ends.
  ExitCode follow(const SelectedProcess& process, LogReader& reader) const {
    bool was_answering = true;
    while (std::ferror(stdout) == 0) {
      std::this_thread::sleep_for(kFollowPeriod);
      const Result<void> shown = show_new_records(reader);
      if (!shown && selection_.mount_point && shown.error().code == ErrorCode::unreachable) {
        return fail(fmt::format("the process of {} has ended", process.name));
      }
      if (std::exchange(was_answering, bool(shown)) && !shown) {
        fail(read_error_message(process, shown.error()) + "; waiting for it");
      }
    }
    return ExitCode::failure;
  }

  ProcessSelection selection_;
  bool follow_ = false;
  CommandSyntax::Value since_;
  CommandSyntax::Value peer_;
  CommandSyntax::Value level_;
  bool outages_ = false;
  bool json_ = false;
  LogFilter filter_;
};

}  // namespace

std::unique_ptr<Command> logs_command() { return std::make_unique<LogsCommand>(); }

}  // namespace rpcrdma::ctl
