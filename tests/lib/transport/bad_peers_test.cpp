// Peers that are many, silent, slow or never read. Each time a good client is served, and the log
// says why the bad one was not.

#include <sys/resource.h>

#include "../fabric/rig.hpp"
#include "lib/rpc/rpc_message.hpp"
#include "lib/transport/tcp/record_reader.hpp"
#include "world/testbed_test.hpp"
#include "world/wire.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;

/// The records of that event whose message has those words.
std::size_t count_saying(const test::RecordingLogger& log, const char* event,
                         std::string_view words) {
  return static_cast<std::size_t>(std::ranges::count_if(
      log.records(event),
      [&](const LogRecord& record) { return record.message.find(words) != std::string::npos; }));
}

class BadPeers : public sim::TestbedTest {
 protected:
  static constexpr std::size_t kBudget = 8 << 20;
  static constexpr std::uint32_t kBulk = 600'000;  ///< It takes a slab, or a call's allowance.

  BadPeers() { tuning.least_tcp_budget = 0; }

  void TearDown() override {
    for (auto& client : std::exchange(rogues_, {})) {
      rpc::ClientCore::dispose(std::move(client));
    }
    streams_.clear();
    for (sim::Host& host : hosts) {
      host.process.thaw();
    }
    world.run_for(1min);
  }

  sim::Host& add_host() {
    return hosts.emplace_back(cluster, "rogue" + std::to_string(hosts.size()));
  }

  /// Connects, and makes no call.
  rpc::ClientCore& add_rogue(sim::Host& host) {
    rpc::ClientCore& rogue = *rogues_.emplace_back(
        std::make_unique<rpc::ClientCore>(environment(host), url, ClientOptions()));
    const auto ended = std::make_shared<bool>();
    rogue.connect([ended](const Result<void>& /*outcome*/) { *ended = true; });
    EXPECT_TRUE(run_until([&] { return *ended; }));
    return rogue;
  }

  void ask(rpc::ClientCore& rogue, sim::TestCall test_call, int times = 1) {
    for (; times > 0; --times) {
      test_call.id = next_id_++;
      rogue.call(test_call.to_call(), [](const Result<Reply>& /*reply*/) {});
    }
  }

  /// A host whose connections each begin these calls. Then its process stops, and its kernel lives.
  void add_frozen_host(int connections, const sim::TestCall& test_call, int times) {
    sim::Host& host = add_host();
    std::vector<rpc::ClientCore*> rogues;
    for (; connections > 0; --connections) {
      ask(*rogues.emplace_back(&add_rogue(host)), {});
    }
    world.run_for(10ms);
    for (rpc::ClientCore* rogue : rogues) {
      ask(*rogue, test_call, times);
    }
    world.run_for(1ns);
    host.process.freeze();
    world.run_for(10ms);
  }

  fabric::Stream& connect_bare(sim::Host& host) {
    return *streams_.emplace_back(
        *sim::make_network(host.machine, host.process)
             ->connect(server_host.machine.address.with_port(url.port), {}));
  }

  testing::AssertionResult serves_a_good_client_within(Duration timeout) {
    rpc::ClientCore& client = add_client();
    const CallResult& write = send(client, {.bulk_out = kBulk});
    const CallResult& read = send(client, {.bulk_back = kBulk});
    return testing::AssertionResult(run_until([&] { return write.ended && read.ended; }, timeout) &&
                                    !write.error && !read.error)
           << server_log->transcript();
  }

  void expect_slow_clients_to_finish(int clients) {
    cluster.latency = 400ms;
    start_server({.memory_budget = kBudget});
    for (int count = 0; count < clients; ++count) {
      send(add_client({.silence_timeout = 1min}),
           {.bulk_out = count % 2 == 0 ? kBulk : 0, .bulk_back = count % 2 == 0 ? 0 : kBulk});
    }
    EXPECT_EQ(finish(), "");
    EXPECT_EQ(closes(*server_log), "");
  }

  std::size_t logged(const char* event, std::string_view words) const {
    return count_saying(*server_log, event, words);
  }
  std::size_t open_connections() const { return server->status().connections.size(); }
  bool is_tcp() const { return backend.transport == Transport::tcp; }

  std::deque<sim::Host> hosts;

 private:
  std::vector<std::unique_ptr<rpc::ClientCore>> rogues_;
  std::vector<std::unique_ptr<fabric::Stream>> streams_;
  std::uint32_t next_id_ = 1'000'000;
};

