// What only real devices do. Most cases need RPCRDMA_TEST_RDMA_ADDRESS. The one that deletes the
// device is for a throwaway guest, and also needs RPCRDMA_TEST_RDMA_DISPOSABLE=rxe (or siw), which
// says that rxe0 (or siw0) is on eth0.

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <future>

#include "rig.hpp"

namespace rpcrdma::fabric {
namespace {

class VerbsAnywhere : public FabricTest {};

TEST_F(VerbsAnywhere, LoopbackHasNoDevice) {
  fabric = make_verbs_fabric(*loop);
  testing::internal::CaptureStderr();
  start_connect(client, loopback.with_port(9), {});
  EXPECT_TRUE(until([&] { return client.fault.has_value(); }));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(client.fault.value().reason, Reason::no_device) << client.fault->detail;
  EXPECT_EQ(fabric->listen(loopback, {}, {}).error().reason, Reason::no_device);
}

class Verbs : public FabricTest, public testing::WithParamInterface<Address> {
 protected:
  void SetUp() override {
    fabric = make_verbs_fabric(*loop);
    listen(GetParam());
  }
};

class VerbsUnderALockLimit : public FabricTest, public testing::WithParamInterface<Address> {
 protected:
  /// Holds this process to the limit for good, even as root.
  static void limit_locked_memory(rlim_t size) {
    const rlimit limit{size, size};
    ::setrlimit(RLIMIT_MEMLOCK, &limit);
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, 2> sets{};
    ::syscall(SYS_capget, &header, sets.data());
    sets[0].effective &= ~(1U << CAP_IPC_LOCK);
    ::syscall(SYS_capset, &header, sets.data());
  }

  [[noreturn]] void register_too_much() {
    limit_locked_memory(1 << 20);
    fabric = make_verbs_fabric(*loop);
    listen(GetParam());
    connect(client, server);
    Bytes memory(2 << 20);
    const Fault fault = client.domain->register_memory(memory, kAllAccess).error();
    std::fputs(fault.detail.c_str(), stderr);
    std::_Exit(client.endpoint->device().lockable_bytes == 1 << 20 ? fault.number : 0);
  }
};

// In a process of its own: the kernel refuses RDMA descriptors once their opener's rights change.
TEST_P(VerbsUnderALockLimit, NameItAndTheRemedy) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(register_too_much(), testing::ExitedWithCode(ENOMEM), "limit is 1024 KiB; raise it");
}

TEST_P(Verbs, AWildcardListenerHearsOtherFabricsOnTheSameLoop) {
  const bool ipv6 = GetParam().family() == AddressFamily::ipv6;
  ASSERT_NO_FATAL_FAILURE(listen(*Address::parse(ipv6 ? "::" : "0.0.0.0", 0)));
  const auto other_fabric = make_verbs_fabric(*loop);
  Side from;
  from.adopt(*other_fabric->connect(GetParam().with_port(listener->address().port()),
                                    {.traffic_class = 0x68}));
  ASSERT_TRUE(until([&] { return from.routed; }));
  from.open_queues();
  ASSERT_TRUE(from.endpoint->establish({}));
  ASSERT_NO_FATAL_FAILURE(take_call(server));
  ASSERT_TRUE(server.endpoint->establish({}));
  ASSERT_TRUE(until([&] { return from.established && server.established; }));

  // The victim posted nothing, so only a device event can tell it the cause. rxe raises none.
  from.post({make_wr(Opcode::rdma_write, {from.memory(Bytes(8)).local()},
                     server.memory(Bytes(4)).remote(0, 8))});
  ASSERT_TRUE(until([&] { return from.fault && server.fault; }));
  const bool on_rxe = server.endpoint->device().name.starts_with("rxe");
  EXPECT_EQ(server.fault->reason, on_rxe ? Reason::peer_closed : Reason::protocol_error)
      << server.fault->detail;
}

/// The soft fabric against the kernel's own iWARP.
class SoftAndSiw : public FabricTest, public testing::WithParamInterface<Address> {
 protected:
  void exchange_everything() {
    ASSERT_NO_FATAL_FAILURE(connect(client, server));
    for (auto [from, to] : {std::pair(&client, &server), std::pair(&server, &client)}) {
      Memory& source = from->memory(pattern(1048579, 1));
      Memory& target = to->memory(Bytes(source.data.size()));
      Memory& sink = from->memory(Bytes(source.data.size()));
      Memory& inbox = to->memory(Bytes(70001));
      ASSERT_EQ(to->endpoint->post_receive(inbox.local()), 0);
      from->post({make_wr(Opcode::rdma_write, {source.local()}, target.remote()),
                  make_wr(Opcode::rdma_read, {sink.local()}, target.remote()),
                  make_wr(Opcode::send, {source.local(0, inbox.data.size())})});
      ASSERT_TRUE(completes(*from));
      ASSERT_TRUE(until([side = to] { return !side->receive_completions.empty(); }));
      EXPECT_TRUE(sink.data == source.data);
      EXPECT_TRUE(inbox.data == pattern(inbox.data.size(), 1));
    }
  }

