#include "admin/ctl/bench_report.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "admin/ctl/terminal.hpp"
#include "support/wording.hpp"

namespace rpcrdma::ctl {
namespace {

using diagnosis::Measurement;
using diagnosis::Workload;

constexpr double kBytesPerMebibyte = 1 << 20;

double call_rate(const Measurement& measured) {
  const double seconds = std::chrono::duration<double>(measured.elapsed).count();
  return seconds > 0 ? static_cast<double>(measured.latencies.count()) / seconds : 0;
}

double byte_rate(const Workload& workload, const Measurement& measured) {
  return call_rate(measured) * static_cast<double>(workload.size);
}

double to_tenths(double value) { return std::round(value * 10) / 10; }

double as_microseconds(Duration time) {
  return to_tenths(std::chrono::duration<double, std::micro>(time).count());
}

std::string workload_columns(const Workload& workload) {
  return fmt::format("{:<5} {:>11} {:>5}", operation_name(workload),
                     workload.direction ? format_bytes(workload.size) : "-", workload.depth);
}

std::string rate_columns(const Workload& workload, const Measurement& measured) {
  const double mebibytes = byte_rate(workload, measured) / kBytesPerMebibyte;
  return fmt::format("{} {:>9.0f} {:>8}", workload_columns(workload), call_rate(measured),
                     workload.direction ? fmt::format("{:.1f}", mebibytes) : "-");
}

control::Json workload_json(const Workload& workload) {
  return {{"op", operation_name(workload)}, {"size", workload.size}, {"depth", workload.depth}};
}

}  // namespace

const char* operation_name(const Workload& workload) {
  if (!workload.direction) {
    return "null";
  }
  return workload.direction == diagnosis::TransferDirection::read ? "read" : "write";
}

BenchReport::BenchReport(const Url& url, bool as_json)
    : as_json_(as_json), shows_progress_(::isatty(STDERR_FILENO) == 1) {
  json_["url"] = printable(url.to_string());
}

void BenchReport::begin(const ConnectionStatus& connection,
                        const diagnosis::TransferTarget* target) {
  json_.update(control::describe_negotiated(connection));
  std::string title =
      fmt::format("BENCH {} ({})", json_["url"].get<std::string>(), connection.peer.to_string());
  if (connection.transport != Transport::tcp) {
    title += fmt::format(" on {}, memreg {}", connection.device, connection.memreg);
  }
  if (target != nullptr) {
    verified_ = target->verifies();
    json_["data"] = target->kind();
    title += fmt::format(": data {} with {}", verified_ ? "verified" : "not compared,",
                         target->description());
  }
  print_line(printable(title));
  print_line(
      colourize(fmt::format("{:<5} {:>11} {:>5} {:>9} {:>8} {:>9} {:>9} {:>9} {:>9}", "op", "size",
                            "depth", "calls/s", "MiB/s", "p50 us", "p99 us", "p99.9 us", "max us"),
                TextStyle::strong));
}

void BenchReport::progress(const Workload& workload, const Measurement& so_far,
                           Duration duration) const {
  const double share = std::min(std::chrono::duration<double>(so_far.elapsed) / duration, 1.0);
  overwrite_progress(fmt::format("{} {:>8.0f}%", rate_columns(workload, so_far), 100 * share));
}

void BenchReport::add(const Workload& workload, const Measurement& measured) {
  const diagnosis::Latencies& times = measured.latencies;
  const auto percentile = [&](double percent) {
    return as_microseconds(times.percentile(percent));
  };
  print_line(fmt::format(
      "{} {:>9.1f} {:>9.1f} {:>9.1f} {:>9.1f}{}", rate_columns(workload, measured), percentile(50),
      percentile(99), percentile(99.9), as_microseconds(times.most()),
      measured.reconnects == 0
          ? ""
          : colourize(fmt::format("  reconnects: {}", measured.reconnects), TextStyle::warning)));
  control::Json& json = results_.emplace_back(workload_json(workload));
  json["calls"] = times.count();
  json["seconds"] = std::chrono::duration<double>(measured.elapsed).count();
  json["calls_per_second"] = to_tenths(call_rate(measured));
  if (workload.direction) {
    json["bytes_per_second"] = std::llround(byte_rate(workload, measured));
    json["verified"] = verified_;
  }
  json["latency_us"] = {{"min", as_microseconds(times.least())},
                        {"mean", as_microseconds(times.mean())},
                        {"p50", percentile(50)},
                        {"p90", percentile(90)},
                        {"p99", percentile(99)},
                        {"p999", percentile(99.9)},
                        {"max", as_microseconds(times.most())}};
  json["reconnects"] = measured.reconnects;
}

void BenchReport::skip(const Workload& workload, const std::string& why) {
  print_line(colourize(fmt::format("{}   skipped: {}", workload_columns(workload), why),
                       TextStyle::faint));
  results_.emplace_back(workload_json(workload))["skipped"] = printable(why);
}

ExitCode BenchReport::finish(const Result<void>& result) {
  overwrite_progress("");
  json_["results"] = std::move(results_);
  if (!result) {
    json_["errno"] = -result.error().number;
    json_["problem"] = printable(result.error().message);
  }
  if (as_json_) {
    fmt::print("{}\n", json_.dump());
  }
  return result ? ExitCode::ok : fail(result.error().message);
}

void BenchReport::print_line(const std::string& line) const {
  overwrite_progress("");
  if (!as_json_) {
    (void)std::puts(line.c_str());
    (void)std::fflush(stdout);
  }
}

void BenchReport::overwrite_progress(const std::string& text) const {
  if (shows_progress_) {
    (void)std::fprintf(stderr, "%-54s\r", text.c_str());
  }
}

}  // namespace rpcrdma::ctl
