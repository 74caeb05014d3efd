// Bulk data in the application's own registered() memory.

#include <sys/mman.h>

#include <algorithm>

#include "rpcrdma/xdr.hpp"
#include "world/testbed_test.hpp"

namespace rpcrdma {
namespace {

constexpr std::uint32_t kMirror = 0x20000003;

/// The server answers with the argument's bytes, from registered memory of its own.
class InPlace : public sim::TestbedTest {
 protected:
  void open(MemoryRegistration method, std::size_t budget = std::size_t{64} << 20) {
    start_server();
    Program program{kMirror, 1};
    program.procedures[1].handler = [this](Request request) {
      XdrWriter results;
      results.put_bulk(registered(
          Buffer::copy_of(XdrReader(request.arguments()).get_bulk(kMaxMessageSize).bytes())));
      if (std::exchange(reconnect_once, false)) {
        client->reconnect();
      }
      request.reply(results.finish());
    };
    server->serve(std::move(program));
    client = &add_client({.memory_registration = method, .memory_budget = budget});
  }

  void mirror(const Buffer& argument, const Buffer& destination, std::size_t max_results = 4) {
    XdrWriter arguments;
    arguments.put_bulk(argument.share());
    ++unanswered;
    client->call(
        {.program = kMirror,
         .version = 1,
         .procedure = 1,
         .arguments = arguments.finish(),
         .max_results_size = max_results,
         .max_bulk_size = destination.size(),
         .bulk_destination = destination.share()},
        [this, sent = argument.share(), room = destination.share()](const Result<Reply>& reply) {
          --unanswered;
          ASSERT_TRUE(reply) << reply.error().message;
          landed += XdrReader(reply->results).get_bulk(room.size()).data() == room.data() ? 1 : 0;
          EXPECT_EQ(XdrReader(reply->results).get_bulk_into(room).size(), sent.size());
          EXPECT_TRUE(test::same_bytes(room.bytes().first(sent.size()), sent.bytes()));
        });
  }

  void expect_calm_end(const std::string& expected_closes = "") {
    ASSERT_TRUE(run_until([&] { return unanswered == 0; }));
    EXPECT_EQ(finish(), "");
    EXPECT_TRUE(comes_to_rest());
    EXPECT_EQ(closes(*client_log), expected_closes);
  }

  void expect_no_copy(MemoryRegistration method) {
    open(method);
    const Buffer arena = registered(test::patterned(4 << 20, 1));
    const Buffer before = Buffer::copy_of(arena.bytes());
    std::size_t offset = 1;
    for (const std::size_t size : {5'001, 65'538, 1'000'003}) {
      // The larger bound on the results adds a Reply chunk, and so a third key.
      mirror(arena.slice(offset, size), arena.slice(offset + (2 << 20), size),
             size % 2 == 0 ? 4 : 9000);
      std::ranges::copy(before.slice(offset, size).bytes(), before.data() + offset + (2 << 20));
      offset += size + 1;
    }
    expect_calm_end();
    EXPECT_TRUE(test::same_bytes(arena.bytes(), before.bytes())) << "bytes beside a result changed";
    EXPECT_EQ(landed, 3);
    EXPECT_EQ(client->status().memory.in_place, 6U);
    EXPECT_EQ(server->status().memory.in_place, 3U);
  }

  void TearDown() override { destroy_clients(); }

  rpc::ClientCore* client = nullptr;
  int unanswered = 0;
  int landed = 0;
  bool reconnect_once = false;
};

TEST_P(InPlace, MovesWithNoCopyByTheBestMethod) { expect_no_copy(MemoryRegistration::automatic); }

TEST_P(InPlace, AReplyWaitsForACardToRegisterItsBuffer) {
  server_host.card.has_slow_commands = true;
  open(MemoryRegistration::automatic);
  mirror(test::patterned(70'000, 1), Buffer::allocate(70'000));
  expect_calm_end();
  EXPECT_EQ(server->status().memory.in_place, 1U);
}

TEST_P(InPlace, MovesWithNoCopyBesideAPool) { expect_no_copy(MemoryRegistration::pool); }

TEST_P(InPlace, MovesWithNoCopyWhenRegisteredForEachCall) {
  expect_no_copy(MemoryRegistration::per_call);
}

TEST_P(InPlace, IsRegisteredAgainAfterAReconnectAndThenReleased) {
  open(MemoryRegistration::automatic);
  std::vector<std::byte> own(50'000);
  int releases = 0;
  reconnect_once = true;
  mirror(registered(test::patterned(own.size(), 2)),
         registered(Buffer::wrap(own, [&] { ++releases; })));
  EXPECT_EQ(releases, 0);
  expect_calm_end("requested");
  EXPECT_EQ(landed, 1);
  EXPECT_EQ(releases, 1);
}

TEST_P(InPlace, WhatIsSmallOrOverTheBudgetOrReadOnlyStillArrives) {
  constexpr std::size_t kBudget = 4 << 20;
  open(MemoryRegistration::automatic, kBudget);
  constexpr std::size_t kReadOnlySize = 40'960;
  auto* zeros = static_cast<std::byte*>(
      ::mmap(nullptr, kReadOnlySize, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mirror(
      registered(Buffer::wrap({zeros, kReadOnlySize}, [zeros] { ::munmap(zeros, kReadOnlySize); })),
      registered(Buffer::allocate(kReadOnlySize)));
  const Buffer huge = registered(test::patterned(2 * kBudget, 3));
  std::uint64_t seed = 0;
  for (const std::size_t size : {0, 3, 9'000, 700'000, 700'001, 700'002, 1'200'000, 9'000}) {
    mirror(huge.slice(++seed, size), registered(Buffer::allocate(size)));
  }
  ASSERT_TRUE(run_until([&] {
    EXPECT_LE(client->status().memory.registered, kBudget);
    return unanswered == 0;
  }));
  expect_calm_end();
}

INSTANTIATE_TEST_SUITE_P(, InPlace, testing::ValuesIn(sim::rdma_backends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma
