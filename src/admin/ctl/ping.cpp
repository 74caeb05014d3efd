#include "admin/ctl/ping.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "admin/control/protocol.hpp"
#include "admin/ctl/client_command.hpp"
#include "admin/doctor/connect_checks.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::ctl {
namespace {

using control::Json;

constexpr std::uint32_t kNfsProgram = 100003;
constexpr std::uint32_t kNfsVersion = 3;
constexpr auto kReplyTimeout = std::chrono::seconds(3);

struct PingOptions {
  Url url;
  std::uint64_t count = 0;
  Duration interval{};
  Duration reply_timeout{};
  diagnosis::SyncClientOptions client;
  bool json = false;
};

/// To the microsecond.
double milliseconds(Duration duration) {
  return std::round(std::chrono::duration<double, std::micro>(duration).count()) / 1000;
}

/// Round-trip times in milliseconds, kept in constant space by Welford's method.
struct RoundTrips {
  std::uint64_t count = 0;
  double least = 0;
  double most = 0;
  double mean = 0;
  double squared_deviations = 0;

  void add(double time) {
    least = count == 0 ? time : std::min(least, time);
    most = std::max(most, time);
    const double step = time - mean;
    mean += step / static_cast<double>(++count);
    squared_deviations += step * (time - mean);
  }

  double deviation() const { return std::sqrt(squared_deviations / static_cast<double>(count)); }
};

/// Connects, then makes one call at a time until the count is reached or it is interrupted.
class Pinger {
 public:
  Pinger(diagnosis::LoopRunner& runner, const PingOptions& options)
      : options_(options), client_(runner, options.url, options.client) {}

  ExitCode run() {
    if (const diagnosis::Finding found = diagnosis::check_connect(client_); found.failed()) {
      note_failure(found);
    } else {
      make_calls();
    }
    if (!failure_ && times_.count == 0) {
      failure_ = diagnosis::failure("interrupted", "interrupted before any reply", "", EINTR);
    }
    if (options_.json) {
      fmt::print("{}\n", summary_json().dump());
    } else if (ended_ > 0) {
      print_summary();
    }
    return failure_ ? fail(failure_->sentence()) : ExitCode::ok;
  }

 private:
  static TimePoint now() { return std::chrono::steady_clock::now(); }

  void make_calls() {
    connection_ = client_.connection();
    print_line(connection_->transport == Transport::tcp
                   ? fmt::format("PING {} ({}): NFSv3 NULL", options_.url.to_string(), peer())
                   : fmt::format("PING {} ({}) on {}, memreg {}: NFSv3 NULL",
                                 options_.url.to_string(), peer(), connection_->device,
                                 connection_->memreg));
    started_ = now();
    TimePoint sent = started_;
    while (make_call() && ended_ < options_.count &&
           client_.runner().sleep(std::max(sent + options_.interval - now(), Duration::zero()))) {
      sent = now();
    }
  }

  /// Returns whether another call is worth making.
  bool make_call() {
    const TimePoint sent = now();
    const Result<Reply> reply = client_.call(
        {.program = kNfsProgram, .version = kNfsVersion, .deadline = options_.reply_timeout});
    const double took = milliseconds(now() - sent);
    if (!reply && client_.runner().interrupted()) {
      return false;
    }
    ++ended_;
    if (reply) {
      times_.add(took);
      print_line(fmt::format("reply from {}: seq={} time={:.3f} ms{}", peer(), ended_, took,
                             reply->resent ? " (sent again after a reconnect)" : ""));
      return true;
    }
    print_line(fmt::format("no result from {}: seq={}", peer(), ended_));
    note_failure(diagnosis::explain_call(client_, reply.error()));
    // A timeout may be transient. Any other failure is the server's answer, and would be repeated.
    return reply.error().code == ErrorCode::timed_out && failure_ &&
           failure_->cause != "wrong_transport";
  }

  /// An interrupted diagnosis may be wrong, so it is kept only if there is no other.
  void note_failure(const diagnosis::Finding& found) {
    if (!client_.runner().interrupted() || (ended_ > 0 && !failure_)) {
      failure_ = found;
    }
  }