TEST_P(BadPeers, AnAddressGetsAQuarterOfTheConnections) {
  tuning.least_connections_per_address = 1;
  start_server({.max_connections = 12});
  sim::Host& host = add_host();
  const TimePoint began = world.now();
  for (int count = 0; count < 5; ++count) {
    add_rogue(host);
  }
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  EXPECT_LT(world.now() - began, 200ms);
  EXPECT_EQ(open_connections(), 4U);
  EXPECT_EQ(logged("connect_failed", "limit of 3 connections for one address"), 2U);
}

TEST_P(BadPeers, SilentConnectionsMakeWayInAFullServer) {
  start_server({.max_connections = 3});
  ask(add_rogue(add_host()), {});
  add_rogue(add_host());
  add_rogue(add_host());
  add_rogue(add_host());
  world.run_for(11s);
  EXPECT_EQ(logged("connect_failed", "at its limit of 3 connections"), 1U);
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  EXPECT_GT(logged("closed", "had never made a call"), 0U);
  EXPECT_EQ(server->status().connections.at(0).id, 1U);
}

TEST_P(BadPeers, TheAddressWithTheMostMakesWayInAFullServer) {
  start_server({.max_connections = 4});
  ask(add_rogue(add_host()), {});
  sim::Host& crowded = add_host();
  for (int count = 0; count < 3; ++count) {
    ask(add_rogue(crowded), {});
  }
  world.run_for(1min);
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  add_rogue(crowded);
  world.run_for(1s);
  EXPECT_EQ(closes(*server_log), "local_error");
  EXPECT_EQ(logged("closed", "address had the most"), 1U);
  EXPECT_EQ(last(*server_log, "closed", "conn"), "2");
}

TEST_P(BadPeers, OneThatNeverSpeaksIsClosedInTheEnd) {
  start_server();
  connect_bare(add_host());
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  world.run_for(is_tcp() ? 361s : 11s);
  EXPECT_EQ(is_tcp() ? logged("closed", "unused for over")
                     : logged("connect_failed", "handshake took over 10 s"),
            1U);
}

TEST_P(BadPeers, OneThatSpeaksAnotherProtocolIsClosedAtOnce) {
  start_server();
  fabric::Stream& stream = connect_bare(add_host());
  world.run_for(1ms);
  std::string text = "GET /metrics HTTP/1.0\r\n\r\n";
  while (!text.empty()) {
    const iovec rest{text.data(), text.size()};
    text.erase(0, *stream.write({&rest, 1}));
  }
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  EXPECT_EQ(last(*server_log, is_tcp() ? "closed" : "connect_failed", "reason"), "protocol_error");
}

TEST_P(BadPeers, AnAddressThatNeverReadsLeavesMemoryForOthers) {
  start_server({.memory_budget = kBudget});
  add_frozen_host(4, {.bulk_back = kBulk}, 6);
  world.run_for(2s);
  EXPECT_LE(service->runs.size(), 4 + (kBudget >> 20) * 3 / 4);
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  world.run_for(30s);
  EXPECT_GT(logged("closed", "the client"), 0U);
  EXPECT_EQ(last(*server_log, "closed", "reason"), "stalled");
}

TEST_P(BadPeers, AnAddressThatNeverFinishesItsCallsLeavesMemoryForOthers) {
  start_server({.memory_budget = kBudget});
  add_frozen_host(10, {.bulk_out = kBulk}, 1);
  const std::vector<ConnectionStatus> connections = server->status().connections;
  EXPECT_GE(std::ranges::count_if(
                connections, [](const auto& one) { return sim::waits_for(one, "buffer") > 0; }),
            4);
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  world.run_for(40s);
  EXPECT_EQ(logged("closed", is_tcp() ? "sent no more of its call" : "moved no data") +
                logged("closed", "others were waiting"),
            10U);
}

TEST_P(BadPeers, ALoneStalledCallIsGivenHalfAMinute) {
  start_server();
  add_frozen_host(1, {.bulk_out = kBulk}, 1);
  world.run_for(20s);
  EXPECT_EQ(closes(*server_log), "");
  world.run_for(11s);
  EXPECT_EQ(logged("closed", is_tcp() ? "sent no more of its call" : "moved no data"), 1U);
}

