#include "admin/doctor/host_facts.hpp"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <span>

#include "support/errors.hpp"
#include "support/link_local.hpp"
#include "support/lock_limit.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::diagnosis {
namespace {

template <auto Release>
struct Releaser {
  void operator()(auto* object) const { Release(object); }
};

template <typename Object, auto Release>
using Owned = std::unique_ptr<Object, Releaser<Release>>;

std::vector<std::string> names_in(const std::filesystem::path& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(directory, error)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

/// Gets the MTU by ioctl, since /sys may show another network namespace.
Interface interface_named(const char* name) {
  ifreq request{};
  std::string_view(name).copy(request.ifr_name, IFNAMSIZ - 1);
  const UniqueFd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const bool known = socket && ::ioctl(socket.get(), SIOCGIFMTU, &request) == 0;
  return {name, known ? static_cast<std::uint32_t>(request.ifr_mtu) : 0};
}

struct LocalAddress {
  Address address;
  std::string interface;
};

std::vector<LocalAddress> local_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) {
    return {};
  }
  const Owned<ifaddrs, ::freeifaddrs> list(first);
  std::vector<LocalAddress> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (const auto address =
            entry->ifa_addr != nullptr ? Address::from_sockaddr(*entry->ifa_addr) : std::nullopt) {
      found.push_back({*address, entry->ifa_name});
    }
  }
  return found;
}

Interface interface_with(const Address& address) {
  const std::vector<LocalAddress> all = local_addresses();
  const auto found = std::ranges::find(all, address, &LocalAddress::address);
  return found != all.end() ? interface_named(found->interface.c_str()) : Interface();
}

/// The port's width and speed are each one bit, which selects an item of these tables.
double gigabits_of(const ibv_port_attr& attributes) {
  constexpr std::array<double, 9> kLanes{0, 1, 4, 8, 12, 2};
  constexpr std::array<double, 9> kLaneSpeeds{0, 2.5, 5, 10, 10, 14, 25, 50, 100};
  return kLanes.at(static_cast<std::size_t>(std::bit_width(attributes.active_width))) *
         kLaneSpeeds.at(static_cast<std::size_t>(std::bit_width(attributes.active_speed)));
}

Card describe_card(const ibv_device& device, const ibv_device_attr& attributes) {
  const std::filesystem::path bus_device = std::filesystem::path(device.ibdev_path) / "device";
  std::error_code absent;
  Card card{.vendor_id = attributes.vendor_id,
            .part_id = attributes.vendor_part_id,
            .firmware = {attributes.fw_ver, ::strnlen(attributes.fw_ver, sizeof attributes.fw_ver)},
            .driver = std::filesystem::read_symlink(bus_device / "driver", absent).filename()};
  if (int node = -1; std::ifstream(bus_device / "numa_node") >> node && node >= 0) {
    card.numa_node = node;
  }
  return card;
}

Gid describe_gid(const ibv_gid_entry& entry) {
  sockaddr_in6 address{.sin6_family = AF_INET6};
  std::memcpy(&address.sin6_addr, entry.gid.raw, sizeof address.sin6_addr);
  Gid gid{Address::from_sockaddr(reinterpret_cast<const sockaddr&>(address)).value_or(Address())};
  if (entry.gid_type != IBV_GID_TYPE_IB) {
    gid.roce_version = entry.gid_type == IBV_GID_TYPE_ROCE_V1 ? 1 : 2;
  }
  if (std::array<char, IF_NAMESIZE> name{}; ::if_indextoname(entry.ndev_ifindex, name.data())) {
    gid.interface = interface_named(name.data());
  }
  return gid;
}

Port describe_port(ibv_context& context, std::uint8_t number, const ibv_port_attr& attributes) {
  Port port{.device = ::ibv_get_device_name(context.device),
            .number = number,
            .link = attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? LinkLayer::roce
                                                                     : LinkLayer::infiniband,
            .state = PortState::down,
            .mtu = 128U << std::min<unsigned>(attributes.active_mtu, IBV_MTU_4096),
            .gigabits = gigabits_of(attributes)};
  if (context.device->transport_type == IBV_TRANSPORT_IWARP) {
    port.link = LinkLayer::iwarp;
  } else if (context.device->transport_type != IBV_TRANSPORT_IB) {
    port.link = LinkLayer::datagram;
  }
  if (attributes.state >= IBV_PORT_ACTIVE) {
    port.state = PortState::active;
  } else if (attributes.state >= IBV_PORT_INIT) {
    port.state = PortState::initializing;
  }
  for (int index = 0; index < attributes.gid_tbl_len; ++index) {
    ibv_gid_entry entry{};
    if (::ibv_query_gid_ex(&context, number, static_cast<std::uint32_t>(index), &entry, 0) == 0) {
      port.gids.push_back(describe_gid(entry));
    }
  }
  std::string mode;
  std::getline(std::ifstream(fmt::format("/sys/kernel/config/rdma_cm/{}/ports/{}/default_roce_mode",
                                         port.device, number)),
               mode);
  port.prefers_roce_v1 = mode.ends_with("v1");
  return port;
}

