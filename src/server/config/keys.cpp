#include "server/config/keys.hpp"

#include <fmt/core.h>
#include <strings.h>

#include <array>

#include "admin/metrics/metrics_endpoint.hpp"
#include "support/errors.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

constexpr std::uint64_t kMinMemoryBudget = std::uint64_t{8} << 20;

template <typename Target, typename Value>
Result<void> store_in(Target& target, Result<Value> parsed) {
  if (!parsed) {
    return parsed.error();
  }
  target = *std::move(parsed);
  return {};
}

template <typename Target>
Result<void> store_in(Target& target, const std::string& text) {
  target = text;
  return {};
}

Error is_not(const std::string& text, std::string_view wanted) {
  return invalid_argument(fmt::format("'{}' is not {}", text, wanted));
}

Result<bool> parse_toggle(const std::string& text) {
  // y and n are what the kernel server's nfs.conf has.
  for (const auto& [yes, no] :
       {std::pair("yes", "no"), std::pair("y", "n"), std::pair("true", "false"),
        std::pair("on", "off"), std::pair("1", "0")}) {
    if (::strcasecmp(text.c_str(), yes) == 0 || ::strcasecmp(text.c_str(), no) == 0) {
      return ::strcasecmp(text.c_str(), yes) == 0;
    }
  }
  return is_not(text, "yes or no");
}

Result<std::optional<bool>> parse_auto_or_toggle(const std::string& text) {
  if (const Result<bool> toggle = parse_toggle(text)) {
    return std::optional(*toggle);
  }
  if (::strcasecmp(text.c_str(), "auto") == 0) {
    return std::optional<bool>();
  }
  return is_not(text, "auto, on or off");
}

Result<void> add_listener(Settings& settings, const std::string& text) {
  if (text.find("://") != text.rfind("://")) {
    return is_not(text, "one URL; repeat 'listen' for each");
  }
  auto url = Url::parse(text);
  if (!url) {
    return url.error();
  }
  if (!Address::parse(url->host, url->port)) {
    return is_not(url->host, "a numeric address; give one, or 0.0.0.0 or [::] for all");
  }
  if (url->path.size() > 1) {
    return invalid_argument(
        fmt::format("every listener serves every export; remove '{}'", url->path));
  }
  settings.listeners.push_back(std::move(*url));
  return {};
}

Result<void> set_metrics(Settings& settings, const std::string& text) {
  if (text == "off") {
    settings.metrics.reset();
    return {};
  }
  return store_in(settings.metrics, control::parse_metrics_address(text));
}

Result<std::uint8_t> parse_traffic_class(const std::string& text) {
  const auto number = parse_count(text);
  if (!number || *number > 255) {
    return is_not(text, "a number from 0 to 255");
  }
  return static_cast<std::uint8_t>(*number);
}

Result<Duration> parse_timeout(const std::string& text) {
  const auto time = parse_seconds(text);
  if (!time || time->count() == 0) {
    return is_not(text, "a positive number of seconds");
  }
  return Duration(*time);
}

Result<std::chrono::seconds> parse_lease(const std::string& text) {
  const auto seconds = parse_count(text);
  if (!seconds || *seconds < 1 || *seconds > 3600) {
    return is_not(text, "a whole number of seconds from 1 to 3600");
  }
  return std::chrono::seconds(*seconds);
}

Result<std::uint64_t> parse_budget(const std::string& text) {
  const auto size = parse_size(text);
  if (!size || *size < kMinMemoryBudget) {
    return is_not(text, "a size of 8M or more, such as 512M or 2G");
  }
  return *size;
}

Result<std::size_t> parse_connections(const std::string& text) {
  const auto count = parse_count(text);
  if (!count || *count == 0) {
    return is_not(text, "a positive number");
  }
  return std::size_t{*count};
}

Result<std::optional<std::size_t>> parse_threads(const std::string& text) {
  if (::strcasecmp(text.c_str(), "auto") == 0) {
    return std::optional<std::size_t>();
  }
  const auto count = parse_count(text);
  if (!count || *count == 0 || *count > ServerOptions::kMaxThreads) {
    return is_not(text, fmt::format("auto, or a number from 1 to {}", ServerOptions::kMaxThreads));
  }
  return std::optional<std::size_t>(count);
}

