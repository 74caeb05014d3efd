// A server with sixteen loops on real threads. Much of the judging is ThreadSanitizer's.

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <latch>
#include <mutex>
#include <set>
#include <thread>

#include "rpcrdma/rpcrdma.hpp"
#include "testing/helpers.hpp"
#include "transports.hpp"

namespace rpcrdma {
namespace {

class ServerThreads : public testing::TestWithParam<Url> {
 protected:
  static constexpr std::uint32_t kProgram = 0x20000003;
  static constexpr std::size_t kThreads = 16;

  ~ServerThreads() override {
    server.reset();
    loop->stop();
  }

  void start(Function<void(Request)> handler) {
    server = std::make_unique<Server>(
        *loop, ServerOptions{.memory_budget = std::size_t{1} << 30, .threads = kThreads});
    Program program{kProgram, 1};
    program.procedures[1] = {.handler = std::move(handler), .run_once = true};
    server->serve(std::move(program));
    url = server->listen(GetParam())->url;
  }

  static Call numbered(std::uint32_t number) {
    XdrWriter arguments;
    arguments.put_u32(number);
    return {.program = kProgram, .version = 1, .procedure = 1, .arguments = arguments.finish()};
  }

  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  std::jthread runner{[this] { loop->run(); }};
  std::unique_ptr<EventLoop> clients_loop = *EventLoop::create();
  std::unique_ptr<Server> server;
  Url url;
};

TEST_P(ServerThreads, SpreadsOneHostsConnectionsAndAddsUpTheirCounts) {
  std::mutex mutex;
  std::set<std::thread::id> used;
  start([&](Request request) {
    EXPECT_TRUE(EventLoop::is_any_running_here());
    const std::scoped_lock lock(mutex);
    used.insert(std::this_thread::get_id());
    request.reply({});
  });
  std::vector<Client> clients;
  for (std::uint32_t number = 0; number < 4; ++number) {
    ASSERT_TRUE(clients.emplace_back(*clients_loop, url).call_and_wait(numbered(number)));
  }
  EXPECT_FALSE(EventLoop::is_any_running_here());
  const ServerStatus status = server->status();
  std::set<std::size_t> threads;
  for (const ConnectionStatus& connection : status.connections) {
    threads.insert(connection.thread);
  }
  EXPECT_EQ(status.threads, kThreads);
  EXPECT_EQ(threads.size(), 4U);
  EXPECT_EQ(used.size(), 4U);
  ASSERT_EQ(status.procedures.size(), 1U);
  EXPECT_EQ(status.procedures.front().calls, 4U);
}

TEST_P(ServerThreads, EachCallRunsOnceWhileClientsReconnect) {
  constexpr std::uint32_t kCalls = 600;
  std::vector<std::atomic<int>> runs(kCalls);
  start([&](Request request) {
    const std::uint32_t number = XdrReader(request.arguments()).get_u32();
    ++runs.at(number);
    loop->post([number, held = std::move(request)]() mutable {
      held.reply(std::move(numbered(number).arguments));
    });
  });
  std::vector<Client> clients;
  for (const unsigned connections : {1U, 1U, 3U}) {
    clients.emplace_back(*clients_loop, url, ClientOptions{.connections = connections});
  }
  std::uint32_t answered = 0;
  for (std::uint32_t number = 0; number < kCalls; ++number) {
    Client& client = clients[number % clients.size()];
    client.call(numbered(number), [&, number](const Result<Reply>& reply) {
      EXPECT_TRUE(reply && XdrReader(reply->results).get_u32() == number);
      ++answered;
      if (answered % 50 == 0 && answered < kCalls) {
        client.reconnect();
      }
    });
  }
  ASSERT_TRUE(test::run_until(*clients_loop, [&] { return answered == kCalls; }));
  for (std::uint32_t number = 0; number < kCalls; ++number) {
    EXPECT_EQ(runs[number], 1) << number;
  }
}

TEST_P(ServerThreads, AHandlerCallsBackAClientOfAnotherLoopAndStopsTheServer) {
  std::atomic<ConnectionId> first = 0;
  std::promise<bool> called_back;
  std::latch stopped(1);
  start([&](Request request) {
    if (ConnectionId none = 0; first.compare_exchange_strong(none, request.connection())) {
      return request.reply({});
    }
    server->call(first, numbered(7), [&, held = std::move(request)](Result<Reply> reply) mutable {
      called_back.set_value(reply && XdrReader(reply->results).get_u32() == 7);
      held.reply({});
      server->stop(std::chrono::minutes(1), [&] { stopped.count_down(); });
    });
  });
  Client called(*clients_loop, url);
  Program echo{kProgram, 1};
  echo.procedures[1].handler = [](Request request) { request.reply(request.arguments().share()); };
  called.serve(std::move(echo));
  ASSERT_TRUE(called.call_and_wait(numbered(0)));
  Client other(*clients_loop, url);
  ASSERT_TRUE(other.call_and_wait(numbered(1)));
  EXPECT_TRUE(called_back.get_future().get());
  stopped.wait();
  EXPECT_TRUE(server->status().connections.empty());
}

TEST_P(ServerThreads, ARequestMayBeAnsweredAfterItsThreadHasEnded) {
  std::promise<Request> arrived;
  start([&](Request request) {
    arrived.set_value(std::move(request));
    clients_loop->stop();
  });
  Client client(*clients_loop, url);
  client.call(numbered(5), [](const Result<Reply>& reply) { EXPECT_FALSE(reply); });
  clients_loop->run();
  Request request = arrived.get_future().get();
  server.reset();
  loop->run_and_wait([] {});
  EXPECT_EQ(XdrReader(request.arguments()).get_u32(), 5U);
  request.reply({});
}

INSTANTIATE_TEST_SUITE_P(, ServerThreads, testing::ValuesIn(test::every_transport()),
                         test::name_of_transport);

}  // namespace
}  // namespace rpcrdma
