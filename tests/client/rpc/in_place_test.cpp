// Data that is sent with no copy, on a real connection.

#include <gtest/gtest.h>

#include <algorithm>

#include "../fakes/test_journal.hpp"
#include "client/rpc/async_rpc_client.hpp"
#include "rpcrdma/server.hpp"
#include "rpcrdma/xdr.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::client {
namespace {

Buffer filled(Buffer memory, std::byte value) {
  std::fill_n(memory.data(), memory.size(), value);
  return memory;
}

bool has_only(const Buffer& data, std::byte value) {
  return std::ranges::count(data.bytes(), value) == std::ssize(data);
}

struct SendingInPlace : testing::Test {
  static constexpr std::size_t kSize = 600000;

  void connect(MemoryRegistration mode) {
    Program program{1, 1};
    program.procedures[1].handler = [this](Request request) {
      arrived.push_back(Buffer::copy_of(XdrReader(request.arguments()).get_bulk(kSize).bytes()));
      if (answers) {
        request.reply({});
      } else {
        unanswered.push_back(std::move(request));
      }
    };
    server.serve(std::move(program));
    client.emplace(RpcEnvironment::real(*loop),
                   server.listen({Transport::softrdma, "127.0.0.1", 0})->url,
                   ClientOptions{.memory_registration = mode}, kept.journal);
    client->vet_connections([](auto&, auto verdict) { verdict({}); });
    write_and_wait(std::byte{0});
  }

  Async<void> write(std::byte value, Interruption* interruption) {
    XdrWriter arguments;
    arguments.put_bulk(filled(kept.journal.allocate(kSize), value));
    Call call{.program = 1, .version = 1, .procedure = 1, .arguments = arguments.finish()};
    const Fence fence = std::make_shared<int>();
    (void)co_await client->call(std::move(call), interruption, fence);
  }

  void write_and_wait(std::byte value) {
    tasks.spawn(write(value, nullptr));
    ASSERT_TRUE(test::run_until(*loop, [&] { return tasks.empty(); }));
    EXPECT_TRUE(has_only(arrived.back(), value));
  }

  TestJournal kept;
  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  TaskGroup tasks{*loop};
  Server server{*loop};
  std::optional<AsyncRpcClient> client;
  bool answers = true;
  std::vector<Buffer> arrived;
  std::vector<Request> unanswered;
};

TEST_F(SendingInPlace, WithWindowsNoWriteIsCopied) {
  connect(MemoryRegistration::windows);
  write_and_wait(std::byte{1});
  const MemoryStatus before = client->status().memory;
  for (int count = 2; count < 8; ++count) {
    write_and_wait(static_cast<std::byte>(count));
  }
  EXPECT_EQ(client->status().memory.in_place, before.in_place + 6);
  EXPECT_LE(client->status().memory.registered, before.registered);
}

TEST_F(SendingInPlace, WithoutWindowsEveryWriteIsCopied) {
  connect(MemoryRegistration::pool);
  write_and_wait(std::byte{1});
  EXPECT_EQ(client->status().memory.in_place, 0U);
}

TEST_F(SendingInPlace, AnAbandonedCallIsRetransmittedWithItsOwnBytes) {
  connect(MemoryRegistration::windows);
  answers = false;
  Interruption interruption;
  tasks.spawn(write(std::byte{1}, &interruption));
  ASSERT_TRUE(test::run_until(*loop, [&] { return unanswered.size() == 1; }));
  interruption.request();
  ASSERT_TRUE(test::run_until(*loop, [&] { return tasks.empty(); }));

  const Buffer next = filled(kept.journal.allocate(kSize), std::byte{2});
  client->reconnect();
  ASSERT_TRUE(test::run_until(*loop, [&] { return unanswered.size() == 2; }));
  EXPECT_TRUE(has_only(arrived.back(), std::byte{1}));
}

}  // namespace
}  // namespace rpcrdma::client