using Text = const std::string&;

constexpr auto kKeys = std::to_array<Key>({
    {"exports", Key::Kind::path, "FILE", "What to serve, as in exports(5) [/etc/rpcrdma/exports]",
     [](Settings& to, Text text) { return store_in(to.exports_file, text); }},
    {"listen", Key::Kind::repeated, "URL",
     "rdma|softrdma|tcp://ADDRESS[:PORT]; may be repeated [all three]", add_listener},
    {"state-dir", Key::Kind::path, "DIR",
     "Keeps file handles valid across restarts [/var/lib/rpcrdma, or ~/.local/state/rpcrdma]",
     [](Settings& to, Text text) { return store_in(to.state_directory, text); }},
    {"control", Key::Kind::path, "SOCKET", "Where rpcrdmactl finds this server",
     [](Settings& to, Text text) { return store_in(to.control_socket, text); }},
    {"rdma-secure", Key::Kind::toggle, "",
     "Enforce 'secure' on rdma too; the Linux client then needs 'insecure' [yes]",
     [](Settings& to, Text text) { return store_in(to.rdma_secure, parse_toggle(text)); }},
    {"manage-gids", Key::Kind::toggle, "",
     "Look each user's groups up here, so that more than 16 count",
     [](Settings& to, Text text) { return store_in(to.manage_gids, parse_toggle(text)); }},
    {"metrics", Key::Kind::single, "ADDR:PORT", "Serve Prometheus metrics here, to anyone [off]",
     set_metrics},
    {"log-format", Key::Kind::single, "FORMAT",
     "text, json or journal [journal under systemd, otherwise text]",
     [](Settings& to, Text text) {
       return store_in(to.log.format, control::parse_log_format(text));
     }},
    {"log-file", Key::Kind::path, "FILE", "Append the log here [standard error]",
     [](Settings& to, Text text) { return store_in(to.log.file, text); }},
    {"log-level", Key::Kind::single, "LEVEL", "debug, info, warn or error [info]",
     [](Settings& to, Text text) {
       return store_in(to.log.level, control::parse_log_level(text));
     }},
    {"tos", Key::Kind::single, "N", "The IP traffic class, 0 to 255, which lossless RoCE needs",
     [](Settings& to, Text text) {
       return store_in(to.server.traffic_class, parse_traffic_class(text));
     }},
    {"relaxed-ordering", Key::Kind::toggle, "",
     "Let the card reorder its writes to memory, which is faster on most processors [yes]",
     [](Settings& to, Text text) {
       return store_in(to.server.relaxed_ordering, parse_toggle(text));
     }},
    {"remote-invalidation", Key::Kind::single, "WHEN",
     "auto, on or off: whether replies use Send With Invalidate [auto]",
     [](Settings& to, Text text) {
       return store_in(to.server.remote_invalidation, parse_auto_or_toggle(text));
     }},
    {"silence-timeout", Key::Kind::single, "SECONDS",
     "Drop a client whose path is silent this long [20]",
     [](Settings& to, Text text) {
       return store_in(to.server.silence_timeout, parse_timeout(text));
     }},
    {"threads", Key::Kind::single, "N",
     "The event loops that serve connections, or auto [one for each processor, up to 64]",
     [](Settings& to, Text text) { return store_in(to.threads, parse_threads(text)); }},
    {"memory-budget", Key::Kind::single, "SIZE",
     "The most memory to register for each RDMA transport [128M for each thread, or 256M]",
     [](Settings& to, Text text) { return store_in(to.memory_budget, parse_budget(text)); }},
    {"max-connections", Key::Kind::single, "N",
     "The most connections; one address gets a quarter, or 1024 if that is more [4096]",
     [](Settings& to, Text text) {
       return store_in(to.server.max_connections, parse_connections(text));
     }},
    {"lease-time", Key::Kind::single, "SECONDS",
     "How long a silent NFSv4 client keeps its locks [90]",
     [](Settings& to, Text text) { return store_in(to.lease_time, parse_lease(text)); }},
});

}  // namespace

std::span<const Key> all_keys() { return kKeys; }

}  // namespace rpcrdma::rpcrdmad
