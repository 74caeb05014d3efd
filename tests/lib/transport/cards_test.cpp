// Our client and server on cards that are small, short of things, or faulty.

#include <cerrno>

#include "world/testbed_test.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;
using fabric::Opcode;
using sim::TestCall;
using enum MemoryRegistration;

constexpr std::uint32_t kMebibyte = 1 << 20;

class Cards : public sim::TestbedTest {
 protected:
  /// Reads and writes of every shape: inline, bulk, and long in the stream.
  void send_mixture(rpc::ClientCore& client, std::uint32_t count, std::uint32_t largest) {
    sim::Random random(count);
    for (std::uint32_t index = 0; index < count; ++index) {
      TestCall test_call{.takes = index % 4 == 0 ? 1ms : 0ms, .in_place = index % 3 != 0};
      std::uint32_t& size = *random.pick(std::array{&test_call.bulk_out, &test_call.bulk_back,
                                                    &test_call.stream_out, &test_call.stream_back});
      size = random.between(0, largest >> random.between(0, 6));
      send(client, test_call);
    }
  }

  void expect_no_trouble() {
    EXPECT_EQ(finish(), "");
    EXPECT_EQ(closes(*client_log), "") << client_log->transcript();
    EXPECT_TRUE(comes_to_rest());
  }

  void expect_every_length(MemoryRegistration method) {
    start_server();
    rpc::ClientCore& client = add_client({.memory_registration = method});
    for (std::uint32_t length = 0; length <= 8200; ++length) {
      send(client, {.bulk_out = length, .bulk_back = length});
    }
    for (std::uint32_t length = kMebibyte - 2; length <= kMebibyte + 2; ++length) {
      send(client, {.bulk_out = length, .bulk_back = length});
    }
    expect_no_trouble();
    EXPECT_EQ(last(*client_log, "connected", "memreg"), to_string(method));
  }
};

TEST_P(Cards, EveryLengthWithWindows) { expect_every_length(windows); }
TEST_P(Cards, EveryLengthWithPool) { expect_every_length(pool); }
TEST_P(Cards, EveryLengthWithRegister) { expect_every_length(per_call); }

TEST_P(Cards, EveryProfileCarriesEveryShapeOfCall) {
  for (const sim::Profile& profile : sim::profiles()) {
    sim::Testbed testbed(backend);
    testbed.client_host.card.profile = profile;
    testbed.server_host.card.profile = profile;
    testbed.server_host.card.profile.refuses_reads = false;
    testbed.start_server();
    rpc::ClientCore& client = testbed.add_client();
    for (std::uint32_t size = 1; size < 100'000; size *= 5) {
      testbed.send(client, {.bulk_out = size, .bulk_back = size});
      testbed.send(client, {.stream_out = size, .stream_back = size});
    }
    EXPECT_EQ(testbed.finish(), "") << profile.name;
  }
}

