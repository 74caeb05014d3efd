#pragma once

#include <optional>
#include <span>
#include <vector>

#include "admin/doctor/finding.hpp"
#include "admin/doctor/host_facts.hpp"

// Checks of this machine, in the order in which to run them. They do no I/O.
namespace rpcrdma::diagnosis {

Finding check_devices(const RdmaFacts& facts);
Finding check_nodes(const RdmaFacts& facts);
Finding check_provider(const RdmaFacts& facts);

/// The ports that the route would use, or all of them if there is no route or it uses none.
std::vector<Port> ports_in_question(const RdmaFacts& facts, const std::optional<HostRoute>& route);

// Each passes if one of the ports is fit for use.
Finding check_port(std::span<const Port> ports);
Finding check_card(std::span<const Port> ports);
Finding check_gid(std::span<const Port> ports, const std::optional<HostRoute>& route);
Finding check_mtu(std::span<const Port> ports);

/// Why find_card_addresses() found nothing for `wanted`.
Finding explain_no_card(const RdmaFacts& facts, const std::optional<std::string>& wanted);

/// The port's make, part, firmware, driver, link and NUMA node, in one line.
std::string summarize(const Port& port);
std::string_view vendor_name(std::uint32_t vendor_id);
std::string_view to_string(LinkLayer link);

Finding check_locked_memory(const RdmaFacts& facts);
Finding check_fuse(const DeviceNode& node);
Finding check_route(const Result<HostRoute, Finding>& route, Transport transport,
                    const RdmaFacts& facts);

}  // namespace rpcrdma::diagnosis
