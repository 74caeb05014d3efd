#include <cerrno>

#include "world/testbed_test.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;
using fabric::Opcode;

class SelfTesting : public sim::TestbedTest {
 protected:
  void SetUp() override { start_server(); }

  Result<void> connect(rpc::ClientCore& client) {
    std::optional<Result<void>> outcome;
    client.connect([&](Result<void> result) { outcome = std::move(result); });
    EXPECT_TRUE(run_until([&] { return outcome.has_value(); }));
    return outcome.value();
  }

  void expect_fallback_to_pool() {
    send(add_client(), {.bulk_out = 9000, .bulk_back = 9000});
    EXPECT_EQ(finish(), "");
    EXPECT_EQ(last(*client_log, "connected", "memreg"), "pool");
    EXPECT_EQ(client_log->records("memreg_fallback").size(), 1U);
    EXPECT_EQ(closes(*client_log), "");
  }
};

TEST_P(SelfTesting, PostsEveryVerbOnceForADevice) {
  rpc::ClientCore& client = add_client();
  ASSERT_TRUE(connect(client));
  client.reconnect();
  ASSERT_TRUE(connect(client));
  EXPECT_EQ(last(*client_log, "connected", "memreg"), "windows");
  // One bind is for each kind of invalidation, and one of the Writes is empty.
  const std::map<Opcode, std::size_t> expected{
      {Opcode::bind_mw, 2}, {Opcode::rdma_write, 2},           {Opcode::rdma_read, 1},
      {Opcode::send, 3},    {Opcode::send_with_invalidate, 1}, {Opcode::local_inv, 1}};
  EXPECT_EQ(client_host.card.posted, expected);
  EXPECT_EQ(client_host.card.regions_alive, 1U);
  EXPECT_TRUE(client_log->records("memreg_untested").empty());
}

TEST_P(SelfTesting, CatchesACardThatClaimsWindowsAndFailsEveryBind) {
  client_host.card.profile = sim::profile("fails_binds");
  expect_fallback_to_pool();
}

TEST_P(SelfTesting, CatchesACardThatRefusesEveryBind) {
  client_host.card.profile = sim::profile("refuses_binds");
  expect_fallback_to_pool();
}

TEST_P(SelfTesting, CatchesACardThatCannotInvalidate) {
  client_host.card.fail_completion = [](const fabric::WorkRequest& wr) {
    return wr.opcode == Opcode::local_inv;
  };
  expect_fallback_to_pool();
}

TEST_P(SelfTesting, CatchesACardThatLosesEveryBind) {
  client_host.card.swallow_work = [](const fabric::WorkRequest& wr) {
    return wr.opcode == Opcode::bind_mw;
  };
  expect_fallback_to_pool();
}

TEST_P(SelfTesting, ANamedMethodThatCannotWorkIsAClearError) {
  for (const char* name : {"fails_binds", "no_windows"}) {
    client_host.card.profile = sim::profile(name);
    const Result<void> outcome =
        connect(add_client({.memory_registration = MemoryRegistration::windows}));
    ASSERT_FALSE(outcome) << name;
    EXPECT_NE(outcome.error().message.find("; use memreg=auto"), std::string::npos)
        << outcome.error().message;
  }
}

TEST_P(SelfTesting, ADeviceThatCannotConnectToItselfIsTakenAtItsWord) {
  client_host.card.swallow_connect = [connects = 0]() mutable { return ++connects == 2; };
  ASSERT_TRUE(connect(add_client()));
  EXPECT_EQ(last(*client_log, "connected", "memreg"), "windows");
  EXPECT_EQ(client_host.card.posted[Opcode::bind_mw], 0U);
  EXPECT_EQ(last(*client_log, "memreg_untested", "memreg"), "windows");
}

std::vector<sim::TestBackend> backends_with_devices() {
  std::vector<sim::TestBackend> backends = sim::rdma_backends();
  std::erase_if(backends, [](const sim::TestBackend& backend) {
    return backend.transport != Transport::rdma;
  });
  return backends;
}

INSTANTIATE_TEST_SUITE_P(, SelfTesting, testing::ValuesIn(backends_with_devices()),
                         testing::PrintToStringParamName());

TEST(RegistrationChoice, ADisabledMethodIsTriedAgainAfterTenMinutes) {
  sim::Testbed testbed({Transport::rdma});
  testbed.client_host.card.profile = sim::profile("fails_binds");
  testbed.start_server();
  rpc::ClientCore& client = testbed.add_client({.idle_timeout = 1min});
  for (const char* expected : {"pool", "pool", "windows"}) {
    testbed.send(client, {.bulk_out = 9000});
    ASSERT_EQ(testbed.finish(), "");
    EXPECT_EQ(client.status().connections[0].memreg, expected);
    testbed.client_host.card.profile = {};
    testbed.cluster.world.run_for(6min);
  }
}

}  // namespace
}  // namespace rpcrdma::transport
