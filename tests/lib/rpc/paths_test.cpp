// Several paths and the fallback. The clock is simulated, so times here are exact.

#include "world/testbed_test.hpp"

namespace rpcrdma::rpc {
namespace {

using namespace std::chrono_literals;

class SeveralPaths : public sim::TestbedTest {
 protected:
  static constexpr std::uint16_t kTcpPort = default_port(Transport::tcp);

  void start_both_transports() {
    start_server();
    ASSERT_TRUE(server->listen({Transport::tcp, "0.0.0.0", kTcpPort}));
  }

  void open(ClientOptions options) {
    if (!server) {
      start_both_transports();
    }
    client = &add_client(std::move(options));
    send(*client, {});
    world.run_for(100ms);
  }

  std::vector<std::string> both_cables() const {
    return {server_host.machine.address.host(), server_host.machine.second_address().host()};
  }

  ConnectionStatus path(std::size_t index) const { return client->status().connections.at(index); }
  std::size_t logged(const char* event) const { return client_log->records(event).size(); }

  bool ends_within(const CallResult& outcome, Duration limit) {
    return run_until([&] { return outcome.ended; }, limit);
  }

  /// Calls, one after another and 20 ms apart. Returns how long the slowest took.
  Duration work_for(Duration span) {
    Duration slowest{};
    for (const TimePoint end = world.now() + span; world.now() < end; world.run_for(20ms)) {
      const TimePoint began = world.now();
      EXPECT_TRUE(ends_within(send(*client, {.run_once = true}), 1min));
      slowest = std::max(slowest, world.now() - began);
    }
    return slowest;
  }

  /// A call that the server has begun, non-idempotent unless `may_move`, and the path that it is
  /// on.
  std::pair<const CallResult&, std::size_t> call_in_progress(bool may_move = false) {
    const CallResult& outcome = send(*client, {.takes = 1s, .run_once = !may_move},
                                     [&](Call& call) { call.may_move = may_move; });
    world.run_for(10ms);
    return {outcome, path(0).in_flight > 0 ? 0 : 1};
  }

