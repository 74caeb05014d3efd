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

enum class LinkLayer : std::uint8_t { infiniband, roce, iwarp };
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

struct Port {
  std::string device;
  std::uint32_t number = 1;
  LinkLayer link = LinkLayer::roce;
  PortState state = PortState::active;
  std::uint32_t mtu = 0;  ///< The data in one RDMA packet.
  std::vector<Gid> gids;
  bool prefers_roce_v1 = false;  ///< The RDMA CM's default_roce_mode is v1.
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

/// The `name_lookup` failure, with its remedy.
Finding name_lookup_failure(std::string detail);

/// The route to the first of the host's addresses that the URL's transport could use, or else to
/// its first address. The failure's cause is `name_lookup` or `no_route`.
Result<HostRoute, Finding> find_route(const Url& url);

}  // namespace rpcrdma::diagnosis
