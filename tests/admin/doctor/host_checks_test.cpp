// Machines that the lab cannot make: InfiniBand, RoCE v1, several ports.

#include "admin/doctor/host_checks.hpp"

#include <gtest/gtest.h>

#include <cerrno>

namespace rpcrdma::diagnosis {
namespace {

Gid gid_of(const char* address, int version, const char* interface = "eth0") {
  return {Address::parse(address, 0).value(), version, {interface, 1500}};
}

Port roce_port(std::vector<Gid> gids) {
  return {.device = "mlx5_0", .mtu = 1024, .gids = std::move(gids)};
}

HostRoute route_from(const char* source, const char* interface, const char* device = "") {
  return {.source = Address::parse(source, 0).value(),
          .interface = {interface, 1500},
          .device = device,
          .port = 1};
}

TEST(HostChecks, AnInfiniBandPortThatStaysInInitNeedsASubnetManager) {
  std::vector<Port> ports{
      {.device = "mlx4_0", .link = LinkLayer::infiniband, .state = PortState::initializing}};
  EXPECT_EQ(check_port(ports).cause, "no_subnet_manager");
  ports[0].state = PortState::down;
  EXPECT_EQ(check_port(ports).cause, "port_down");
  ports[0].state = PortState::active;
  ports[0].gids = {gid_of("fe80::1", 0, "")};
  EXPECT_EQ(check_port(ports).verdict, CheckStatus::ok);
  EXPECT_EQ(check_gid(ports, {}).verdict, CheckStatus::ok) << "link-local GIDs are usual there";
}

TEST(HostChecks, ADeviceWithoutReliableConnectionsIsOfNoUse) {
  RdmaFacts facts{.ports = {{.device = "efa0", .link = LinkLayer::datagram}}};
  EXPECT_EQ(check_port(facts.ports).cause, "no_reliable_connections");
  EXPECT_EQ(explain_no_card(facts, std::nullopt).cause, "no_reliable_connections");
  facts.ports.push_back(roce_port({}));
  EXPECT_EQ(check_port(facts.ports).detail, "active: mlx5_0/1");
  EXPECT_EQ(explain_no_card(facts, "mlx5_0").cause, "no_address");
  EXPECT_EQ(explain_no_card(facts, "mlx5_1").cause, "no_device");
}

TEST(HostChecks, TheCardIsNamed) {
  std::vector<Port> ports{roce_port({})};
  ports[0].gigabits = 100;
  ports[0].card = {0x2c9, 4123, "20.39.1002", "mlx5_core", 1};
  EXPECT_EQ(check_card(ports).detail,
            "mlx5_0/1: vendor NVIDIA (0x2c9), part 4123, firmware 20.39.1002, driver mlx5_core, "
            "RoCE, 100 Gb/s, MTU 1024, NUMA node 1");
}

TEST(HostChecks, OnlyThePortOfTheRouteCounts) {
  RdmaFacts facts{
      .ports = {roce_port({gid_of("192.0.2.1", 2)}), roce_port({gid_of("fe80::2", 2, "eth1")})}};
  facts.ports[1].device = "mlx5_1";
  facts.ports[1].state = PortState::down;
  const auto cause = [&](const std::optional<HostRoute>& route) {
    return check_port(ports_in_question(facts, route)).cause;
  };
  EXPECT_EQ(cause(std::nullopt), "");
  EXPECT_EQ(cause(route_from("192.0.2.1", "eth0", "mlx5_0")), "");
  EXPECT_EQ(cause(route_from("192.0.2.129", "bond0", "mlx5_1")), "port_down");
  EXPECT_EQ(cause(route_from("192.0.2.129", "eth1")), "port_down");

  const HostRoute elsewhere = route_from("192.0.2.200", "eno1");
  EXPECT_EQ(cause(elsewhere), "");
  EXPECT_EQ(check_route(elsewhere, Transport::rdma, facts).cause, "route_without_rdma");
  EXPECT_EQ(check_route(elsewhere, Transport::softrdma, facts).verdict, CheckStatus::ok);
}

TEST(HostChecks, GidsMustBeRoutable) {
  std::vector<Port> ports{roce_port({gid_of("fe80::1", 1), gid_of("fe80::1", 2)})};
  EXPECT_EQ(check_gid(ports, {}).cause, "link_local_gid");
  EXPECT_EQ(check_gid(ports, route_from("fe80::1", "eth0")).verdict, CheckStatus::ok);

  ports[0].gids.push_back(gid_of("::ffff:192.0.2.1", 1));
  EXPECT_EQ(check_gid(ports, {}).cause, "roce_v1");
  ports[0].gids.push_back(gid_of("::ffff:192.0.2.1", 2));
  EXPECT_EQ(check_gid(ports, route_from("192.0.2.1", "eth0")).detail,
            "192.0.2.1 on mlx5_0/1, RoCE v2");
  ports[0].prefers_roce_v1 = true;
  EXPECT_EQ(check_gid(ports, {}).cause, "roce_v1");
}

TEST(HostChecks, AnRdmaPacketMustFitItsInterface) {
  std::vector<Port> ports{roce_port({gid_of("192.0.2.1", 2)})};
  EXPECT_EQ(check_mtu(ports).verdict, CheckStatus::ok);
  ports[0].mtu = 4096;
  EXPECT_EQ(check_mtu(ports).cause, "mtu_mismatch");
}

TEST(HostChecks, OneUsableDeviceIsEnough) {
  RdmaFacts facts{.kernel_devices = {"irdma0", "mlx5_0"},
                  .verbs_nodes = {{"uverbs0", EACCES}, {"uverbs1", EACCES}}};
  EXPECT_EQ(check_nodes(facts).cause, "device_node_denied");
  EXPECT_EQ(check_provider(facts).verdict, CheckStatus::fail);
  facts.verbs_nodes[1].error = 0;
  facts.usable_devices = {"mlx5_0"};
  EXPECT_EQ(check_nodes(facts).verdict, CheckStatus::ok);
  EXPECT_EQ(check_provider(facts).verdict, CheckStatus::warn);
  facts.manager.error = ENOENT;
  EXPECT_NE(check_nodes(facts).remedy.find("rdma_ucm"), std::string::npos);
}

}  // namespace
}  // namespace rpcrdma::diagnosis
