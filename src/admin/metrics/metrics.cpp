#include "admin/metrics/metrics.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "admin/control/json_access.hpp"
#include "admin/log/quoting.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::control {
namespace {

/// A label with a trailing comma.
std::string label(std::string_view name, std::string_view value) {
  return fmt::format("{}={},", name, double_quoted(value));
}

/// Groups samples by metric family, as the text format requires, across all processes.
class MetricFamilies {
 public:
  /// Where to append the family's samples.
  std::string& text_of(const std::string& name, std::string_view type, std::string_view help) {
    const auto [family, is_new] = families_.try_emplace(name);
    if (is_new) {
      family->second = fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
    }
    return family->second;
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, text] : families_) {
      all += text;
    }
    return all;
  }

 private:
  std::map<std::string, std::string> families_;
};

/// Writes one process's samples, under its prefix and with its labels.
class SampleWriter {
 public:
  SampleWriter(MetricFamilies& families, std::string prefix, std::string labels)
      : families_(families), prefix_(std::move(prefix)), labels_(std::move(labels)) {}

  SampleWriter with(std::string_view name, std::string_view value) const {
    return {families_, prefix_, labels_ + label(name, value)};
  }

  void gauge(const char* name, std::string_view help, double value) const {
    families_.text_of(prefix_ + name, "gauge", help) += line(prefix_ + name, value);
  }

  void counter(const char* name, std::string_view help, double value) const {
    families_.text_of(prefix_ + name, "counter", help) += line(prefix_ + name, value);
  }

  void histogram(const char* name, std::string_view help, const Json& buckets, double sum) const {
    const std::string family = prefix_ + name;
    std::string& text = families_.text_of(family, "histogram", help);
    double so_far = 0;
    for (std::size_t bucket = 0; buckets.is_array() && bucket < buckets.size(); ++bucket) {
      so_far += buckets[bucket].is_number() ? buckets[bucket].get<double>() : 0;
      if (bucket < LatencyHistogram::kBounds) {
        const std::chrono::duration<double> bound = LatencyHistogram::upper_bound(bucket);
        text += with("le", fmt::format("{}", bound.count())).line(family + "_bucket", so_far);
      }
    }
    text += with("le", "+Inf").line(family + "_bucket", so_far);
    text += line(family + "_sum", sum) + line(family + "_count", so_far);
  }

 private:
  std::string line(const std::string& name, double value) const {
    if (labels_.empty()) {
      return fmt::format("{} {}\n", name, value);
    }
    return fmt::format("{}{{{}}} {}\n", name, labels_.substr(0, labels_.size() - 1), value);
  }

  MetricFamilies& families_;
  std::string prefix_;
  std::string labels_;
};

void sample_operations(const SampleWriter& out, const Json& process) {
  for (const auto& [name, operation] : value_at(process, "operations").items()) {
    const SampleWriter of = out.with("operation", name);
    of.histogram("operation_duration_seconds", "How long calls took.",
                 value_at(operation, "histogram"), number_at(operation, "seconds"));
    of.counter("operation_errors_total", "Calls that ended with no results.",
               number_at(operation, "errors"));
    of.counter("operation_argument_bytes_total", "Arguments, with the data of writes.",
               number_at(operation, "argument_bytes"));
    of.counter("operation_result_bytes_total", "Results, with the data of reads.",
               number_at(operation, "result_bytes"));
  }
}

/// Summed, since a series for each connection would grow without bound.
void sample_connections(const SampleWriter& out, const Json& process) {
  std::map<std::string, double> connected{{"rdma", 0}, {"softrdma", 0}, {"tcp", 0}};
  std::map<std::string, double> waiting;
  double in_flight = 0;
  for (const Json& connection : value_at(process, "connections")) {
    connected[text_at(connection, "transport")] +=
        value_at(connection, "state") == "connected" ? 1 : 0;
    in_flight += number_at(connection, "in_flight");
    for (const Json& wait : value_at(connection, "waits")) {
      waiting[text_at(wait, "name")] += number_at(wait, "waiting");
    }
  }
  for (const auto& [transport, count] : connected) {
    out.with("transport", transport).gauge("connections", "Connections that are open.", count);
  }
  for (const auto& [shortage, count] : waiting) {
    out.with("shortage", shortage).gauge("queued", "Work that waits out a shortage.", count);
  }
  out.gauge("calls_in_flight", "Calls that were sent and are not answered.", in_flight);
}

/// Returns false if the process did not answer.
bool sample_process(const SampleWriter& out, const Json& process) {
  const bool answered = process.contains("pid");
  out.gauge("responding", "Whether the process answered.", answered ? 1 : 0);
  if (!answered) {
    return false;
  }
  out.with("version", text_at(process, "version")).gauge("build_info", "The version.", 1);
  out.gauge("uptime_seconds", "Time since it started.", number_at(process, "uptime_ms") / 1000);
  out.counter("calls_total", "Calls.", number_at(process, "calls"));
  const Json& memory = value_at(process, "memory");
  out.gauge("registered_bytes", "Registered memory.", number_at(memory, "registered_bytes"));
  out.gauge("registered_in_use_bytes", "Registered memory that calls hold.",
            number_at(memory, "in_use_bytes"));
  for (const Json& kind : value_at(process, "log_records")) {
    out.with("event", text_at(kind, "event"))
        .with("level", text_at(kind, "level"))
        .counter("log_records_total", "Log records, repeats included.", number_at(kind, "count"));
  }
  sample_connections(out, process);
  sample_operations(out, process);
  return true;
}