TEST_P(BadPeers, SlowReadersOnManyAddressesAreEvictedWhenOthersWait) {
  cluster.socket_buffer = 4096;
  start_server({.memory_budget = kBudget});
  for (int count = 0; count < (is_tcp() ? 8 : 6); ++count) {
    add_frozen_host(1, {.bulk_back = kBulk}, 1);
  }
  for (int second = 0; second < 15; ++second) {
    world.run_for(1s);
    std::ranges::for_each(hosts, [](sim::Host& host) { host.process.thaw(); });
    world.run_for(1ns);
    std::ranges::for_each(hosts, [](sim::Host& host) { host.process.freeze(); });
  }
  EXPECT_EQ(closes(*server_log), "");
  EXPECT_TRUE(serves_a_good_client_within(1s));
  EXPECT_EQ(logged("closed", "that others were waiting for"), hosts.size());
}

TEST_P(BadPeers, ClientsOnASlowLinkTakeTurnsAndAreNotEvicted) {
  cluster.socket_buffer = 12 * 1024;  // So one transfer takes about 10 s.
  expect_slow_clients_to_finish(10);
}

TEST_P(BadPeers, NorAreTheyOnADeviceThatShowsOnlyWholeTransfers) {
  server_host.card.shows_only_completions = true;
  cluster.socket_buffer = 12 * 1024;
  expect_slow_clients_to_finish(10);
}

TEST_P(BadPeers, ATransferThatOutlastsTheStallLimitIsNoStall) {
  cluster.socket_buffer = 3 * 1024;
  expect_slow_clients_to_finish(2);
}

TEST_P(BadPeers, CallsThatAreParkedKeepNobodyOut) {
  start_server({.memory_budget = kBudget});
  for (int count = 0; count < 24; ++count) {
    ask(add_rogue(add_host()), {.takes = 30s});
  }
  world.run_for(5s);
  EXPECT_EQ(service->runs.size(), 24U);
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  EXPECT_EQ(closes(*server_log), "");
}

TEST_P(BadPeers, HangingUpBuysNoMoreCredit) {
  tuning.orphan_bytes_per_address = 2 * std::size_t{kBulk};
  start_server();
  sim::Host& host = add_host();
  rpc::ClientCore& rogue = add_rogue(host);
  ask(rogue, {.bulk_out = kBulk, .takes = 10s});
  for (int count = 0; count < 5; ++count) {
    world.run_for(1s);
    rogue.reconnect();
  }
  EXPECT_EQ(service->runs.begin()->second, 2);
  EXPECT_GT(logged("closed", "closed connections are still running"), 0U);
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  EXPECT_TRUE(run_until([&] { return rogue.status().waiting == 0; }));
}

TEST_P(BadPeers, ReverseCallsThatAreNeverAnsweredAreBoundedAndEnd) {
  start_server();
  add_frozen_host(1, {}, 0);
  std::map<ErrorCode, int> ends;
  for (int count = 0; count < 1030; ++count) {
    Call call = sim::TestCall().to_call();
    call.deadline = 1s;
    server->call(1, std::move(call),
                 [&](const Result<Reply>& reply) { ++ends[reply.error().code]; });
  }
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  world.run_for(1s);
  EXPECT_EQ(ends,
            (std::map<ErrorCode, int>{{ErrorCode::overloaded, 6}, {ErrorCode::timed_out, 1024}}));
}

INSTANTIATE_TEST_SUITE_P(, BadPeers,
                         testing::Values(sim::TestBackend{Transport::softrdma},
                                         sim::TestBackend{Transport::tcp}),
                         testing::PrintToStringParamName());

using BadTcpPeers = BadPeers;

TEST_P(BadTcpPeers, CallsPastTheSlotsAreLeftUnread) {
  start_server();
  tuning.tcp_slots = 1000;
  ask(add_rogue(add_host()), {.takes = 10s}, 300);
  world.run_for(5s);
  EXPECT_EQ(service->runs.size(), 128U);
  EXPECT_TRUE(serves_a_good_client_within(100ms));
}

TEST_P(BadTcpPeers, ARecordMarkAloneClaimsNoMemory) {
  start_server({.memory_budget = kBudget});
  RecordMark mark = mark_whole_record(4 << 20);
  for (int count = 0; count < 8; ++count) {
    fabric::Stream& stream = connect_bare(add_host());
    world.run_for(1ms);
    const iovec whole{mark.data(), mark.size()};
    ASSERT_EQ(*stream.write({&whole, 1}), mark.size());
  }
  world.run_for(1ms);
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  world.run_for(31s);
  EXPECT_EQ(logged("closed", "sent no more of its call"), 8U);
}

