#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rpcrdma/address.hpp"
#include "rpcrdma/url.hpp"

// What this machine says about itself. Gathering it sends nothing but a name lookup.
namespace rpcrdma::diagnosis {

enum class Link : std::uint8_t { infiniband, roce, iwarp };
enum class PortState : std::uint8_t { down, initializing, active };

struct Interface {
  std::string name;
  std::uint32_t mtu = 0;
};

struct Gid {
  Address address;       ///< On RoCE, a GID is an IP address.
  int roce_version = 0;  ///< 0 on other links.
  Interface interface;   ///< It has no name on InfiniBand.
};

struct Port {
  std::string device;
  std::uint32_t number = 1;
  Link link = Link::roce;
  PortState state = PortState::active;
  std::uint32_t mtu = 0;  ///< The data in one RDMA packet.
  std::vector<Gid> gids;
  bool prefers_roce_v1 = false;  ///< Someone has set the connection manager's default to it.
};

struct DeviceNode {
  std::string path;
  int error = 0;  ///< From asking whether this user may read and write it.
};

struct RdmaFacts {
  std::vector<std::string> kernel_devices;
  DeviceNode manager;
  std::vector<DeviceNode> verbs_nodes;
  std::vector<std::string> usable_devices;  ///< Those that libibverbs can open.
  std::vector<Port> ports;
  std::optional<std::uint64_t> lock_limit;  ///< None if nothing limits this process.
};

struct Route {
  Address peer;
  Address source;
  Interface interface;

  // What the connection manager would use. There is no device if it knows of none.
  std::string device;
  std::uint32_t port = 0;
};

enum class RouteProblem : std::uint8_t { name_lookup, no_route };

struct NoRoute {
  RouteProblem problem = RouteProblem::no_route;
  std::string why;
};

RdmaFacts gather_rdma_facts();
DeviceNode inspect_node(std::string path);

/// To the first of the host's addresses that the URL's transport could use, or else to the first.
Result<Route, NoRoute> find_route(const Url& url);

}  // namespace rpcrdma::diagnosis
