#include "admin/ctl/inspect/rates.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "admin/control/json_access.hpp"
#include "admin/metrics/operations.hpp"

namespace rpcrdma::ctl {
namespace {

using control::Json;
using control::number_at;
using control::value_at;

double to_thousandths(double value) { return std::round(value * 1000) / 1000; }

std::vector<std::uint64_t> histogram_of(const Json& operation) {
  std::vector<std::uint64_t> counts;
  for (const Json& count : value_at(operation, "histogram")) {
    counts.push_back(count.is_number_unsigned() ? count.get<std::uint64_t>() : 0);
  }
  counts.resize(LatencyHistogram::kBounds + 1);
  return counts;
}

void add_operation_rates(Json& operation, const Json& earlier, double seconds) {
  const auto growth = [&](const char* key) {
    return number_at(operation, key) - number_at(earlier, key);
  };
  const double calls = growth("calls");
  const double bytes = growth("argument_bytes") + growth("result_bytes");
  operation["calls_per_second"] = to_thousandths(calls / seconds);
  operation["bytes_per_second"] = to_thousandths(bytes / seconds);
  if (calls <= 0) {
    return;
  }
  std::vector<std::uint64_t> counts = histogram_of(operation);
  std::ranges::transform(counts, histogram_of(earlier), counts.begin(), std::minus());
  for (const auto& [key, fraction] :
       {std::pair("p50_ms", 0.5), std::pair("p90_ms", 0.9), std::pair("p99_ms", 0.99)}) {
    operation[key] = to_thousandths(control::latency_quantile(counts, fraction).count() * 1000);
  }
}

void add_process_rates(Json& process, const Json& candidates) {
  if (!value_at(process, "operations").is_object()) {
    return;
  }
  const auto same = std::find_if(candidates.begin(), candidates.end(), [&](const Json& other) {
    return value_at(other, "pid") == value_at(process, "pid") &&
           value_at(other, "uptime_ms") < value_at(process, "uptime_ms");
  });
  const Json earlier = same != candidates.end() ? *same : Json();
  const double interval_ms =
      std::max(number_at(process, "uptime_ms") - number_at(earlier, "uptime_ms"), 1.0);
  process["interval_ms"] = std::llround(interval_ms);
  for (const auto& [name, operation] : process["operations"].items()) {
    if (operation.is_object()) {
      add_operation_rates(operation, value_at(value_at(earlier, "operations"), name),
                          interval_ms / 1000);
    }
  }
}

}  // namespace

void add_rates(Json& status, const Json& earlier) {
  add_process_rates(status["daemon"], Json::array({value_at(earlier, "daemon")}));
  for (Json& mount : status["mounts"]) {
    add_process_rates(mount, value_at(earlier, "mounts"));
  }
}

}  // namespace rpcrdma::ctl