void add_device(RdmaFacts& facts, ibv_device* device) {
  const Owned<ibv_context, ::ibv_close_device> context(::ibv_open_device(device));
  ibv_device_attr attributes{};
  if (!context || ::ibv_query_device(context.get(), &attributes) != 0) {
    return;
  }
  facts.usable_devices.emplace_back(::ibv_get_device_name(device));
  for (unsigned index = 0; index < attributes.phys_port_cnt; ++index) {
    const auto number = static_cast<std::uint8_t>(index + 1);
    if (ibv_port_attr port{}; ::ibv_query_port(context.get(), number, &port) == 0) {
      facts.ports.push_back(describe_port(*context, number, port));
      facts.ports.back().card = describe_card(*device, attributes);
    }
  }
}

/// Binding to an address makes the connection manager choose its device.
void add_rdma_device(HostRoute& route) {
  const Owned<rdma_event_channel, ::rdma_destroy_event_channel> channel(
      ::rdma_create_event_channel());
  rdma_cm_id* id = nullptr;
  if (!channel || ::rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP) != 0) {
    return;
  }
  const Owned<rdma_cm_id, ::rdma_destroy_id> owner(id);
  sockaddr_storage source{};
  route.source.to_sockaddr(source);
  if (::rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&source)) == 0 && id->verbs != nullptr) {
    route.device = ::ibv_get_device_name(id->verbs->device);
    route.port = id->port_num;
  }
}

/// Connecting a datagram socket looks the route up, and sends nothing.
Result<HostRoute, Finding> route_to(const addrinfo& target, Transport transport) {
  const Address peer = Address::from_sockaddr(*target.ai_addr).value_or(Address());
  const UniqueFd socket(::socket(target.ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto& source = reinterpret_cast<sockaddr&>(storage);
  socklen_t size = sizeof storage;
  if (!socket || ::connect(socket.get(), target.ai_addr, target.ai_addrlen) != 0 ||
      ::getsockname(socket.get(), &source, &size) != 0) {
    const int number = errno;
    return failure("no_route",
                   fmt::format("no route to {}: {}", peer.host(), describe_errno(number)),
                   "bring the interface up with an address, or add a route; see `ip route`");
  }
  HostRoute route{peer, Address::from_sockaddr(source).value_or(Address()).with_port(0)};
  route.interface = interface_with(route.source);
  if (transport == Transport::rdma && !peer.is_loopback()) {
    add_rdma_device(route);
  }
  return route;
}

}  // namespace

DeviceNode inspect_node(std::string path) {
  const int error = ::access(path.c_str(), R_OK | W_OK) == 0 ? 0 : errno;
  return {std::move(path), error};
}

RdmaFacts gather_rdma_facts() {
  RdmaFacts facts{.kernel_devices = names_in("/sys/class/infiniband"),
                  .manager = inspect_node("/dev/infiniband/rdma_cm"),
                  .lock_limit = lock_limit()};
  for (const std::string& name : names_in("/dev/infiniband")) {
    if (name.starts_with("uverbs")) {
      facts.verbs_nodes.push_back(inspect_node("/dev/infiniband/" + name));
    }
  }
  int count = 0;
  const Owned<ibv_device*, ::ibv_free_device_list> devices(::ibv_get_device_list(&count));
  for (ibv_device* device : std::span(devices.get(), devices ? static_cast<unsigned>(count) : 0)) {
    add_device(facts, device);
  }
  return facts;
}

std::vector<HostRoute> find_card_addresses(const std::optional<std::string>& wanted) {
  const std::optional<Address> named = wanted ? Address::parse(*wanted, 0) : std::nullopt;
  std::vector<LocalAddress> candidates =
      named ? std::vector<LocalAddress>{{*named}} : local_addresses();
  // Of a port's addresses, take the one that a mount is likeliest to use.
  std::ranges::sort(candidates, {}, [](const LocalAddress& local) {
    return std::pair(is_link_local(local.address), local.address);
  });
  std::vector<HostRoute> routes;
  for (const LocalAddress& local : candidates) {
    HostRoute route{local.address, local.address};
    add_rdma_device(route);
    const bool is_new = std::ranges::none_of(routes, [&](const HostRoute& earlier) {
      return earlier.device == route.device && earlier.port == route.port;
    });
    if (!route.device.empty() && is_new && (!wanted || named || route.device == *wanted)) {
      routes.push_back(std::move(route));
    }
  }
  return routes;
}

Finding name_lookup_failure(std::string detail) {
  return failure("name_lookup", std::move(detail), "check the name with `getent ahosts`");
}

Result<HostRoute, Finding> find_route(const Url& url) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_DGRAM};
  addrinfo* first = nullptr;
  const int status =
      ::getaddrinfo(url.host.c_str(), std::to_string(url.port).c_str(), &hints, &first);
  if (status != 0) {
    return name_lookup_failure(
        fmt::format("cannot resolve {}: {}", url.host, ::gai_strerror(status)));
  }
  const Owned<addrinfo, ::freeaddrinfo> list(first);
  Result<HostRoute, Finding> best = route_to(*first, url.transport);
  for (const addrinfo* other = first->ai_next; other != nullptr; other = other->ai_next) {
    Result<HostRoute, Finding> route = route_to(*other, url.transport);
    if (route && (!best || (best->device.empty() && !route->device.empty()))) {
      best = std::move(route);
    }
  }
  return best;
}

}  // namespace rpcrdma::diagnosis
