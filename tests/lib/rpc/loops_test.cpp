// What a server's loops share, in the simulator, where a test can stall any one of them.

#include <gtest/gtest.h>

#include <set>

#include "world/testbed.hpp"

namespace rpcrdma::sim {
namespace {

using namespace std::chrono_literals;

class Loops : public testing::TestWithParam<TestBackend>, protected Testbed {
 protected:
  Loops() : Testbed(GetParam()) {}

  std::vector<ConnectionStatus> connections() const { return server->status().connections; }
  [[nodiscard]] bool has_connections(std::size_t count) {
    return run_until([&] { return connections().size() == count; });
  }
  Process& loop_of(const ConnectionStatus& connection) {
    return *server_host.loops.at(connection.thread);
  }
};

TEST_P(Loops, OneClientsConnectionsGetALoopEach) {
  start_server({.threads = 4});
  send(add_client({.connections = 4}), {});
  ASSERT_TRUE(has_connections(4));
  std::set<std::size_t> used;
  for (const ConnectionStatus& connection : connections()) {
    used.insert(connection.thread);
  }
  EXPECT_EQ(used.size(), 4U);
  EXPECT_EQ(finish(), "");
}

TEST_P(Loops, ARetransmissionOnAnotherLoopWaitsForTheOriginalOrGetsItsReply) {
  start_server({.threads = 2});
  rpc::ClientCore& client = add_client();
  send(client, {});  // Its reply grants a second credit.
  ASSERT_EQ(finish(), "");
  send(client, {.takes = 3s, .run_once = true});
  send(client, {.takes = 1ms, .run_once = true});
  ASSERT_TRUE(run_until([&] { return service->runs.size() == 3; }));
  // The stalled loop cannot see its connection close, so the new one goes to the other.
  const ConnectionStatus original = connections().front();
  loop_of(original).freeze();
  client_host.machine.sever_connections();
  cluster.world.run_for(10ms);
  client.reconnect();
  ASSERT_TRUE(run_until([&] { return server->status().duplicates == 2; }));
  EXPECT_NE(connections().back().thread, original.thread);
  EXPECT_EQ(finish(), "");
  EXPECT_EQ(server->status().procedures.back().calls, 2U);
  EXPECT_EQ(server->status().duplicates, 2U) << "neither had to be sent a third time";
}

TEST_P(Loops, NoCallMovesUntilAnotherLoopHasClosedTheAbandonedConnection) {
  start_server({.threads = 3});
  rpc::ClientCore& client = add_client({.connections = 2});
  send(client, {});
  ASSERT_TRUE(has_connections(2));
  cluster.world.run_for(1s);
  for (const ConnectionStatus& connection : connections()) {
    loop_of(connection).freeze();
  }
  const CallResult& outcome = send(client, {.run_once = true});
  client.reconnect();
  ASSERT_TRUE(run_until([&] { return connections().size() > 2; }));
  cluster.world.run_for(1s);
  EXPECT_FALSE(outcome.ended);
  server_host.thaw();
  EXPECT_EQ(finish(), "");
}

TEST_P(Loops, TheLimitOnConnectionsHoldsOverAllLoops) {
  start_server({.max_connections = 2, .threads = 4});
  send(add_client(), {});
  send(add_client(), {});
  ASSERT_EQ(finish(), "");
  Host newcomer(cluster, "newcomer");
  auto client = std::make_unique<rpc::ClientCore>(environment(newcomer), url, ClientOptions{});
  bool is_answered = false;
  client->call(TestCall{.id = 9}.to_call(),
               [&](const Result<Reply>& reply) { is_answered = static_cast<bool>(reply); });
  EXPECT_TRUE(run_until([&] { return is_answered; }));
  EXPECT_EQ(connections().size(), 2U);
  rpc::ClientCore::dispose(std::move(client));
  cluster.world.run_for(1min);
}

TEST_P(Loops, OnlyLoopsThatGetEnoughMemoryCarryATransport) {
  start_server({.memory_budget = std::size_t{128} << 20, .threads = 8});
  send(add_client({.connections = 4}), {});
  ASSERT_TRUE(has_connections(4));
  const bool is_tcp = GetParam().transport == Transport::tcp;
  EXPECT_EQ(std::ranges::max(connections(), {}, &ConnectionStatus::thread).thread,
            is_tcp ? 3U : 1U);
  EXPECT_EQ(server_log->records("threads_limited").size(), 1U);
  EXPECT_EQ(finish(), "");
}

INSTANTIATE_TEST_SUITE_P(, Loops, testing::ValuesIn(simulated_backends()),
                         testing::PrintToStringParamName());

TEST(LoopBalancer, KeepsACardsConnectionsOnItsNodeUntilThoseLoopsAreFull) {
  rpc::LoopBalancer balancer({std::nullopt, 0, 1, 0, 1});
  fabric::DetachedConnection request;
  request.numa_node = 0;
  std::vector<std::unique_ptr<rpc::LoopBalancer::Assignment>> kept;
  const auto next = [&] {
    return kept.emplace_back(balancer.assign(Transport::rdma, request, 5))->loop();
  };
  for (const std::size_t loop : {3U, 1U, 3U, 1U}) {
    EXPECT_EQ(next(), loop);
  }
  kept[0]->note_full();
  kept[1]->note_full();
  EXPECT_EQ(next(), 4U);
  kept[1].reset();
  EXPECT_EQ(next(), 1U);
}

}  // namespace
}  // namespace rpcrdma::sim
