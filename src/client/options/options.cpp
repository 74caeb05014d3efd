#include "client/options/options.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "client/options/option_table.hpp"
#include "support/errors.hpp"

namespace rpcrdma::mount {
namespace {

using client::NfsVersion;

Result<void> resolve_versions(OptionsDraft& draft) {
  const bool must_lock = draft.lock.value_or(false);
  // Only version 3 has a MOUNT service, so mountproto= or mountvers= implies that version.
  const bool is_three = draft.major_version == 3 ||
                        (!draft.major_version && !draft.minor_version && draft.names_mount_service);
  if (is_three && draft.minor_version) {
    return invalid_argument("option 'minorversion': version 3 has none; use vers=4");
  }
  if (is_three && must_lock) {
    return invalid_argument(
        "option 'lock': this client has no locks between nodes on version 3; use vers=4, or "
        "nolock");
  }
  if (is_three || draft.minor_version) {
    draft.connect.versions.assign(1, draft.minor_version.value_or(NfsVersion::v3));
  } else if (draft.major_version || must_lock) {
    std::erase(draft.connect.versions, NfsVersion::v3);
  }
  // As in nfs(5), `lock` and `nolock` override `local_lock=` wherever they stand.
  const std::string_view local =
      draft.lock ? (must_lock ? "none" : "all") : draft.local_lock.value_or("none");
  draft.locks = {.flock = local == "none" || local == "posix",
                 .posix = local == "none" || local == "flock"};
  // Mount tables show local_lock=none on every ordinary mount, so it cannot be refused.
  if (is_three && draft.local_lock && local != "all") {
    draft.notices.push_back(
        fmt::format("local_lock={}: on version 3, {} locks fail with ENOLCK; use vers=4, or nolock",
                    local, local == "none" ? "all" : "other"));
  }
  return {};
}

/// Applies the options whose effect is known only once the whole list has been read.
Result<void> resolve_dependent_options(OptionsDraft& draft) {
  client::ConnectSettings& connect = draft.connect;
  if (const Result<void> resolved = resolve_versions(draft); !resolved) {
    return resolved;
  }
  if (const auto address = Address::parse(connect.host, 0);
      address && address->family() == AddressFamily::ipv4 &&
      connect.rpc.family == AddressFamily::ipv6) {
    return invalid_argument(
        fmt::format("proto={0}6 means IPv6, but {1} is an IPv4 address; use proto={0}",
                    to_string(*connect.transport), address->host()));
  }
  // The kernel opens a device without asking us.
  if (draft.flags.devices && !draft.flags.default_permissions.value_or(true)) {
    return invalid_argument(
        "option 'nodefault_permissions': with dev, anyone could open any device; leave one out");
  }
  if (draft.soft) {
    connect.rpc.max_retries = draft.retries;
    draft.cache.soft_timeout = connect.rpc.reply_timeout;
  }
  if (!draft.attribute_cache) {
    draft.flags.synchronous = true;
    draft.cache.files = draft.cache.directories = {};
  }
  if (draft.mount_over_udp) {
    connect.mount_port.reset();  // It is a UDP port, and we ask over TCP.
  }
  connect.rpc.connections = std::min<std::uint32_t>(draft.connections, Client::kMaxConnections);
  if (connect.rpc.connections < draft.connections) {
    draft.notices.push_back(
        fmt::format("nconnect={}: using {} connections, the most that this client opens",
                    draft.connections, connect.rpc.connections));
  }
  return {};
}

}  // namespace

std::vector<std::string_view> split_options(std::string_view option_list) {
  std::vector<std::string_view> found;
  std::size_t start = 0;
  bool quoted = false;
  for (std::size_t at = 0; at <= option_list.size(); ++at) {
    if (at == option_list.size() || (option_list[at] == ',' && !quoted)) {
      found.push_back(option_list.substr(start, at - start));
      start = at + 1;
    } else if (option_list[at] == '"') {
      quoted = !quoted;
    }
  }
  return found;
}

Result<Options> parse_options(std::string_view source, std::string_view option_list, bool sloppy) {
  OptionsDraft draft;
  draft.connect.rpc.reserved_port = true;
  if (const Result<void> parsed = parse_source(source, draft.connect); !parsed) {
    return parsed.error();
  }
  const std::vector<std::string_view> list = split_options(option_list);
  sloppy = sloppy || std::ranges::count(list, "sloppy") > 0;
  for (const std::string_view option : list) {
    if (const Result<void> applied = apply_option(draft, option, sloppy); !applied) {
      return applied.error();
    }
  }
  if (const Result<void> resolved = resolve_dependent_options(draft); !resolved) {
    return resolved.error();
  }
  return Options(std::move(draft));
}

}  // namespace rpcrdma::mount