  ClientCore* client = nullptr;
};

TEST_P(SeveralPaths, ConnectionsAreSpreadOverTheAddressesOfAName) {
  server_host.machine.aliases = {server_host.machine.second_address()};
  open({.connections = 4});
  work_for(2s);
  std::map<std::string, int> by_peer;
  for (const ConnectionStatus& connection : client->status().connections) {
    ++by_peer[connection.peer.host()];
    EXPECT_GE(connection.answered, 20U);
  }
  EXPECT_EQ(by_peer, (std::map<std::string, int>{{"192.0.2.1", 2}, {"198.51.100.1", 2}}));
}

TEST_P(SeveralPaths, ACutPausesOnlyThatPathsCallsAndTrafficReturns) {
  open({.hosts = both_cables()});
  for (int round = 0; round < 2; ++round) {
    work_for(round * 20ms + 100ms);
    const auto [caught, cut] = call_in_progress();
    client_host.machine.cable_cut[cut] = true;
    EXPECT_LT(work_for(4900ms), 10ms);
    EXPECT_TRUE(caught.ended && caught.resent);
    EXPECT_EQ(service->runs[caught.test_call.id], 1);
    EXPECT_EQ(last(*client_log, "closed", "outage"), "path " + std::to_string(cut + 1));

    client_host.machine.cable_cut[cut] = false;
    const std::uint64_t before = path(cut).answered;
    work_for(9s);
    EXPECT_EQ(path(cut).use, PathUse::probation);
    EXPECT_EQ(path(cut).answered, before);
    work_for(15s);
    EXPECT_GT(path(cut).answered, before + 10);
  }
  EXPECT_EQ(logged("path_restored"), 2U);
  EXPECT_EQ(logged("server_lost"), 0U);
  EXPECT_EQ(finish(), "");
}

TEST_P(SeveralPaths, WithAnotherServerANonIdempotentCallWaitsForItsPathAndOthersMove) {
  server_host.is_ours = false;
  open({.hosts = both_cables()});
  const auto [staying, cut] = call_in_progress();
  client_host.machine.cable_cut[cut] = true;
  EXPECT_LT(work_for(1min), 10ms);
  EXPECT_FALSE(staying.ended);
  EXPECT_EQ(sim::waits_for(path(cut), "path"), 1U);
  client_host.machine.cable_cut[cut] = false;
  EXPECT_TRUE(ends_within(staying, 1s));
  EXPECT_EQ(service->runs[staying.test_call.id], 1);

  world.run_for(15s);
  const auto [moving, next] = call_in_progress(true);
  client_host.machine.cable_cut[next] = true;
  EXPECT_TRUE(ends_within(moving, 6s));
  EXPECT_EQ(finish(), "");
}

TEST_P(SeveralPaths, ADelayedCopyCannotRunAfterTheDrcHasEvictedTheCall) {
  open({.hosts = both_cables()});
  client_host.machine.cable_jammed[0] = true;
  const CallResult& one = send(*client, {.run_once = true});
  const CallResult& other = send(*client, {.run_once = true});
  EXPECT_EQ(finish(), "");
  EXPECT_TRUE(one.resent || other.resent);
  for (std::size_t count = 0; count < Drc::Limits().most_per_connection; ++count) {
    send(*client, {.run_once = true});
  }
  EXPECT_EQ(finish(), "");
  client_host.machine.cable_jammed[0] = false;
  world.run_for(5s);
  EXPECT_EQ(service->runs[one.test_call.id] + service->runs[other.test_call.id], 2);
}

TEST_P(SeveralPaths, ANonIdempotentCallMovesToARestartedServer) {
  open({.hosts = both_cables()});
  const auto [caught, cut] = call_in_progress();
  client_host.machine.cable_cut[cut] = true;
  kill_server();
  start_both_transports();
  EXPECT_TRUE(ends_within(caught, 7s));
  EXPECT_EQ(finish(), "");
}

TEST_P(SeveralPaths, APathThatWaitsForItsLeaderCountsAsDown) {
  client_host.machine.cable_cut[1] = true;
  open({.connections = 4, .hosts = both_cables()});
  kill_server();
  world.run_for(3s);
  for (const ConnectionStatus& connection : client->status().connections) {
    EXPECT_EQ(connection.state, ConnectionState::connecting);
    EXPECT_GT(connection.outage.value_or(0s), 2s);
  }
}

TEST_P(SeveralPaths, AnIdleFallbackIsNoOutageOfTheServer) {
  server_host.machine.rdma_blocked = true;
  open({.fallback_port = kTcpPort});
  world.run_for(11min);
  EXPECT_EQ(path(1).state, ConnectionState::idle);
  EXPECT_EQ(logged("server_lost"), 0U);
  kill_server();
  send(*client, {});
  world.run_for(3s);
  EXPECT_EQ(logged("server_lost"), 1U);
}

TEST_P(SeveralPaths, AFrozenServerIsNoReasonToFallBack) {
  open({.reply_timeout = 2s, .fallback_port = kTcpPort});
  server_host.process.freeze();
  send(*client, {});
  world.run_for(30s);
  server_host.process.thaw();
  EXPECT_EQ(finish(), "");
  world.run_for(5s);
  EXPECT_EQ(client->status().fallbacks, 0U) << client_log->transcript();
}

TEST_P(SeveralPaths, APathThatFlapsCostsOnePause) {
  open({.hosts = both_cables()});
  int pauses = 0;
  for (int flap = 0; flap < 10; ++flap) {
    client_host.machine.cable_cut[1] = true;
    pauses += work_for(6s) > 10ms ? 1 : 0;
    client_host.machine.cable_cut[1] = false;
    pauses += work_for(6s) > 10ms ? 1 : 0;
  }
  EXPECT_EQ(pauses, 1);
  EXPECT_EQ(logged("path_restored"), 0U);
  client->reconnect();
  world.run_for(1s);
  EXPECT_EQ(path(1).use, PathUse::active);
  EXPECT_EQ(finish(), "");
}

TEST_P(SeveralPaths, SmallCallsDoNotQueueBehindBulk) {
  tuning.rdma_credits = tuning.initial_credits = 8;
  for (const bool has_twins : {true, false}) {
    open(has_twins ? ClientOptions{.connections = 2} : ClientOptions{.hosts = both_cables()});
    for (int count = 0; count < 40; ++count) {
      send(*client, {.bulk_back = 65536, .takes = 1s});
    }
    world.run_for(50ms);
    EXPECT_EQ(path(0).in_flight, has_twins ? 0U : 7U);
    EXPECT_EQ(path(1).in_flight, 7U);
    EXPECT_TRUE(ends_within(send(*client, {}), 1ms));
    EXPECT_EQ(finish(), "");
  }
}

TEST_P(SeveralPaths, RestartsOfTheServerAreNoFaultOfAnyPath) {
  open({.hosts = both_cables(), .fallback_port = kTcpPort});
  for (const Duration away : {0ms, 300ms, 1600ms, 5000ms, 20000ms}) {
    kill_server();
    const CallResult& waiting = send(*client, {});
    world.run_for(away);
    start_both_transports();
    EXPECT_TRUE(ends_within(waiting, 1100ms));
    work_for(5s);
    EXPECT_EQ(path(0).use, PathUse::active);
    EXPECT_EQ(path(1).use, PathUse::active);
    EXPECT_EQ(path(2).state, ConnectionState::idle);
  }
  EXPECT_EQ(client->status().fallbacks, 0U) << client_log->transcript();
  EXPECT_EQ(logged("server_back"), logged("server_lost"));
  EXPECT_EQ(last(*client_log, "server_lost", "outage"), "server");
  EXPECT_EQ(finish(), "");
}

TEST_P(SeveralPaths, APathToAnotherServerIsNotUsed) {
  sim::Host other_host(cluster, "other");
  auto other = std::make_unique<ServerCore>(other_host.environment(), ServerOptions());
  sim::TestService other_service(other_host.process);
  other->serve(other_service.program());
  start_server();
  ASSERT_TRUE(other->listen({url.transport, "0.0.0.0", url.port}));
  other_host.machine.unplugged = true;
  open({.hosts = {"server", "other"}});
  other_host.machine.unplugged = false;
  work_for(30s);
  EXPECT_EQ(closes(*client_log), "rejected rejected");

  server_host.machine.unplugged = true;
  send(*client, {});
  world.run_for(30s);
  server_host.machine.unplugged = false;
  EXPECT_EQ(finish(), "");
  EXPECT_TRUE(other_service.runs.empty());
  ServerCore::dispose(std::move(other));
  destroy_clients();
  world.run_for(1min);
}

TEST_P(SeveralPaths, OnlyItsOwnCallsUseAConnectionThatIsBeingVetted) {
  std::vector<std::pair<ConnectionId, Function<void(Result<void>)>>> asked;
  open({.hosts = both_cables(), .vet_connection = [&](const ConnectionStatus& fresh, auto verdict) {
          asked.emplace_back(fresh.id, std::move(verdict));
        }});
  ASSERT_EQ(asked.size(), 2U);
  const auto on_second = [id = asked[1].first](Call& call) { call.connection = id; };
  EXPECT_TRUE(ends_within(send(*client, {}, on_second), 10ms));
  EXPECT_FALSE(outcomes[0].ended);

  asked[0].second({});
  EXPECT_LT(work_for(1s), 10ms);
  EXPECT_EQ(std::min(path(0).answered, path(1).answered), 1U);

  const CallResult& caught = send(*client, {.takes = 1s}, on_second);
  asked[1].second(Error{ErrorCode::denied, EACCES, "it is unfit"});
  asked[1].second({});
  const CallResult& late = send(*client, {}, on_second);
  EXPECT_EQ(finish(true), "");
  EXPECT_EQ(caught.error.value().code, ErrorCode::unreachable);
  EXPECT_EQ(late.error.value().code, ErrorCode::unreachable);
  EXPECT_EQ(last(*client_log, "closed", "errno"), "-13");
  world.run_for(9s);
  EXPECT_EQ(asked.size(), 2U);
  world.run_for(2s);
  EXPECT_EQ(asked.size(), 3U);
  destroy_clients();
}

TEST_P(SeveralPaths, TheFallbackTakesOverAndGivesBack) {
  open({.fallback_port = kTcpPort});
  EXPECT_EQ(path(1).state, ConnectionState::idle);
  const CallResult& caught = call_in_progress().first;
  server_host.machine.rdma_blocked = true;
  EXPECT_TRUE(ends_within(caught, 5s));
  EXPECT_EQ(service->runs[caught.test_call.id], 1);
  EXPECT_LT(work_for(1min), 10ms);
  EXPECT_TRUE(client->status().on_fallback);
  EXPECT_EQ(last(*client_log, "fallback_began", "transport"), "tcp");

  server_host.machine.rdma_blocked = false;
  EXPECT_LT(work_for(9s), 10ms);
  EXPECT_TRUE(client->status().on_fallback);
  EXPECT_LT(work_for(6s), 10ms);
  EXPECT_FALSE(client->status().on_fallback);
  EXPECT_EQ(last(*client_log, "fallback_ended", "outage"), "rdma");
  EXPECT_EQ(path(1).state, ConnectionState::idle);
  EXPECT_EQ(client->status().fallbacks, 1U);
  EXPECT_EQ(finish(), "");
}

TEST_P(SeveralPaths, WithAnotherServerANonIdempotentCallKeepsItsTransport) {
  server_host.is_ours = false;
  open({.fallback_port = kTcpPort});
  const CallResult& caught = call_in_progress().first;
  server_host.machine.rdma_blocked = true;
  world.run_for(5s);
  EXPECT_LT(work_for(1min), 10ms);
  EXPECT_FALSE(caught.ended);
  server_host.machine.rdma_blocked = false;
  EXPECT_TRUE(ends_within(caught, 1s));
  EXPECT_EQ(finish(), "");
}

TEST_P(SeveralPaths, ConnectingSucceedsIfAnyPathOpensAndFailsInTimeIfNone) {
  start_both_transports();
  const auto connects = [&](ClientOptions options) {
    std::optional<Result<void>> outcome;
    add_client(std::move(options)).connect([&](Result<void> told) { outcome = std::move(told); });
    EXPECT_TRUE(run_until([&] { return outcome.has_value(); }, 10s));
    destroy_clients();
    return outcome && *outcome;
  };
  client_host.machine.cable_cut[0] = true;
  EXPECT_TRUE(connects({.hosts = both_cables()}));
  client_host.machine.rdma_blocked = true;
  EXPECT_FALSE(connects({.hosts = both_cables()}));
  EXPECT_TRUE(connects({.hosts = both_cables(), .fallback_port = kTcpPort}));
  client_host.machine.unplugged = true;
  EXPECT_FALSE(connects({.hosts = both_cables(), .fallback_port = kTcpPort}));
}

INSTANTIATE_TEST_SUITE_P(, SeveralPaths,
                         testing::Values(sim::TestBackend{Transport::rdma},
                                         sim::TestBackend{Transport::softrdma}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma::rpc
