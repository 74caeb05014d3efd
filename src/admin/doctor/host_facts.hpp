#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "admin/doctor/finding.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/url.hpp"

// Facts about this machine. Gathering them sends nothing but a name lookup.
namespace rpcrdma::diagnosis {

/// A `datagram` device, such as EFA or usNIC, has no reliable connections.
enum class LinkLayer : std::uint8_t { infiniband, roce, iwarp, datagram };
enum class PortState : std::uint8_t { down, initializing, active };

struct Interface {
  std::string name;
  std::uint32_t mtu = 0;
};

struct Gid {
  Address address;       ///< On RoCE, a GID is an IP address.
  int roce_version = 0;  ///< 0 on other links.
  Interface interface;   ///< Its name is empty on InfiniBand.
};

/// What libibverbs gives as the vendor of Soft-RoCE.
inline constexpr std::uint32_t kSoftRoceVendor = 0xffffff;

/// What the ports of one device have in common. A text is empty if it is unknown.
struct Card {
  std::uint32_t vendor_id = 0;  ///< An IEEE OUI or a PCI vendor id, as the driver likes.
  std::uint32_t part_id = 0;
  std::string firmware;
  std::string driver;
  std::optional<int> numa_node;
};

struct Port {
  std::string device;
  std::uint32_t number = 1;
  LinkLayer link = LinkLayer::roce;
  PortState state = PortState::active;
  std::uint32_t mtu = 0;  ///< The data in one RDMA packet.
  std::vector<Gid> gids;
  bool prefers_roce_v1 = false;  ///< The RDMA CM's default_roce_mode is v1.
  double gigabits = 0;           ///< The link's speed in Gb/s, or 0 if that is unknown.
  Card card;
};

struct DeviceNode {
  std::string path;
  int error = 0;  ///< The errno from access(2) for reading and writing.
};

struct RdmaFacts {
  std::vector<std::string> kernel_devices;
  DeviceNode manager;
  std::vector<DeviceNode> verbs_nodes;
  std::vector<std::string> usable_devices;  ///< Those that libibverbs can open.
  std::vector<Port> ports;
  std::optional<std::uint64_t> lock_limit;  ///< None if nothing limits this process.
};

struct HostRoute {
  Address peer;
  Address source;
  Interface interface;

  // The device and port that the RDMA CM would use. `device` is empty if there is none.
  std::string device;
  std::uint32_t port = 0;
};

RdmaFacts gather_rdma_facts();
DeviceNode inspect_node(std::string path);

/// One local address, as `source`, for each RDMA port that has any. `wanted` is a device's name or
/// an address, and none means all.
std::vector<HostRoute> find_card_addresses(const std::optional<std::string>& wanted);

/// The `name_lookup` failure, with its remedy.
Finding name_lookup_failure(std::string detail);

/// The route to the first of the host's addresses that the URL's transport could use, or else to
/// its first address. The failure's cause is `name_lookup` or `no_route`.
Result<HostRoute, Finding> find_route(const Url& url);

}  // namespace rpcrdma::diagnosis
