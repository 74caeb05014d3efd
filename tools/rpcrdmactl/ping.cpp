#include "ping.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "control/protocol.hpp"
#include "control/signals.hpp"
#include "rpcrdma/client.hpp"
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

/// Connects, then makes one call at a time until the count is reached or the loop is stopped.
class Pinger {
 public:
  Pinger(EventLoop& loop, const PingOptions& options)
      : loop_(loop), options_(options), pause_(loop), client_(loop, options.url) {}

  Exit run() {
    client_.connect([this](const Result<void>& outcome) { on_connected(outcome); });
    loop_.run();
    over_ = true;
    if (!failure_ && times_.count == 0) {
      failure_ = Error{ErrorCode::cancelled, EINTR, "interrupted before any reply"};
    }
    if (options_.json) {
      fmt::print("{}\n", summary_json().dump());
    } else if (ended_ > 0) {
      print_summary();
    }
    return failure_ ? fail(failure_->message) : Exit::ok;
  }

 private:
  void on_connected(const Result<void>& outcome) {
    if (over_) {
      return;
    }
    if (!outcome) {
      failure_ = outcome.error();
      loop_.stop();
      return;
    }
    link_ = connection();
    say(link_->transport == Transport::tcp
            ? fmt::format("PING {} ({}): NFSv3 NULL", options_.url.to_string(), peer())
            : fmt::format("PING {} ({}) on {}, memreg {}: NFSv3 NULL", options_.url.to_string(),
                          peer(), link_->device, link_->memreg));
    started_ = loop_.now();
    send();
  }

  void send() {
    const TimePoint sent = loop_.now();
    client_.call({.program = kNfsProgram, .version = kNfsVersion, .deadline = kReplyPatience},
                 [this, sent](const Result<Reply>& reply) { on_reply(sent, reply); });
  }

  void on_reply(TimePoint sent, const Result<Reply>& reply) {
    if (over_) {
      return;
    }
    const Duration took = loop_.now() - sent;
    ++ended_;
    if (reply) {
      times_.add(milliseconds(took));
      say(fmt::format("reply from {}: seq={} time={:.3f} ms{}", peer(), ended_, milliseconds(took),
                      reply->resent ? " (sent again after a reconnect)" : ""));
    } else {
      failure_ = explain(reply.error());
      say(fmt::format("no result from {}: seq={}", peer(), ended_));
    }
    // Silence may pass. Any other failure is the server's answer, and would only be repeated.
    if (ended_ == options_.count || (!reply && reply.error().code != ErrorCode::timed_out)) {
      loop_.stop();
    } else {
      pause_.start(std::max(options_.interval - took, Duration::zero()), [this] { send(); });
    }
  }

  Error explain(Error error) const {
    if (error.code == ErrorCode::program_unavailable) {
      error.message = fmt::format("{} speaks RPC but does not serve NFS; check the port", peer());
    } else if (error.code == ErrorCode::version_unavailable) {
      error.message = fmt::format("{} serves NFS but not version 3; enable that there", peer());
    } else if (error.code == ErrorCode::timed_out) {
      const ConnectionStatus now = connection();
      error.message =
          now.state == ConnectionState::connected
              ? fmt::format(
                    "{} is connected but gave no reply in {} s; its server is frozen or "
                    "overloaded, so look at that machine",
                    peer(), kReplyPatience.count())
              : fmt::format("lost the connection to {}: {}", peer(), now.last_error);
    }
    return error;
  }

  ConnectionStatus connection() const {
    ClientStatus status = client_.status();
    return status.connections.empty() ? ConnectionStatus() : std::move(status.connections.front());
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
               100 * lost, milliseconds(loop_.now() - started_));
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
      json["problem"] = printable(failure_->message);
    }
    return json;
  }

  EventLoop& loop_;
  const PingOptions& options_;
  std::optional<ConnectionStatus> link_;  ///< As it was when it first connected.
  TimePoint started_;
  std::uint64_t ended_ = 0;  ///< Calls with an outcome. One that Ctrl-C cuts short is not a loss.
  RoundTrips times_;
  std::optional<Error> failure_;  ///< The latest.
  bool over_ = false;
  Timer pause_;
  Client client_;  ///< Last, because destroying it runs the handler of a call that still waits.
};

Exit ping(const PingOptions& options) {
  const Result<std::unique_ptr<EventLoop>> created = EventLoop::create();
  if (!created) {
    return fail(created.error().message);
  }
  EventLoop& loop = **created;
  const auto signals =
      control::SignalWatch::create(loop, {SIGINT, SIGTERM}, [&loop](int) { loop.stop(); });
  if (!signals) {
    return fail(signals.error().message);
  }
  return Pinger(loop, options).run();
}

class PingCommand final : public Command {
 public:
  void declare(Syntax& syntax) override {
    syntax.required_argument("URL", url_, "rdma://, softrdma:// or tcp://, then HOST[:PORT]");
    syntax.option("-c,--count", "COUNT", count_, "Calls to make (4)");
    syntax.option("-i,--interval", "SECONDS", interval_, "Time from one call to the next (1)");
    syntax.flag("--json", json_, "Print only a summary, as one JSON object");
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
    return ping({.url = *url, .count = *count, .interval = *interval, .json = json_});
  }

 private:
  std::string url_;
  Syntax::Word count_;
  Syntax::Word interval_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> ping_command() { return std::make_unique<PingCommand>(); }

}  // namespace rpcrdma::ctl
