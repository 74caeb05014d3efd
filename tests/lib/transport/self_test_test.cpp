#include <cerrno>

#include "world/testbed_test.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;
using fabric::Opcode;

class SelfTesting : public sim::StageTest {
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

TEST_P(SelfTesting, BindsWritesReadsAndInvalidatesOnceForADevice) {
  rpc::ClientCore& client = add_client();
  ASSERT_TRUE(connect(client));
  client.reconnect();
  ASSERT_TRUE(connect(client));
  EXPECT_EQ(last(*client_log, "connected", "memreg"), "windows");
  for (const Opcode verb : {Opcode::bind, Opcode::write, Opcode::read, Opcode::invalidate}) {
    EXPECT_EQ(client_host.card.posted[verb], 1U) << static_cast<int>(verb);
  }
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
  client_host.card.fail_completion = [](const fabric::Work& work) {
    return work.opcode == Opcode::invalidate;
  };
  expect_fallback_to_pool();
}

TEST_P(SelfTesting, CatchesACardThatLosesEveryBind) {
  client_host.card.swallow_work = [](const fabric::Work& work) {
    return work.opcode == Opcode::bind;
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
  EXPECT_EQ(client_host.card.posted[Opcode::bind], 0U);
  EXPECT_EQ(last(*client_log, "memreg_untested", "memreg"), "windows");
}

std::vector<sim::Place> places_with_devices() {
  std::vector<sim::Place> places = sim::rdma_places();
  std::erase_if(places, [](const sim::Place& place) { return place.transport != Transport::rdma; });
  return places;
}

INSTANTIATE_TEST_SUITE_P(, SelfTesting, testing::ValuesIn(places_with_devices()),
                         testing::PrintToStringParamName());

TEST(MethodChoice, AMethodThatWasSetAsideGetsAnotherChanceAfterTenMinutes) {
  sim::Stage stage({Transport::rdma});
  stage.client_host.card.profile = sim::profile("fails_binds");
  stage.start_server();
  rpc::ClientCore& client = stage.add_client({.idle_timeout = 1min});
  for (const char* expected : {"pool", "pool", "windows"}) {
    stage.send(client, {.bulk_out = 9000});
    ASSERT_EQ(stage.finish(), "");
    EXPECT_EQ(client.status().connections[0].memreg, expected);
    stage.client_host.card.profile = {};
    stage.cluster.world.run_for(6min);
  }
}

}  // namespace
}  // namespace rpcrdma::transport
