#include "admin/card/timing_checks.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "nfs/v3/procedures.hpp"
#include "support/wording.hpp"

namespace rpcrdma::diagnosis {
namespace {

constexpr std::uint64_t kReconnects = 50;

/// A slow card gets fewer reconnects.
constexpr Duration kReconnectTime = std::chrono::seconds(3);

double in_microseconds(Duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

}  // namespace

void SetupTimes::add(std::span<const SetupStep> steps) {
  for (const SetupStep& step : steps) {
    const auto known = std::ranges::find(steps_, step.name, &decltype(steps_)::value_type::first);
    (known != steps_.end() ? *known : steps_.emplace_back(step.name, Latencies()))
        .second.add(step.duration);
  }
}

Finding SetupTimes::finding() const {
  if (steps_.empty()) {
    return skipped("no step was timed");
  }
  Finding found = passed("median/most in us:");
  for (const auto& [name, times] : steps_) {
    const double median = in_microseconds(times.percentile(50));
    const double most = in_microseconds(times.most());
    found.detail +=
        fmt::format("{} {} {:.0f}/{:.0f}", found.figures.empty() ? "" : ",", name, median, most);
    found.figures.insert(found.figures.end(),
                         {{name + "_p50_us", median}, {name + "_max_us", most}});
  }
  return found;
}

Finding check_reconnects(SyncClient& client, const Task& on_connected) {
  using std::chrono::steady_clock;
  Latencies times;
  const TimePoint end = steady_clock::now() + kReconnectTime;
  for (TimePoint began = steady_clock::now(); times.count() < kReconnects && began < end;
       began = steady_clock::now()) {
    client.rpc_client().reconnect();
    if (const auto answered = client.ask<nfs::v3::Null>({}); !answered) {
      const std::string latest = client.events().message;
      client.reset();
      return failure("reconnect_fails",
                     fmt::format("reconnect {} failed: {}; {}", times.count() + 1,
                                 answered.error().message, latest),
                     "see dmesg and the server's log, and send us this report",
                     answered.error().number);
    }
    times.add(steady_clock::now() - began);
    on_connected();
  }
  const double median = in_microseconds(times.percentile(50));
  const double most = in_microseconds(times.most());
  Finding found =
      passed(fmt::format("{}, each with a call: median {:.2f} ms, most {:.2f} ms",
                         format_count(times.count(), "reconnect"), median / 1000, most / 1000));
  found.figures = {
      {"count", static_cast<double>(times.count())}, {"p50_us", median}, {"max_us", most}};
  return found;
}

Finding check_speed(SyncClient& client, TransferTarget* target, const Workload& workload,
                    Duration duration) {
  constexpr double kMebibyte = 1 << 20;
  const Result<Measurement> measured = measure(client, target, workload, duration, {});
  if (!measured || measured->reconnects > 0) {
    const Error error = measured
                            ? Error{ErrorCode::unreachable, ECONNRESET, client.events().message}
                            : measured.error();
    return failure(error.number == EILSEQ ? "corruption" : "fails_under_load", error.message,
                   "look for dropped packets on the cards and switches, and send us this report",
                   error.number);
  }
  const Latencies& times = measured->latencies;
  const double calls =
      static_cast<double>(times.count()) / std::chrono::duration<double>(measured->elapsed).count();
  const double median = in_microseconds(times.percentile(50));
  const double tail = in_microseconds(times.percentile(99));
  Finding found =
      passed(fmt::format("{:.0f} empty calls a second at depth {}: median {:.1f} us, p99 {:.1f} us",
                         calls, workload.depth, median, tail));
  found.figures = {{"calls_per_second", calls}, {"p50_us", median}, {"p99_us", tail}};
  if (workload.direction) {
    const double bytes = calls * static_cast<double>(workload.size);
    found.detail = fmt::format("{:.0f} MiB/s in calls of {} at depth {}", bytes / kMebibyte,
                               format_bytes(workload.size), workload.depth);
    found.figures.push_back({"bytes_per_second", bytes});
  }
  return found;
}

}  // namespace rpcrdma::diagnosis