TEST_P(Cards, SoftRoceNeverHasABindOrInvalidateBehindAnUnacknowledgedSend) {
  client_host.card.profile = sim::profile("soft_roce");
  server_host.card.profile = sim::profile("no_remote_invalidation");
  start_server();
  send_mixture(add_client({.memory_registration = windows}), 200, 200'000);
  expect_no_trouble();
  EXPECT_GT(client_host.card.posted[Opcode::bind_mw], 100U);
  EXPECT_GT(client_host.card.posted[Opcode::local_inv], 100U);
}

TEST_P(Cards, RegistrationFailsUnderLoad_WorkSlowsAndNoConnectionCloses) {
  // Each card runs out long before the budget says that it should.
  for (sim::Card* card : {&client_host.card, &server_host.card}) {
    card->refuse_registration = [card](std::size_t size) {
      return card->bytes_locked + size > 3 * kMebibyte ? ENOMEM : 0;
    };
  }
  start_server();
  for (const MemoryRegistration method : {automatic, windows, pool, per_call}) {
    const std::size_t refusals = client_host.card.refusals;
    rpc::ClientCore& client = add_client({.memory_registration = method});
    for (std::uint32_t index = 0; index < 16; ++index) {
      send(client, {.bulk_out = 300'001, .bulk_back = 300'002, .takes = 5ms});
    }
    EXPECT_EQ(finish(), "");
    EXPECT_GT(client_host.card.refusals, refusals);
    EXPECT_GT(sim::waits_for(client.status().connections[0], "buffer"), 0U);
    EXPECT_EQ(client.status().connections[0].reconnects, 0U);
    EXPECT_TRUE(comes_to_rest());
    destroy_clients();
  }
}

TEST_P(Cards, RegistrationFailsUnderLoad_OnTheServer) {
  server_host.card.refuse_registration = [this](std::size_t size) {
    return server_host.card.bytes_locked + size > 2 * kMebibyte ? ENOMEM : 0;
  };
  start_server();
  rpc::ClientCore& client = add_client();
  for (std::uint32_t index = 0; index < 32; ++index) {
    send(client, {.bulk_out = 200'001, .bulk_back = 200'002, .takes = 50ms});
  }
  expect_no_trouble();
  EXPECT_GT(server_host.card.refusals, 0U);
  EXPECT_GT(sim::waits_for(server->status().connections.at(0), "buffer"), 0U);
}

TEST_P(Cards, ReadsWorkWritesFail_EachWriteFailsAloneAndTheLogNamesTheVerb) {
  server_host.card.profile = sim::profile("refuses_reads");
  start_server();
  rpc::ClientCore& client = add_client();
  const CallResult& write = send(client, {.bulk_out = 100'000});
  const CallResult& read = send(client, {.bulk_back = 100'000});
  const CallResult& inline_write = send(client, {.bulk_out = 3000});
  EXPECT_EQ(finish(true), "");
  EXPECT_EQ(write.error.value().code, ErrorCode::undeliverable);
  EXPECT_FALSE(read.error || inline_write.error);
  EXPECT_LE(server_host.card.refusals, 10U);
  EXPECT_EQ(closes(*client_log), "");

  ASSERT_TRUE(comes_to_rest());
  ASSERT_EQ(server_log->records("call_failed").size(), 1U);
  const std::string said = server_log->records("call_failed")[0].message;
  const std::string device = last(*server_log, "connected", "device");
  EXPECT_NE(said.find(device + " refuses to post an RDMA Read"), std::string::npos) << said;
}

TEST_P(Cards, ReadsWorkWritesFail_ACardThatRefusesOnlyLargeTransfersGetsSmallOnes) {
  server_host.card.refuse_post = [](const fabric::WorkRequest& wr, std::size_t) {
    return wr.remote.length > 4096 ? ENOMEM : 0;
  };
  start_server();
  send(add_client(), {.bulk_out = 100'000, .bulk_back = 100'000});
  expect_no_trouble();
  EXPECT_GT(server_host.card.refusals, 0U);
}

TEST_P(Cards, ReadsWorkWritesFail_APassingShortageIsAQueue) {
  start_server();
  rpc::ClientCore& client = add_client();
  send(client, {});
  ASSERT_EQ(finish(), "");
  for (sim::Card* card : {&client_host.card, &server_host.card}) {
    card->refuse_post = [](const fabric::WorkRequest&, std::size_t outstanding) {
      return outstanding > 0 ? ENOMEM : 0;
    };
  }
  send_mixture(client, 64, 100'000);
  expect_no_trouble();
  EXPECT_GT(sim::waits_for(client.status().connections[0], "device"), 0U);
  EXPECT_GT(sim::waits_for(server->status().connections.at(0), "device"), 0U);
}

TEST_P(Cards, TooManyFragments_APoisonCallFailsAloneAndSpeedReturns) {
  constexpr std::uint32_t kFatal = 77'777;
  server_host.card.fail_completion = [](const fabric::WorkRequest& wr) {
    return wr.opcode == Opcode::rdma_read && wr.remote.length >= kFatal;
  };
  start_server();
  rpc::ClientCore& client = add_client();
  send_mixture(client, 10, 50'000);
  const CallResult& bad = send(client, {.bulk_out = kFatal});
  send_mixture(client, 11, 50'000);
  EXPECT_EQ(finish(true), "");
  for (const CallResult& outcome : outcomes) {
    EXPECT_EQ(outcome.error.has_value(), &outcome == &bad) << client_log->transcript();
  }
  ASSERT_EQ(client_log->records("call_failed").size(), 1U);
  const std::string said = client_log->records("call_failed")[0].message;
  EXPECT_NE(said.find("procedure 1 of program"), std::string::npos) << said;

  const std::uint64_t reconnects = client.status().connections[0].reconnects;
  send_mixture(client, 8, 50'000);
  EXPECT_GE(client.status().connections[0].in_flight, 8U);
  EXPECT_EQ(finish(true), "");
  EXPECT_EQ(client.status().connections[0].reconnects, reconnects);
}

TEST_P(Cards, TooManyFragments_ACallThatBreaksConnectionsOnlyInChunksIsReshaped) {
  server_host.card.fail_completion = [](const fabric::WorkRequest& wr) {
    return wr.opcode == Opcode::rdma_read && wr.remote.length == 77'777;
  };
  start_server();
  EXPECT_FALSE(send(add_client(), {.bulk_out = 77'777}).error);
  EXPECT_EQ(finish(), "");
  EXPECT_TRUE(outcomes[0].resent);
}

TEST_P(Cards, AWindowIsInvalidatedByTheServerWhereItCanAndElseByTheClient) {
  for (const bool remotely : {true, false}) {
    sim::Testbed testbed(backend);
    testbed.server_host.card.profile.send_with_invalidate = remotely;
    testbed.start_server();
    rpc::ClientCore& client = testbed.add_client({.memory_registration = windows});
    testbed.send(client, {});
    ASSERT_EQ(testbed.finish(), "");
    testbed.client_host.card.posted.clear();
    testbed.send(client, {.bulk_out = 9000, .stream_back = 9000, .bulk_back = 9000});
    ASSERT_EQ(testbed.finish(), "");
    EXPECT_EQ(testbed.client_host.card.posted[Opcode::bind_mw], 1U);
    EXPECT_EQ(testbed.client_host.card.posted[Opcode::local_inv], remotely ? 0U : 1U);
    EXPECT_EQ(testbed.server_host.card.posted[Opcode::send_with_invalidate], remotely ? 1U : 0U);
  }
}

TEST_P(Cards, ACardThatRefusesSendWithInvalidateIsNotAskedAgain) {
  server_host.card.refuse_post = [](const fabric::WorkRequest& wr, std::size_t) {
    return wr.opcode == Opcode::send_with_invalidate ? EINVAL : 0;
  };
  start_server();
  rpc::ClientCore& client = add_client();
  send(client, {.bulk_out = 9000});
  expect_no_trouble();
  EXPECT_GT(std::exchange(server_host.card.refusals, 0), 0U);
  send(client, {.bulk_out = 9000});
  expect_no_trouble();
  EXPECT_EQ(server_host.card.refusals, 0U);
}

TEST_P(Cards, AMethodThatStartsToFailIsReplacedWithOneWarningAndNoFailedCall) {
  start_server();
  rpc::ClientCore& client = add_client();
  send(client, {.bulk_out = 9000});
  ASSERT_EQ(finish(), "");
  EXPECT_EQ(last(*client_log, "connected", "memreg"), "windows");
  client_host.card.profile.fails_binds = true;
  send_mixture(client, 20, 100'000);
  EXPECT_EQ(finish(), "");
  EXPECT_EQ(last(*client_log, "connected", "memreg"), "pool");
  EXPECT_EQ(client_log->records("memreg_fallback").size(), 1U);
}

TEST_P(Cards, BothEndsWorkWithinEightMebibytes) {
  client_host.card.lockable_bytes = server_host.card.lockable_bytes = 8 * kMebibyte;
  start_server();
  send_mixture(add_client(), 64, kMebibyte);
  expect_no_trouble();
  EXPECT_EQ(client_host.card.refusals + server_host.card.refusals, 0U);
}

TEST_P(Cards, TooLowALimitIsAnErrorThatGivesTheLimitTheNeedAndTheSetting) {
  client_host.card.lockable_bytes = 64 * 1024;
  start_server();
  std::optional<Result<void>> outcome;
  add_client().connect([&](Result<void> result) { outcome = std::move(result); });
  ASSERT_TRUE(run_until([&] { return outcome.has_value(); }));
  for (const char* part : {"limit is 64 KiB", "needs 2560 KiB", "ulimit -l", "LimitMEMLOCK"}) {
    EXPECT_NE(outcome->error().message.find(part), std::string::npos) << outcome->error().message;
  }
}

TEST_P(Cards, AnIdleConnectionCostsTheServerLittleRegisteredMemory) {
  start_server();
  send(add_client(), {});
  ASSERT_EQ(finish(), "");
  EXPECT_LE(server_host.card.bytes_locked, 64U * 1024);
}

INSTANTIATE_TEST_SUITE_P(, Cards, testing::ValuesIn(sim::rdma_backends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma::transport
