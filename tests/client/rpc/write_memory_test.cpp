// Data that is sent with no copy, on a real connection.

#include "client/rpc/write_memory.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "../fakes/fake_clock.hpp"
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

TEST(WriteMemory, BuffersInUseNeverOverlapAndKeepToTheLimit) {
  FakeClock clock;
  WriteMemory memory(clock);
  memory.set_limit(2 * WriteMemory::kRangeSize);
  std::mt19937 random(1);
  std::array<Buffer, 24> held;
  std::size_t most_in_place = 0;
  for (int round = 0; round < 2000; ++round) {
    held.at(random() % held.size()) = memory.allocate(1 + random() % WriteMemory::kSlotSize);
    std::ranges::sort(held, {}, &Buffer::data);
    std::size_t in_place = 0;
    for (std::size_t index = 0; index < held.size(); ++index) {
      const Buffer& each = held.at(index);
      ASSERT_TRUE(index == 0 ||
                  held.at(index - 1).data() + held.at(index - 1).size() <= each.data());
      const Buffer marked = memory.in_place(each);
      ASSERT_TRUE(marked.empty() || (marked.data() == each.data() && marked.size() == each.size()));
      in_place += marked.size();
    }
    most_in_place = std::max(most_in_place, in_place);
  }
  EXPECT_GT(most_in_place, WriteMemory::kRangeSize);
  EXPECT_LE(most_in_place, 2 * WriteMemory::kRangeSize);
}

TEST(WriteMemory, ARangeInUseOutlastsIdleness) {
  FakeClock clock;
  WriteMemory memory(clock);
  memory.set_limit(3 * WriteMemory::kRangeSize);
  std::vector<Buffer> slots(3 * WriteMemory::kSlotsPerRange);
  std::ranges::generate(slots, [&] { return memory.allocate(WriteMemory::kSlotSize); });
  const Buffer last = std::move(slots.back());
  const Buffer in_the_middle = memory.in_place(slots.at(WriteMemory::kSlotsPerRange));
  slots.clear();
  clock.run_for(3 * WriteMemory::kTrimPeriod);
  EXPECT_FALSE(memory.in_place(last).empty());
  EXPECT_TRUE(memory.in_place(in_the_middle).empty()) << "an idle range is given up";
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
                   ClientOptions{.memory_registration = mode});
    client->vet_connections([](auto&, auto verdict) { verdict({}); });
    write_and_wait(std::byte{0});
  }

  Async<void> write(std::byte value, Interruption* interruption) {
    XdrWriter arguments;
    arguments.put_bulk(filled(client->allocate(kSize), value));
    Call call{.program = 1, .version = 1, .procedure = 1, .arguments = arguments.finish()};
    const Fence fence = std::make_shared<int>();
    (void)co_await client->call(std::move(call), interruption, fence);
  }

  void write_and_wait(std::byte value) {
    tasks.spawn(write(value, nullptr));
    ASSERT_TRUE(test::run_until(*loop, [&] { return tasks.empty(); }));
    EXPECT_TRUE(has_only(arrived.back(), value));
  }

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

  const Buffer next = filled(client->allocate(kSize), std::byte{2});
  client->reconnect();
  ASSERT_TRUE(test::run_until(*loop, [&] { return unanswered.size() == 2; }));
  EXPECT_TRUE(has_only(arrived.back(), std::byte{1}));
}

}  // namespace
}  // namespace rpcrdma::client
