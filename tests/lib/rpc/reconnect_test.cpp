// Losing a connection and getting it back. The clock is simulated, so times here are exact.

#include "world/testbed_test.hpp"

namespace rpcrdma::rpc {
namespace {

using namespace std::chrono_literals;
using sim::Machine;

class Reconnecting : public sim::TestbedTest {
 protected:
  ClientCore& connected_client(ClientOptions options = {}) {
    start_server();
    ClientCore& client = add_client(std::move(options));
    send(client, {});
    EXPECT_EQ(finish(), "");
    return client;
  }

  bool sees_close_within(Duration limit) {
    const std::size_t before = client_log->records("closed").size();
    return run_until([&] { return client_log->records("closed").size() > before; }, limit);
  }

  bool ends_within(const CallResult& outcome, Duration limit) {
    return run_until([&] { return outcome.ended; }, limit);
  }
};

TEST_P(Reconnecting, NeverReopened_WhileACallWaitsAnotherAttemptIsAlwaysScheduled) {
  ClientCore& client = connected_client();
  sim::Host other_host(cluster, "other");
  auto other_server = std::make_unique<ServerCore>(other_host.environment(), ServerOptions());
  sim::TestService other_service(other_host.process);
  other_server->serve(other_service.program());
  const Url first = std::exchange(url, {url.transport, "192.0.2.3", 2050});
  ASSERT_TRUE(other_server->listen(url));
  ClientCore& bystander = add_client();
  url = first;

  ASSERT_TRUE(sees_close_within(301s));
  EXPECT_EQ(client_log->records("closed")[0].level, LogLevel::info);
  EXPECT_EQ(closes(*client_log), "idle");

  // The reopening meets one obstacle after another, for an hour in all.
  const CallResult& waiting = send(client, {.bulk_out = 9000});
  kill_server();
  for (int second = 0; second < 3600; second += 20) {
    client_host.machine.name_service = static_cast<Machine::NameService>(second / 100 % 3);
    server_host.machine.unplugged = second / 300 % 2 == 1;
    EXPECT_TRUE(ends_within(send(bystander, {}), 10ms));
    world.run_for(20s);
    ASSERT_LE(client.status().connections[0].next_attempt.value(), 1s) << second;
  }
  EXPECT_GE(client.status().connections[0].outage.value(), 1h);
  EXPECT_NE(client.status().connections[0].last_error, "");
  EXPECT_LT(client_log->records("connect_failed").size(), 400U);

  client_host.machine.name_service = Machine::NameService::answers;
  server_host.machine.unplugged = false;
  start_server();
  EXPECT_TRUE(ends_within(waiting, 1100ms));
  EXPECT_EQ(finish(), "");
  ServerCore::dispose(std::move(other_server));
  destroy_clients();
  world.run_for(1min);
}

TEST_P(Reconnecting, DeadlockWhileConnecting_AStuckStepHasADeadlineAndDelaysNoOtherAttempt) {
  ClientCore& client = connected_client();
  server_host.process.freeze();
  client_host.machine.name_service = Machine::NameService::hangs;
  client.reconnect();
  std::optional<Result<void>> asked;
  client.connect([&](Result<void> outcome) { asked = std::move(outcome); });
  const CallResult& waiting = send(client, {});
  ASSERT_TRUE(run_until([&] { return asked.has_value(); }, 10s));
  EXPECT_EQ(asked->error().number, ETIMEDOUT);
  world.run_for(5s);
  EXPECT_EQ(last(*client_log, "connect_failed", "reason"), "name_lookup");

  // Now the name resolves, and it is the handshake that never ends.
  client_host.machine.name_service = Machine::NameService::answers;
  client_host.card.swallow_connect = [] { return true; };
  server_host.machine.unplugged = true;
  world.run_for(1min);
  EXPECT_LT(cluster.objects_alive, 40);

  client_host.card.swallow_connect = nullptr;
  server_host.machine.unplugged = false;
  server_host.process.thaw();
  EXPECT_TRUE(ends_within(waiting, 260ms));
  EXPECT_EQ(finish(), "");
}

TEST_P(Reconnecting, TheFirstRetryIsImmediateAndTheLogTellsTheStory) {
  ClientCore& client = connected_client();
  const CallResult& slow = send(client, {.bulk_out = 9000, .takes = 1s, .run_once = true});
  world.run_for(500ms);
  client_host.machine.reset_connections();
  EXPECT_TRUE(run_until([&] { return client.status().replayed == 1; }, 5ms));
  EXPECT_EQ(finish(), "");
  EXPECT_TRUE(slow.resent);
  EXPECT_EQ(service->runs[slow.test_call.id], 1);
  EXPECT_EQ(server->status().duplicates, 1U);

  EXPECT_EQ(last(*client_log, "closed", "errno"), "-103");
  EXPECT_EQ(last(*client_log, "closed", "in_flight"), "1");
  EXPECT_EQ(last(*client_log, "connected", "attempts"), "1");
  EXPECT_EQ(last(*client_log, "connected", "replayed"), "1");
  EXPECT_EQ(last(*client_log, "connected", "local"), last(*server_log, "connected", "peer"));
}

TEST_P(Reconnecting, AReplyThatWasLostComesFromTheDrc) {
  ClientCore& client = connected_client();
  const CallResult& lost = send(client, {.stream_back = 9000, .takes = 1s, .run_once = true});
  world.run_for(500ms);
  client_host.machine.sever_connections();
  EXPECT_EQ(finish(), "");
  EXPECT_TRUE(lost.resent);
  EXPECT_EQ(service->runs[lost.test_call.id], 1);
}

TEST_P(Reconnecting, ASilentPathIsNoticedWithinTheTimeoutBusyOrIdle) {
  ClientCore& client = connected_client();
  for (int round = 0; round < 20; ++round) {
    if (round % 2 == 1) {
      send(client, {.bulk_out = 9000, .takes = 3s});
    }
    world.run_for(world.random().up_to(2s));
    client_host.machine.unplugged = true;
    ASSERT_TRUE(sees_close_within(5s)) << round;
    EXPECT_EQ(last(*client_log, "closed", "errno"), "-110");
    const CallResult& waiting = send(client, {});
    world.run_for(world.random().up_to(30s));
    client_host.machine.unplugged = false;
    EXPECT_TRUE(ends_within(waiting, 300ms)) << round;
    ASSERT_EQ(finish(), "");
  }
}

TEST_P(Reconnecting, ASlowServerIsNeverDropped) {
  ClientCore& client = connected_client();
  for (int count = 0; count < 8; ++count) {
    send(client, {.bulk_out = 100'000, .takes = 25s});
  }
  server_host.process.freeze();
  world.run_for(30s);
  server_host.process.thaw();
  EXPECT_EQ(finish(), "");
  EXPECT_EQ(closes(*client_log) + closes(*server_log), "");
}

TEST_P(Reconnecting, TheReplyTimeoutCatchesAFrozenServer) {
  ClientCore& client = connected_client({.reply_timeout = 20s});
  server_host.process.freeze();
  send(client, {.run_once = true});
  EXPECT_FALSE(sees_close_within(19s));
  EXPECT_TRUE(sees_close_within(2s));
  EXPECT_EQ(closes(*client_log), "reply_timeout");
  server_host.process.thaw();
  EXPECT_EQ(finish(), "");
}

TEST_P(Reconnecting, ASoftClientGivesUpAfterItsRetriesAndADeadlineSooner) {
  ClientCore& client = connected_client({.reply_timeout = 10s, .max_retries = 2});
  server_host.machine.unplugged = true;
  const CallResult& soft = send(client, {});
  const CallResult& hurried = send(client, {}, [](Call& call) { call.deadline = 1s; });
  EXPECT_TRUE(ends_within(hurried, 1001ms));
  EXPECT_FALSE(ends_within(soft, 58s));  // 10 s, 20 s and 30 s.
  EXPECT_TRUE(ends_within(soft, 2s));
  EXPECT_EQ(soft.error.value().code, ErrorCode::timed_out);
  EXPECT_EQ(hurried.error.value().code, ErrorCode::timed_out);
}

TEST_P(Reconnecting, ACancelledCallIsSettledOnlyWhenItCanNoLongerRun) {
  ClientCore& client = connected_client();
  bool settled = false;
  const CallResult& write = send(client, {.takes = 20s, .run_once = true},
                                 [&](Call& call) { call.on_settled = [&] { settled = true; }; });
  world.run_for(1s);
  client.cancel(write.id);
  EXPECT_TRUE(ends_within(write, 1ms));
  EXPECT_EQ(write.error.value().code, ErrorCode::cancelled);
  client.reconnect();
  EXPECT_FALSE(run_until([&] { return settled; }, 18s));
  EXPECT_TRUE(run_until([&] { return settled; }, 2s));
  EXPECT_EQ(finish(true), "");
}

TEST_P(Reconnecting, RefusalsAndConnectionsThatDieAtOnceBackOffToAboutASecond) {
  ClientCore& client = connected_client();
  kill_server();
  const CallResult& waiting = send(client, {});
  world.run_for(1min);
  start_server();
  ASSERT_TRUE(ends_within(waiting, 1100ms));
  EXPECT_NEAR(std::stoi(last(*client_log, "connected", "attempts")), 85, 25);

  const std::uint64_t before = client.status().connections[0].reconnects;
  const TimePoint end = world.now() + 1min;
  while (run_until([&] { return client.status().connections[0].slots > 0; }, end - world.now())) {
    client_host.machine.reset_connections();
    ASSERT_TRUE(sees_close_within(1s));
    send(client, {});
  }
  EXPECT_NEAR(client.status().connections[0].reconnects - before, 85, 25);
  EXPECT_EQ(finish(), "");
}

TEST_P(Reconnecting, ASlowAttemptStillSucceeds) {
  ClientCore& client = connected_client({.silence_timeout = 1min});
  cluster.latency = 1500ms;
  client.reconnect();
  EXPECT_TRUE(ends_within(send(client, {}), 20s));
  EXPECT_EQ(finish(), "");
}

TEST_P(Reconnecting, EachAttemptLooksTheNameUpAfresh) {
  ClientCore& client = connected_client();
  server_host.machine.sever_connections();
  server_host.machine.address = *Address::parse("192.0.2.99", 0);
  send(client, {});
  EXPECT_EQ(finish(), "");
  EXPECT_EQ(client.status().connections[0].peer.host(), "192.0.2.99");
}

TEST_P(Reconnecting, ItKeepsToTheAddressThatWorkedUnlessAskedToLookFurther) {
  ClientCore& client = connected_client();
  server_host.machine.aliases = {*Address::parse("2001:db8::1", 0),
                                 *Address::parse("192.0.2.99", 0)};
  const auto peers_after_restarts = [&](bool asked) {
    std::set<std::string> peers;
    for (int round = 0; round < 20; ++round) {
      kill_server();
      world.run_for(1s);
      send(client, {});
      if (asked) {
        client.reconnect();
      }
      world.run_for(world.random().up_to(1min));
      start_server();
      EXPECT_EQ(finish(), "");
      peers.insert(client.status().connections[0].peer.host());
    }
    return peers;
  };
  EXPECT_EQ(peers_after_restarts(false), std::set<std::string>{"192.0.2.1"});
  EXPECT_EQ(peers_after_restarts(true), (std::set<std::string>{"192.0.2.1", "192.0.2.99"}));
}

TEST_P(Reconnecting, OutagesNeverCountAgainstACall) {
  ClientCore& client = connected_client();
  send(client, {.takes = 3s});
  for (int round = 0; round < 30; ++round) {
    ASSERT_TRUE(run_until([&] { return service->runs.contains(1); }));
    kill_server();
    world.run_for(100ms);
    start_server();
  }
  EXPECT_EQ(finish(), "");
}

TEST_P(Reconnecting, AnHourAsleepDoesNotCountAgainstACall) {
  ClientCore& client = connected_client();
  const CallResult& held_call = send(client, {.takes = 10s});
  for (int close = 0; close < PoisonDetector::kLossesToHold; ++close) {
    world.run_for(1s);
    client_host.machine.reset_connections();
  }
  world.run_for(1s);
  client_host.process.freeze();
  client_host.machine.sever_connections();
  world.run_for(1h);
  client_host.process.thaw();
  EXPECT_TRUE(ends_within(held_call, 1min));
  EXPECT_EQ(finish(), "");
}

TEST_P(Reconnecting, TheServerReapsAClientThatVanishes) {
  connected_client();
  client_host.machine.unplugged = true;
  EXPECT_TRUE(run_until([&] { return server->status().connections.empty(); }, 20s));
  EXPECT_EQ(closes(*server_log), "timeout");
}

TEST_P(Reconnecting, TheLayerAboveGoesFirstAndMayRewriteWhatWaits) {
  Task resume;
  start_server();
  ClientCore& client = add_client({.before_replay = [&](Task task) { resume = std::move(task); }});
  CallResult& held = send(client, {.stream_out = 4});
  const CallResult& first = send(client, {}, [](Call& call) { call.ahead_of_replay = true; });
  ASSERT_TRUE(ends_within(first, 1s));
  EXPECT_FALSE(ends_within(held, 1s));
  held.test_call.id = 500;
  EXPECT_TRUE(client.replace_arguments(held.id, held.test_call.to_call().arguments));
  resume();
  EXPECT_EQ(finish(), "");
  EXPECT_EQ(service->runs[500], 1);
}

TEST_P(Reconnecting, AServerThatHandsOverWaitsForItsCallsAndNotForAClientThatIsCutOff) {
  start_server();
  server->record_replies({}, [](std::size_t, std::span<const std::byte>) {});
  send(add_client(), {.bulk_back = 1 << 20, .takes = 1s});
  ASSERT_TRUE(run_until([&] { return !service->runs.empty(); }));
  client_host.machine.unplugged = true;
  bool stopped = false;
  server->stop(5s, [&] { stopped = true; });
  EXPECT_FALSE(run_until([&] { return stopped; }, 900ms));
  EXPECT_TRUE(run_until([&] { return stopped; }, 400ms));

  client_host.machine.unplugged = false;
  kill_server();
  start_server();
  EXPECT_EQ(finish(), "");
}

INSTANTIATE_TEST_SUITE_P(, Reconnecting, testing::ValuesIn(sim::simulated_backends()),
                         testing::PrintToStringParamName());

TEST(Devices, AReplayThatCannotBePostedIsSettledOnlyOnceItsFirstCopyMustBeGone) {
  sim::Testbed testbed({Transport::rdma});
  testbed.start_server();
  ClientCore& client = testbed.add_client();
  bool settled = false;
  const sim::Testbed::CallResult& write =
      testbed.send(client, {.takes = 1min, .run_once = true},
                   [&](Call& call) { call.on_settled = [&] { settled = true; }; });
  testbed.cluster.world.run_for(1s);
  testbed.client_host.card.refuse_post = [](const fabric::WorkRequest&, std::size_t) {
    return ENOMEM;
  };
  client.reconnect();
  ASSERT_TRUE(testbed.run_until([&] { return write.ended; }, 500ms));
  EXPECT_EQ(write.error.value().code, ErrorCode::undeliverable);
  testbed.client_host.card.refuse_post = {};
  EXPECT_FALSE(testbed.run_until([&] { return settled; }, 4s));
  EXPECT_TRUE(testbed.run_until([&] { return settled; }, 1s));
  EXPECT_EQ(testbed.finish(true), "");
}

TEST(Devices, MayComeAfterTheServerAndComeBackOnEitherSide) {
  sim::Testbed testbed({Transport::rdma});
  testbed.url.port = default_port(Transport::rdma);
  testbed.server_host.machine.has_device = false;
  testbed.start_server();
  EXPECT_FALSE(testbed.server->status().listeners[0].listening);
  ClientCore& client = testbed.add_client();
  for (sim::Host* host : {&testbed.server_host, &testbed.client_host, &testbed.server_host}) {
    const sim::Testbed::CallResult& waiting =
        testbed.send(client, {.bulk_out = 9000, .takes = 1ms});
    host->machine.disturb_device(Reason::device_removed);
    testbed.cluster.world.run_for(1ms);
    // The kernel cannot finish removing a device while anything of it is held.
    EXPECT_EQ(host->card.regions_alive, 0U);
    testbed.cluster.world.run_for(1min);
    host->machine.has_device = true;
    EXPECT_TRUE(testbed.run_until([&] { return waiting.ended; }, 1600ms));
  }
  EXPECT_EQ(testbed.finish(), "");
}

}  // namespace
}  // namespace rpcrdma::rpc