  void TearDown() override {
    client.endpoint.reset();
    server.endpoint.reset();
    listener.reset();
  }

  std::unique_ptr<Fabric> other = make_verbs_fabric(*loop);
};

TEST_P(SoftAndSiw, SiwCalls) {
  listen(GetParam());
  std::swap(fabric, other);
  exchange_everything();
}

TEST_P(SoftAndSiw, SiwAnswers) {
  std::swap(fabric, other);
  listen(GetParam());
  std::swap(fabric, other);
  exchange_everything();
}

// An iWARP responder may send nothing until it has had a frame (RFC 5044 §7.1.2).
TEST_P(SoftAndSiw, SiwSendsAZeroLengthWriteToASilentPeer) {
  listen(GetParam());
  std::swap(fabric, other);
  ASSERT_NO_FATAL_FAILURE(connect(client, server));
  ASSERT_EQ(client.endpoint->post_receive(client.memory(Bytes(8)).local()), 0);
  server.post({make_wr(Opcode::send, {server.memory(Bytes(8)).local()})});
  ASSERT_TRUE(until([&] { return !client.receive_completions.empty(); }));
  EXPECT_EQ(client.completed, 0U);
}

std::string disposable_driver() {
  const char* driver = std::getenv("RPCRDMA_TEST_RDMA_DISPOSABLE");
  return driver != nullptr ? driver : "";
}

class DisposableDevice : public Verbs {};

TEST_P(DisposableDevice, CanBeDeletedAndIsFoundAgain) {
  const std::string device = disposable_driver() + "0";
  for (int round = 0; round < 2; ++round) {
    Side from;
    Side to;
    ASSERT_NO_FATAL_FAILURE(connect(from, to));
    EXPECT_FALSE(server.domain && to.endpoint->can_use(*server.domain));
    server.domain = to.domain;  // Memory that outlives the device must not hold it.
    server.memory(Bytes(4096));

    auto deleting = std::async(std::launch::async,
                               [&] { return std::system(("rdma link delete " + device).c_str()); });
    EXPECT_TRUE(until([&] { return from.fault && to.fault && listener_fault; }));
    from.endpoint.reset();
    to.endpoint.reset();
    EXPECT_EQ(std::exchange(listener_fault, {}).value().reason, Reason::device_removed);
    ASSERT_TRUE(until([&] { return deleting.wait_for(Duration()) == std::future_status::ready; }));
    ASSERT_EQ(deleting.get(), 0);

    Side early;
    start_connect(early, GetParam().with_port(9), {});
    EXPECT_EQ(early.fault.value().reason, Reason::no_device) << early.fault->detail;

    const std::string add = "rdma link add " + device + " type " + disposable_driver();
    ASSERT_EQ(std::system((add + " netdev eth0").c_str()), 0);
    ASSERT_TRUE(until([&] { return static_cast<bool>(fabric->listen(GetParam(), {}, {})); }));
    ASSERT_NO_FATAL_FAILURE(listen(GetParam()));
  }
}

INSTANTIATE_TEST_SUITE_P(Fabric, Verbs, testing::ValuesIn(rdma_addresses()));
INSTANTIATE_TEST_SUITE_P(Fabric, VerbsUnderALockLimit, testing::ValuesIn(rdma_addresses()));
INSTANTIATE_TEST_SUITE_P(Fabric, DisposableDevice,
                         testing::ValuesIn(disposable_driver().empty() ? std::vector<Address>()
                                                                       : rdma_addresses()));
INSTANTIATE_TEST_SUITE_P(Fabric, SoftAndSiw,
                         testing::ValuesIn(std::filesystem::exists("/sys/module/siw")
                                               ? rdma_addresses()
                                               : std::vector<Address>()));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(SoftAndSiw);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Verbs);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(VerbsUnderALockLimit);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(DisposableDevice);

}  // namespace
}  // namespace rpcrdma::fabric
