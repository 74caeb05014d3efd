// Reminders, rate limits and silences, on a simulated clock.

#include "lib/rpc/connection_log.hpp"

#include <gtest/gtest.h>

#include "testing/helpers.hpp"
#include "world/testbed_test.hpp"

namespace rpcrdma::rpc {
namespace {

using namespace std::chrono_literals;

class ServerLog : public testing::Test {
 protected:
  std::vector<std::string> fields_of(std::string_view event, std::string_view name) const {
    std::vector<std::string> values;
    for (const LogRecord& record : logger->records(event)) {
      values.push_back(test::field(record, name));
    }
    return values;
  }

  using Texts = std::vector<std::string>;

  sim::World world{0};
  std::shared_ptr<test::RecordingLogger> logger = std::make_shared<test::RecordingLogger>();
  ConnectionLog log{world.spawn(), logger, transport::Role::server};
  ConnectionStatus connection{.peer = *Address::parse("192.0.2.1", 700)};
  Fault reset{Reason::peer_reset, ECONNRESET, "reset"};
};

TEST_F(ServerLog, RemindsOfALostClientUntilItReturns) {
  log.connected(connection, {});
  log.connected(connection, {});
  log.closed(connection, reset, true);
  log.closed(connection, reset, true);
  EXPECT_EQ(fields_of("closed", "outage"), (Texts{"", "client 192.0.2.1"}));
  world.run_for(5min);
  log.connected(connection, {});
  world.run_for(48h);
  EXPECT_EQ(fields_of("still_down", "outage_ms"), (Texts{"60000", "120000", "240000"}));
  EXPECT_EQ(fields_of("connected", "outage_ms"), (Texts{"", "", "300000"}));
}

TEST_F(ServerLog, RemindsOfALostListenerButNotOfOneThatNeverStarted) {
  const Url lost = *Url::parse("rdma://192.0.2.2");
  const Fault gone{Reason::device_removed, ENODEV, "gone"};
  log.listen_failed(*Url::parse("rdma://192.0.2.3"), gone, LogLevel::info);
  log.listen_failed(lost, gone, LogLevel::warn);
  world.run_for(90s);
  log.listening(lost);
  world.run_for(48h);
  EXPECT_EQ(fields_of("still_down", "url"), Texts{lost.to_string()});
  EXPECT_EQ(fields_of("listening", "outage_ms"), Texts{"90000"});
}

TEST_F(ServerLog, CountsTheFailedHandshakesThatItLeavesOut) {
  for (int count = 0; count < 50; ++count) {
    log.accept_failed(connection, reset);
  }
  world.run_for(11s);
  log.accept_failed(connection, reset);
  EXPECT_EQ(logger->records("connect_failed").size(), 21U);
  EXPECT_EQ(fields_of("suppressed", "suppressed"), Texts{"30"});
}

using Silence = sim::TestbedTest;

TEST_P(Silence, ShowsInStatusAfterTenSecondsOfWaitingAndNotOfRest) {
  start_server();
  ClientCore& client = add_client({});
  const auto outage = [&] { return client.status().connections.at(0).outage; };
  send(client, {});
  ASSERT_EQ(finish(), "");
  world.run_for(30s);
  server_host.process.freeze();
  send(client, {});
  world.run_for(9s);
  EXPECT_EQ(outage(), std::nullopt);
  world.run_for(2s);
  EXPECT_EQ(outage(), 11s);
  server_host.process.thaw();
  EXPECT_EQ(finish(), "");
  EXPECT_EQ(outage(), std::nullopt);
}

INSTANTIATE_TEST_SUITE_P(, Silence, testing::ValuesIn(sim::simulated_backends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma::rpc