TEST_P(BadTcpPeers, AReaderIsNotStalledWhileItsFullSocketDrains) {
  cluster.least_room = cluster.socket_buffer / 2;
  start_server();
  fabric::Stream& stream = connect_bare(add_host());
  world.run_for(1ms);
  const auto encoded = sim::call_message(1, sim::TestCall{.bulk_back = kBulk}.to_call(), "slow");
  const Buffer& call = encoded.stream;
  RecordMark mark = mark_whole_record(call.size());
  const std::array<iovec, 2> record{
      {{mark.data(), mark.size()}, {const_cast<std::byte*>(call.bytes().data()), call.size()}}};
  ASSERT_EQ(*stream.write(record), mark.size() + call.size());

  std::array<std::byte, 256> sip{};
  const iovec room{sip.data(), sip.size()};
  for (int second = 0; second < 100; ++second) {
    world.run_for(1s);
    ASSERT_TRUE(stream.read({&room, 1}));
  }
  EXPECT_EQ(closes(*server_log), "");
  world.run_for(61s);
  EXPECT_EQ(logged("closed", "took no data"), 1U);
}

INSTANTIATE_TEST_SUITE_P(, BadTcpPeers, testing::Values(sim::TestBackend{Transport::tcp}),
                         testing::PrintToStringParamName());

using BadSoftPeers = BadPeers;

TEST_P(BadSoftPeers, UnfinishedHandshakesMakeWay) {
  start_server();
  sim::Host& host = add_host();
  for (int count = 0; count < 256; ++count) {
    connect_bare(host);
  }
  world.run_for(1ms);
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  EXPECT_EQ(logged("connect_failed", "oldest of 256 unfinished"), 1U);
}

TEST_P(BadSoftPeers, IdleConnectionsThatFillTheBudgetMakeWay) {
  start_server({.memory_budget = 3 << 20});
  sim::Host& host = add_host();
  for (int count = 0; count < 33; ++count) {
    add_rogue(host);
  }
  EXPECT_EQ(logged("connect_failed", "no room for another connection"), 1U);
  EXPECT_TRUE(serves_a_good_client_within(100ms));
  EXPECT_EQ(logged("closed", "address had the most"), 1U);
}

TEST_P(BadSoftPeers, IdleConnectionsLeaveABusyOneItsCredits) {
  start_server({.memory_budget = kBudget});
  sim::Host& host = add_host();
  for (int count = 0; count < 20; ++count) {
    add_rogue(host);
  }
  rpc::ClientCore& busy = add_client();
  for (int count = 0; count < 300; ++count) {
    send(busy, {.takes = 1ms});
  }
  EXPECT_EQ(finish(), "");
  EXPECT_EQ(busy.status().connections[0].slots, 64U);
}

INSTANTIATE_TEST_SUITE_P(, BadSoftPeers, testing::Values(sim::TestBackend{Transport::softrdma}),
                         testing::PrintToStringParamName());

using NoDescriptors = sim::TestbedTest;

TEST_P(NoDescriptors, ANewcomerIsRefusedAtOnceAndOthersAreServed) {
  start_server();
  rpc::ClientCore& client = add_client();
  send(client, {});
  ASSERT_EQ(finish(), "");
  fabric::RawSocket newcomer = fabric::RawSocket::connect(*Address::parse(url.host, url.port));
  rlimit usual{};
  ::getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit spent{static_cast<rlim_t>(UniqueFd(::dup(newcomer.get())).get()), usual.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &spent);
  const CallResult& outcome = send(client, {.bulk_back = 5000});
  const bool is_settled = run_until(
      [&] {
        newcomer.pull();
        return outcome.ended && newcomer.end;
      },
      1min);
  ::setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_TRUE(is_settled);
  EXPECT_EQ(count_saying(*server_log, "connect_failed", "raise `ulimit -n`"), 1U);
  send(add_client(), {});
  EXPECT_EQ(finish(), "");
}

INSTANTIATE_TEST_SUITE_P(, NoDescriptors,
                         testing::Values(sim::TestBackend{Transport::softrdma, "127.0.0.1"},
                                         sim::TestBackend{Transport::tcp, "127.0.0.1"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma::transport
