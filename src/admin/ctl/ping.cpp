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
constexpr auto kReplyPatience = std::chrono::seconds(3);

struct PingOptions {
  Url url;
  std::uint64_t count = 0;
  Duration interval{};
  Duration reply_patience{};
  diagnosis::SessionOptions session;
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
  Pinger(diagnosis::Driver& driver, const PingOptions& options)
      : options_(options), session_(driver, options.url, options.session) {}

  Exit run() {
    if (const diagnosis::Finding found = diagnosis::check_connect(session_); found.failed()) {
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
    return failure_ ? fail(failure_->sentence()) : Exit::ok;
  }

 private:
  static TimePoint now() { return std::chrono::steady_clock::now(); }

  void make_calls() {
    link_ = session_.link();
    say(link_->transport == Transport::tcp
            ? fmt::format("PING {} ({}): NFSv3 NULL", options_.url.to_string(), peer())
            : fmt::format("PING {} ({}) on {}, memreg {}: NFSv3 NULL", options_.url.to_string(),
                          peer(), link_->device, link_->memreg));
    started_ = now();
    TimePoint sent = started_;
    while (make_call() && ended_ < options_.count &&
           session_.driver().sleep(std::max(sent + options_.interval - now(), Duration::zero()))) {
      sent = now();
    }
  }

  /// Returns whether another is worth making.
  bool make_call() {
    const TimePoint sent = now();
    const Result<Reply> reply = session_.call(
        {.program = kNfsProgram, .version = kNfsVersion, .deadline = options_.reply_patience});
    const double took = milliseconds(now() - sent);
    if (!reply && session_.driver().interrupted()) {
      return false;
    }
    ++ended_;
    if (reply) {
      times_.add(took);
      say(fmt::format("reply from {}: seq={} time={:.3f} ms{}", peer(), ended_, took,
                      reply->resent ? " (sent again after a reconnect)" : ""));
      return true;
    }
    say(fmt::format("no result from {}: seq={}", peer(), ended_));
    note_failure(diagnosis::explain_call(session_, reply.error()));
    // Silence may pass. Any other failure is the server's answer, and would only be repeated.
    return reply.error().code == ErrorCode::timed_out && failure_ &&
           failure_->cause != "wrong_transport";
  }

  /// An explanation that was cut short may be wrong, so it is kept only for want of another.
  void note_failure(const diagnosis::Finding& found) {
    if (!session_.driver().interrupted() || (ended_ > 0 && !failure_)) {
      failure_ = found;
    }
  }

  std::string peer() const { return link_->peer.to_string(); }

  void say(const std::string& line) const {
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
    if (link_) {
      json.update(control::describe_link(*link_));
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
  diagnosis::Session session_;
  std::optional<ConnectionStatus> link_;  ///< As it was when it first connected.
  TimePoint started_;
  std::uint64_t ended_ = 0;  ///< Calls with an outcome. One that Ctrl-C cuts short is not a loss.
  RoundTrips times_;
  std::optional<diagnosis::Finding> failure_;  ///< The latest.
};

class PingCommand final : public Command {
 public:
  void declare(Syntax& syntax) override {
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

  Exit run() override {
    const Result<Url> url = Url::parse(url_);
    if (!url) {
      return fail(url.error().message, Exit::usage);
    }
    const std::string count_word = count_.value_or("4");
    const std::optional<std::uint64_t> count = parse_count(count_word);
    if (!count || *count == 0) {
      return fail("bad count '" + count_word + "': give a whole number above 0", Exit::usage);
    }
    const std::string interval_word = interval_.value_or("1");
    const std::optional<Duration> interval = parse_seconds(interval_word);
    if (!interval) {
      return fail("bad interval '" + interval_word + "': give seconds, such as 0.2", Exit::usage);
    }
    const Result<Duration> patience = seconds_option("timeout", timeout_, kReplyPatience);
    if (!patience) {
      return fail(patience.error().message, Exit::usage);
    }
    PingOptions options{*url, *count, *interval, *patience, {}, json_};
    options.session.patience = timeout_ ? *patience : options.session.patience;
    return drive([&](diagnosis::Driver& driver) { return Pinger(driver, options).run(); });
  }

 private:
  std::string url_;
  Syntax::Word count_;
  Syntax::Word interval_;
  Syntax::Word timeout_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> ping_command() { return std::make_unique<PingCommand>(); }

}  // namespace rpcrdma::ctl