void sample_delegations(const SampleWriter& out, const Json& delegations) {
  for (const char* type : {"read", "write"}) {
    out.with("type", type)
        .gauge("delegations", "Delegations that clients hold.", number_at(delegations, type));
  }
  for (const char* event : {"granted", "recalled", "revoked"}) {
    out.with("event", event)
        .counter("delegation_events_total", "Delegations that were granted, recalled or revoked.",
                 number_at(delegations, event));
  }
}

void sample_daemon(const SampleWriter& out, const Json& daemon) {
  if (!sample_process(out, daemon)) {
    return;
  }
  out.counter("duplicate_calls_total", "Resent calls that were kept from running twice.",
              number_at(daemon, "duplicates"));
  sample_delegations(out, value_at(value_at(daemon, "nfs4"), "delegations"));
  out.gauge("exports_waiting", "Exports that are not being served.",
            number_at(daemon, "exports_waiting"));
  for (const Json& trouble : value_at(daemon, "export_trouble")) {
    const SampleWriter of = out.with("export", text_at(trouble, "export"));
    of.gauge("export_up", "Whether an export that has had trouble is served.",
             value_at(trouble, "served") == true ? 1 : 0);
    for (const char* error : {"no_space", "quota", "io"}) {
      of.with("error", error)
          .counter("export_errors_total", "Calls that its file system failed.",
                   number_at(value_at(trouble, "errors"), error));
    }
  }
  for (const Json& listener : value_at(daemon, "listeners")) {
    if (!listener.contains("optional")) {
      out.with("url", text_at(listener, "url"))
          .gauge("listener_up", "Whether it listens.",
                 value_at(listener, "listening") == true ? 1 : 0);
    }
  }
}

void sample_mount(const SampleWriter& out, const Json& mount) {
  out.gauge("up", "Whether its state is up.", value_at(mount, "state") == "up" ? 1 : 0);
  if (!sample_process(out, mount)) {
    return;
  }
  double reconnects = 0;
  double paths_down = 0;
  std::optional<double> outage_ms;
  for (const Json& connection : value_at(mount, "connections")) {
    reconnects += number_at(connection, "reconnects");
    if (value_at(connection, "use") != "standby") {
      // The server is lost for only as long as every path has been.
      const double own = number_at(connection, "outage_ms");
      outage_ms = std::min(own, outage_ms.value_or(own));
      paths_down += value_at(connection, "state") == "connecting" ? 1 : 0;
    }
  }
  out.counter("reconnects_total", "Connections opened after a loss.", reconnects);
  out.gauge("outage_seconds", "How long the server has been lost, or 0.",
            outage_ms.value_or(0) / 1000);
  out.gauge("paths_down", "Connections that are wanted and not open.", paths_down);
  out.gauge("on_fallback", "Whether calls go by tcp because RDMA does not work.",
            value_at(mount, "on_fallback") == true ? 1 : 0);
  out.counter("fallbacks_total", "Moves from RDMA to tcp.", number_at(mount, "fallbacks"));
  out.counter("replayed_calls_total", "Calls that were sent again.", number_at(mount, "replayed"));
  out.gauge("calls_waiting", "Calls that have not ended.", number_at(mount, "waiting"));
  out.gauge("unwritten_bytes", "Data that is not yet on the server's stable storage.",
            number_at(mount, "unwritten_bytes"));
  out.gauge("delegations", "Files that are delegated to it.", number_at(mount, "delegations"));
  out.counter("delegations_recalled_total", "Delegations that the server has recalled.",
              number_at(mount, "delegations_recalled"));
}

}  // namespace

std::string render_metrics(const Json& daemon, const Json& mounts) {
  MetricFamilies families;
  if (!daemon.is_null()) {
    sample_daemon({families, "rpcrdma_server_", ""}, daemon);
  }
  // Mounts can be stacked on one directory, and one series twice would spoil the whole scrape.
  std::set<std::string> sampled;
  for (auto mount = mounts.rbegin(); mount != mounts.rend(); ++mount) {
    std::string labels = label("mountpoint", text_at(*mount, "mountpoint")) +
                         label("source", text_at(*mount, "source"));
    if (value_at(*mount, "state") == "draining") {
      labels += label("draining", value_at(*mount, "pid").dump());
    }
    if (sampled.insert(labels).second) {
      sample_mount({families, "rpcrdma_mount_", labels}, *mount);
    }
  }
  return families.text();
}

}  // namespace rpcrdma::control
