// One client, or one application, that takes all that it can.

#include "lib/transport/memory/quotas.hpp"
#include "world/testbed_test.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;

class Fairness : public sim::TestbedTest {
 protected:
  static constexpr std::uint32_t kLarge = 1 << 20;

  void SetUp() override {
    start_server({.memory_budget = 8 << 20});
    greedy = &add_client();
    send(*greedy, {});
    ASSERT_EQ(finish(), "");
  }

  /// A client on a machine of its own.
  std::unique_ptr<rpc::ClientCore> make_neighbour() {
    return std::make_unique<rpc::ClientCore>(neighbour_host.environment(), url, ClientOptions());
  }

  void TearDown() override { world.run_for(1min); }

  sim::Host neighbour_host{cluster, "neighbour"};
  rpc::ClientCore* greedy = nullptr;
};

TEST_P(Fairness, AGreedyClientLeavesMemoryForOthers) {
  for (int count = 0; count < 40; ++count) {
    send(*greedy, {.bulk_back = kLarge, .takes = 10s});
  }
  world.run_for(1s);
  const CallResult& modest = send(add_client(), {.bulk_out = kLarge, .bulk_back = kLarge});
  EXPECT_TRUE(run_until([&] { return modest.ended; }, 5s));
  EXPECT_EQ(finish(), "");
}

TEST_P(Fairness, AStalledClientStarvesNobodyAndLosesItsBuffers) {
  for (int count = 0; count < 8; ++count) {
    send(*greedy, {.bulk_back = kLarge, .takes = 1s});
  }
  world.run_for(500ms);
  client_host.machine.unplugged = true;
  world.run_for(1s);
  EXPECT_GT(server->status().memory.in_use, 0U);

  std::unique_ptr<rpc::ClientCore> neighbour = make_neighbour();
  const CallResult& modest = send(*neighbour, {.bulk_back = kLarge});
  EXPECT_TRUE(run_until([&] { return modest.ended; }, 1s));
  EXPECT_TRUE(run_until([&] { return server->status().memory.in_use == 0; }, 31s));
  client_host.machine.unplugged = false;
  EXPECT_EQ(finish(), "");
  rpc::ClientCore::dispose(std::move(neighbour));
}

TEST_P(Fairness, TheCreditGrantShrinksUnderPressureAndRecovers) {
  rpc::ClientCore* const crowd[] = {greedy, &add_client(), &add_client(), &add_client()};
  for (rpc::ClientCore* client : crowd) {
    send(*client, {});
  }
  ASSERT_EQ(finish(), "");
  const CallResult& first = send(*greedy, {.bulk_back = kLarge, .takes = 50ms});
  for (int count = 0; count < 40; ++count) {
    send(*crowd[count % 4], {.bulk_back = kLarge, .takes = 100ms});
  }
  const auto grant = [&] { return greedy->status().connections[0].slots; };
  ASSERT_TRUE(run_until([&] { return first.ended; }));
  const std::uint32_t pressed = grant();
  ASSERT_EQ(finish(), "");
  send(*greedy, {});
  ASSERT_EQ(finish(), "");
  EXPECT_LE(2 * pressed, grant());
}

TEST_P(Fairness, ABusyServerAdmitsEveryConnectionThatFitsItsBudget) {
  rpc::ClientCore* const busy[] = {greedy, &add_client(), &add_client()};
  for (int count = 0; count < 60; ++count) {
    send(*busy[count % 3], {.bulk_back = kLarge, .takes = 100ms});
  }
  world.run_for(250ms);
  int admitted = 0;
  for (int count = 0; count < 60; ++count) {
    add_client().connect([&](const Result<void>& outcome) { admitted += outcome ? 1 : 0; });
  }
  EXPECT_EQ(finish(), "");
  EXPECT_EQ(admitted, 60);
  EXPECT_LE(server->status().memory.registered, 8U << 20);
}

TEST_P(Fairness, RepliesThatAreKeptForEverDoNotDrainThePool) {
  rpc::ClientCore& hoarder = add_client({.memory_budget = 4 << 20});
  const sim::TestCall test_call{.bulk_back = kLarge};
  std::vector<Message> kept;
  for (int count = 0; count < 12; ++count) {
    hoarder.call(test_call.to_call(),
                 [&](Result<Reply> reply) { kept.push_back(std::move(reply->results)); });
  }
  ASSERT_TRUE(run_until([&] { return kept.size() == 12; }));
  EXPECT_LE(hoarder.status().memory.registered, 4U << 20);
  for (const Message& results : kept) {
    EXPECT_TRUE(test_call.is_answered_by(results));
  }
}

TEST_P(Fairness, SlabsGoBackToTheSystemWhenIdle) {
  send(*greedy, {.bulk_out = kLarge, .bulk_back = kLarge});
  ASSERT_EQ(finish(), "");
  EXPECT_GT(server_host.card.bytes_locked, kLarge);
  world.run_for(11s);
  EXPECT_LT(server_host.card.bytes_locked + client_host.card.bytes_locked, kLarge / 4);
}

INSTANTIATE_TEST_SUITE_P(, Fairness,
                         testing::Values(sim::TestBackend{Transport::rdma},
                                         sim::TestBackend{Transport::softrdma}),
                         testing::PrintToStringParamName());

TEST(MemoryQuotas, WhatComesFreeGoesFirstToOneThatWaitedAndHoldsNoMore) {
  sim::World world(1);
  QuotaTable quotas(world.spawn(), {.capacity = [] { return std::size_t{5}; }});
  int turns = 0;
  QuotaTable::Quota ahead(quotas, *Address::parse("192.0.2.1", 1), {});
  QuotaTable::Quota behind(quotas, *Address::parse("192.0.2.2", 1), {.on_turn = [&] { ++turns; }});
  ahead.hold(2);
  behind.hold(1);
  EXPECT_FALSE(behind.admits(1));
  ahead.hold(1);
  EXPECT_FALSE(ahead.admits(1));
  ahead.leave_queue();
  world.run_for(1ms);
  EXPECT_EQ(turns, 1);
}

TEST(MemoryQuotas, ATransferThatShowsNoProgressUntilItsEndIsGivenTimeForItsSize) {
  sim::World world(1);
  QuotaTable quotas(world.spawn(), {.capacity = [] { return std::size_t{1}; }});
  bool evicted = false;
  QuotaTable::Quota slow(
      quotas, *Address::parse("192.0.2.1", 1),
      {.on_review = [] { return std::optional(QuotaTable::Progress{0, 256 << 10}); },
       .on_evicted = [&](const Fault& /*fault*/) { evicted = true; }});
  QuotaTable::Quota waiter(quotas, *Address::parse("192.0.2.2", 1), {});
  slow.hold(1);
  EXPECT_FALSE(waiter.admits(1));
  world.run_for(19s);
  EXPECT_FALSE(evicted);
  world.run_for(2s);
  EXPECT_TRUE(evicted);
}

}  // namespace
}  // namespace rpcrdma::transport
