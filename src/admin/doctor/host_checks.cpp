#include "admin/doctor/host_checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <iterator>
#include <set>

#include "admin/doctor/sync_client.hpp"
#include "support/errors.hpp"
#include "support/link_local.hpp"
#include "support/wording.hpp"

namespace rpcrdma::diagnosis {
namespace {

/// The smallest RLIMIT_MEMLOCK with which a client connects. See docs/reference/limits.md.
constexpr std::uint64_t kMinLockLimit = std::uint64_t{2560} << 10;

/// The most that IPv6, UDP and RoCE's own headers add to a packet's data.
constexpr std::uint32_t kRoceHeaders = 96;

std::string listed(const auto& words) { return fmt::format("{}", fmt::join(words, ", ")); }

bool has_connections(const Port& port) { return port.link != LinkLayer::datagram; }

bool is_active(const Port& port) {
  return port.state == PortState::active && has_connections(port);
}

/// `rxe0/1 (eth0)`, in the manner of `rdma link`.
std::string label(const Port& port) {
  std::set<std::string> interfaces;
  for (const Gid& gid : port.gids) {
    interfaces.insert(gid.interface.name);
  }
  interfaces.erase("");
  return fmt::format("{}/{}{}", port.device, port.number,
                     interfaces.empty() ? "" : " (" + listed(interfaces) + ")");
}

std::string labels(std::span<const Port> ports) {
  std::vector<std::string> words;
  std::ranges::transform(ports, std::back_inserter(words), label);
  return listed(words);
}

std::vector<Port> ports_where(std::span<const Port> ports, const auto& wanted) {
  std::vector<Port> chosen;
  std::ranges::copy_if(ports, std::back_inserter(chosen), wanted);
  return chosen;
}

/// Checks each active port, and returns the best finding.
Finding best_of(std::span<const Port> ports, const auto& check) {
  std::optional<Finding> best;
  for (const Port& port : ports_where(ports, is_active)) {
    Finding finding = check(port);
    if (!best || finding.verdict < best->verdict) {
      best = std::move(finding);
    }
  }
  return best.value_or(skipped("no port is active"));
}

std::vector<std::string> unusable_devices(const RdmaFacts& facts) {
  std::vector<std::string> names = facts.kernel_devices;
  std::erase_if(names,
                [&](const auto& name) { return std::ranges::count(facts.usable_devices, name); });
  return names;
}

Finding node_failure(const DeviceNode& node, std::string_view module) {
  if (node.error == ENOENT) {
    return failure("no_device_node", node.path + " is missing",
                   fmt::format("run `modprobe {}`, or give the container /dev/infiniband", module));
  }
  return failure("device_node_denied", fmt::format("{}: {}", node.path, describe_errno(node.error)),
                 "install rdma-core, whose udev rules open it to everyone, or allow the container "
                 "that device");
}

Finding check_roce_gids(const Port& port, const std::optional<HostRoute>& route) {
  const auto is_source = [&](const Gid& gid) {
    return route && std::ranges::equal(gid.address.octets(), route->source.octets());
  };
  const bool has_source = std::ranges::any_of(port.gids, is_source);
  const Gid* best = nullptr;
  for (const Gid& gid : port.gids) {
    const bool serves = has_source ? is_source(gid) : !is_link_local(gid.address);
    if (serves && (best == nullptr || gid.roce_version > best->roce_version)) {
      best = &gid;
    }
  }
  if (best == nullptr) {
    return failure("link_local_gid", label(port) + " has no GID but link-local ones",
                   "give its interface an IP address, from which the GID is made");
  }
  const int version = port.prefers_roce_v1 ? 1 : best->roce_version;
  std::string detail =
      fmt::format("{} on {}/{}, RoCE v{}", best->address.host(), port.device, port.number, version);
  if (version == 1) {
    return warning("roce_v1", detail + ", which crosses no router and reaches no v2 peer",
                   fmt::format("if the card has v2, write `RoCE v2` to /sys/kernel/config/rdma_cm/"
                               "{}/ports/{}/default_roce_mode",
                               port.device, port.number));
  }
  return passed(std::move(detail));
}

Finding check_port_mtu(const Port& port) {
  const auto widest =
      std::ranges::max_element(port.gids, {}, [](const Gid& gid) { return gid.interface.mtu; });
  if (port.link == LinkLayer::infiniband || widest == port.gids.end() ||
      widest->interface.mtu == 0) {
    return passed(fmt::format("{} on {}", port.mtu, label(port)));
  }
  const Interface& interface = widest->interface;
  if (port.link == LinkLayer::iwarp) {
    return passed(fmt::format("{} on {}", interface.mtu, interface.name));
  }
  std::string detail = fmt::format("{} on {}, and {} for RDMA on {}/{}", interface.mtu,
                                   interface.name, port.mtu, port.device, port.number);
  if (interface.mtu <= port.mtu) {
    return warning("mtu_mismatch", detail + ", which does not fit",
                   fmt::format("raise it to at least {} with `ip link set {} mtu`",
                               port.mtu + kRoceHeaders, interface.name));
  }
  return passed(std::move(detail));
}

}  // namespace

Finding check_devices(const RdmaFacts& facts) {
  if (facts.kernel_devices.empty()) {
    return failure("no_device", "this machine has no RDMA device",
                   "load the card's driver; or make a Soft-RoCE device with `modprobe -a "
                   "rdma_rxe rdma_ucm; rdma link add rxe0 type rxe netdev INTERFACE`; or use "
                   "softrdma://, which needs none");
  }
  return passed(listed(facts.kernel_devices));
}

Finding check_nodes(const RdmaFacts& facts) {
  if (facts.verbs_nodes.empty()) {
    return node_failure({"/dev/infiniband/uverbs0", ENOENT}, "ib_uverbs");
  }
  const auto open = std::ranges::find(facts.verbs_nodes, 0, &DeviceNode::error);
  if (open == facts.verbs_nodes.end()) {
    return node_failure(facts.verbs_nodes.front(), "ib_uverbs");
  }
  if (facts.manager.error != 0) {
    return node_failure(facts.manager, "rdma_ucm");
  }
  return passed(fmt::format("this user may use {} and {}", open->path, facts.manager.path));
}

Finding check_provider(const RdmaFacts& facts) {
  const std::vector<std::string> unusable = unusable_devices(facts);
  if (unusable.empty()) {
    return passed("libibverbs drives " + listed(facts.usable_devices));
  }
  Finding finding = failure(
      "no_provider", "libibverbs has no provider that can open " + listed(unusable),
      "install ibverbs-providers (libibverbs on the Red Hat family), or the card maker's own");
  if (!facts.usable_devices.empty()) {
    finding.verdict = CheckStatus::warn;
  }
  return finding;
}

std::vector<Port> ports_in_question(const RdmaFacts& facts, const std::optional<HostRoute>& route) {
  // The RDMA CM may not resolve an address whose port is down, so also match by interface.
  const std::vector<Port> routed = ports_where(facts.ports, [&](const Port& port) {
    if (route && !route->device.empty()) {
      return port.device == route->device && port.number == route->port;
    }
    return route && !route->interface.name.empty() &&
           std::ranges::any_of(port.gids, [&](const Gid& gid) {
             return gid.interface.name == route->interface.name;
           });
  });
  return routed.empty() ? facts.ports : routed;
}

Finding check_port(std::span<const Port> ports) {
  const std::vector<Port> active = ports_where(ports, is_active);
  if (!active.empty()) {
    return passed("active: " + labels(active));
  }
  const std::vector<Port> capable = ports_where(ports, has_connections);
  if (capable.empty() && !ports.empty()) {
    return failure("no_reliable_connections",
                   labels(ports) + " has no reliable connections, which RPC over RDMA needs",
                   "use an InfiniBand, RoCE or iWARP card; or softrdma:// or tcp://");
  }
  const std::vector<Port> waiting = ports_where(ports, [](const Port& port) {
    return port.link == LinkLayer::infiniband && port.state == PortState::initializing;
  });
  if (!waiting.empty()) {
    return failure(
        "no_subnet_manager", "linked but not active: " + labels(waiting),
        "start a subnet manager, such as opensm, on one machine or switch of the fabric");
  }
  return failure("port_down", "down: " + labels(capable),
                 "check the cable and the switch, and run `ip link set INTERFACE up`; `rdma link` "
                 "shows the state");
}

std::string_view to_string(LinkLayer link) {
  constexpr std::array<std::string_view, 4> kNames{"InfiniBand", "RoCE", "iWARP", "datagrams only"};
  return kNames.at(static_cast<std::size_t>(link));
}

std::string_view vendor_name(std::uint32_t vendor_id) {
  using Vendor = std::pair<std::uint32_t, std::string_view>;
  constexpr auto kVendors = std::to_array<Vendor>({{0x0002c9, "NVIDIA"},
                                                   {0x15b3, "NVIDIA"},
                                                   {0x8086, "Intel"},
                                                   {0x14e4, "Broadcom"},
                                                   {0x1425, "Chelsio"},
                                                   {0x001175, "Cornelis or Intel"},
                                                   {0x19e5, "HiSilicon"},
                                                   {0x1077, "Marvell"},
                                                   {0x1ded, "Alibaba"},
                                                   {0x1dd8, "AMD Pensando"},
                                                   {0x15ad, "VMware"},
                                                   {0x1414, "Microsoft"},
                                                   {0x1d0f, "Amazon"},
                                                   {0x1137, "Cisco"},
                                                   {0x626d74, "Soft-iWARP"},
                                                   {kSoftRoceVendor, "Soft-RoCE"}});
  const auto* const found = std::ranges::find(kVendors, vendor_id, &Vendor::first);
  return found != kVendors.end() ? found->second : "unknown";
}

std::string summarize(const Port& port) {
  const Card& card = port.card;
  const auto or_unknown = [](const std::string& text) { return text.empty() ? "unknown" : text; };
  return fmt::format(
      "{}/{}: vendor {} ({:#x}), part {}, firmware {}, driver {}, {}, {}, MTU {}, NUMA node {}",
      port.device, port.number, vendor_name(card.vendor_id), card.vendor_id, card.part_id,
      or_unknown(card.firmware), or_unknown(card.driver), to_string(port.link),
      port.gigabits > 0 ? fmt::format("{:g} Gb/s", port.gigabits) : "speed unknown", port.mtu,
      card.numa_node ? std::to_string(*card.numa_node) : "unknown");
}

Finding check_card(std::span<const Port> ports) {
  std::vector<std::string> lines;
  std::ranges::transform(ports_where(ports, is_active), std::back_inserter(lines), summarize);
  return passed(fmt::format("{}", fmt::join(lines, "; ")));
}

Finding explain_no_card(const RdmaFacts& facts, const std::optional<std::string>& wanted) {
  if (facts.ports.empty()) {
    for (const auto check : {check_devices, check_nodes, check_provider}) {
      if (Finding finding = check(facts); finding.failed()) {
        return finding;
      }
    }
  }
  const std::vector<Port> named =
      ports_where(facts.ports, [&](const Port& port) { return !wanted || port.device == *wanted; });
  if (wanted && named.empty()) {
    return failure("no_device", "no RDMA device has the name or address " + *wanted,
                   "name one of " + listed(facts.usable_devices));
  }
  Finding usable = check_port(named);
  return usable.failed() ? usable
                         : failure("no_address", "no IP address leads to " + labels(named),
                                   "give its interface one; on InfiniBand, the IPoIB interface");
}

Finding check_gid(std::span<const Port> ports, const std::optional<HostRoute>& route) {
  return best_of(ports, [&](const Port& port) {
    if (port.link == LinkLayer::roce) {
      return check_roce_gids(port, route);
    }
    return passed(fmt::format("{} is {}, so there is no RoCE GID to choose", label(port),
                              to_string(port.link)));
  });
}

Finding check_mtu(std::span<const Port> ports) { return best_of(ports, check_port_mtu); }

Finding check_locked_memory(const RdmaFacts& facts) {
  if (!facts.lock_limit) {
    return passed("this process may lock any amount");
  }
  const std::string detail = "the locked-memory limit is " + format_bytes(*facts.lock_limit);
  if (*facts.lock_limit < kMinLockLimit) {
    return failure("lock_limit",
                   fmt::format("{}, and RDMA needs {}", detail, format_bytes(kMinLockLimit)),
                   "raise it: `ulimit -l`, memlock in /etc/security/limits.conf, LimitMEMLOCK= in "
                   "a systemd unit, or `--ulimit memlock=-1` for a container");
  }
  return passed(detail);
}

// Only a warning: a server, and a machine that uses the kernel's client, need no FUSE.
Finding check_fuse(const DeviceNode& node) {
  if (node.error == 0) {
    return passed("this user may use " + node.path);
  }
  return warning(
      "no_fuse",
      fmt::format("mount.rpcrdma cannot work here: {}: {}", node.path, describe_errno(node.error)),
      node.error == ENOENT ? "run `modprobe fuse`, or give the container /dev/fuse"
                           : "mount as root, or give /dev/fuse the mode 0666");
}

Finding check_route(const Result<HostRoute, Finding>& route, Transport transport,
                    const RdmaFacts& facts) {
  if (!route) {
    return route.error();
  }
  const std::string detail =
      fmt::format("{} is reached from {} through {} (MTU {})", route->peer.host(),
                  route->source.host(), route->interface.name, route->interface.mtu);
  if (transport != Transport::rdma) {
    return passed(detail);
  }
  if (!route->device.empty()) {
    return passed(fmt::format("{}, on {}/{}", detail, route->device, route->port));
  }
  std::string remedy = fmt::format(
      "use the server's address on the network of {}, or correct the route", labels(facts.ports));
  if (const auto unusable = unusable_devices(facts); !unusable.empty()) {
    remedy += ", or install the provider for " + listed(unusable);
  }
  return failure("route_without_rdma", detail + ", which has no RDMA device", std::move(remedy));
}

}  // namespace rpcrdma::diagnosis