  std::string peer() const { return connection_->peer.to_string(); }

  void print_line(const std::string& line) const {
    if (!options_.json) {
      fmt::print("{}\n", printable(line));
      (void)std::fflush(stdout);
    }
  }

  void print_summary() const {
    const double lost = static_cast<double>(ended_ - times_.count) / static_cast<double>(ended_);
    fmt::print("\n--- {} ping statistics ---\n", printable(options_.url.to_string()));
    fmt::print("{} sent, {} received, {:.3g}% loss, time {:.0f} ms\n", ended_, times_.count,
               100 * lost, milliseconds(now() - started_));
    if (times_.count > 0) {
      fmt::print("rtt min/avg/max/mdev = {:.3f}/{:.3f}/{:.3f}/{:.3f} ms\n", times_.least,
                 times_.mean, times_.most, times_.deviation());
    }
  }

  Json summary_json() const {
    Json json{{"url", printable(options_.url.to_string())}};
    if (connection_) {
      json.update(control::describe_negotiated(*connection_));
    }
    json["sent"] = ended_;
    json["received"] = times_.count;
    if (times_.count > 0) {
      json["min_ms"] = times_.least;
      json["avg_ms"] = std::round(times_.mean * 1000) / 1000;
      json["max_ms"] = times_.most;
      json["mdev_ms"] = std::round(times_.deviation() * 1000) / 1000;
    }
    if (failure_) {
      json["errno"] = -failure_->number;
      json["cause"] = failure_->cause;
      json["problem"] = printable(failure_->sentence());
    }
    return json;
  }

  const PingOptions& options_;
  diagnosis::SyncClient client_;
  std::optional<ConnectionStatus> connection_;  ///< As it was when it first connected.
  TimePoint started_;
  std::uint64_t ended_ = 0;  ///< Completed calls. A call that Ctrl-C interrupts is not a loss.
  RoundTrips times_;
  std::optional<diagnosis::Finding> failure_;  ///< The latest failure.
};

class PingCommand final : public Command {
 public:
  void declare(CommandSyntax& syntax) override {
    syntax.required_argument("URL", url_, "rdma://, softrdma:// or tcp://, then HOST[:PORT]");
    syntax.option("-c,--count", "COUNT", count_, "Calls to make (4)");
    syntax.option("-i,--interval", "SECONDS", interval_, "Time from one call to the next (1)");
    syntax.option("-W,--timeout", "SECONDS", timeout_,
                  "Wait for each reply (3), and to connect (10)");
    syntax.flag("--json", json_, "Print only a summary, as one JSON object");
    syntax.examples(
        "  rpcrdmactl ping rdma://server                does the server answer over RDMA?\n"
        "  rpcrdmactl ping tcp://server -c 100 -i 0.1   a hundred round trips over TCP");
  }

  ExitCode run() override {
    const Result<Url> url = Url::parse(url_);
    if (!url) {
      return fail(url.error().message, ExitCode::usage);
    }
    const std::string count_text = count_.value_or("4");
    const std::optional<std::uint64_t> count = parse_count(count_text);
    if (!count || *count == 0) {
      return fail("bad count '" + count_text + "': give a whole number above 0", ExitCode::usage);
    }
    const std::string interval_text = interval_.value_or("1");
    const std::optional<Duration> interval = parse_seconds(interval_text);
    if (!interval) {
      return fail("bad interval '" + interval_text + "': give seconds, such as 0.2",
                  ExitCode::usage);
    }
    const Result<Duration> timeout = seconds_option("timeout", timeout_, kReplyTimeout);
    if (!timeout) {
      return fail(timeout.error().message, ExitCode::usage);
    }
    PingOptions options{*url, *count, *interval, *timeout, {}, json_};
    options.client.timeout = timeout_ ? *timeout : options.client.timeout;
    return run_interruptible(
        [&](diagnosis::LoopRunner& runner) { return Pinger(runner, options).run(); });
  }

 private:
  std::string url_;
  CommandSyntax::Value count_;
  CommandSyntax::Value interval_;
  CommandSyntax::Value timeout_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> ping_command() { return std::make_unique<PingCommand>(); }

}  // namespace rpcrdma::ctl
