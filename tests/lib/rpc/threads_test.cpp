// Clients and servers that are used and destroyed from other threads and from their own callbacks.
// Much of the judging is the sanitizers'.

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <semaphore>
#include <thread>

#include "rpcrdma/rpcrdma.hpp"
#include "testing/helpers.hpp"
#include "transports.hpp"

namespace rpcrdma {
namespace {

constexpr std::uint32_t kThreaded = 0x20000002;
enum ThreadedProcedure : std::uint32_t { kEcho = 1, kHold = 2 };

/// A loop and the thread that runs it.
struct RunningLoop {
  ~RunningLoop() { loop->stop(); }

  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  std::jthread thread{[this] { loop->run(); }};
};

class Threads : public testing::TestWithParam<Url> {
 protected:
  static constexpr std::size_t kSize = 100'001;
  static constexpr int kCalls = 20;

  void SetUp() override { start_server(); }

  void TearDown() override {
    server.reset();
    serving.loop->run_and_wait([this] { held.clear(); });
  }

  void start_server() {
    server = std::make_unique<Server>(*serving.loop);
    Program program{kThreaded, 1};
    program.procedures[kEcho].handler = [](Request request) {
      XdrWriter results;
      results.put_bulk(XdrReader(request.arguments()).get_bulk(kSize));
      request.reply(results.finish());
    };
    program.procedures[kHold].handler = [this](Request request) {
      held.push_back(std::move(request));
      arrived.release();
    };
    server->serve(std::move(program));
    url = server->listen(GetParam())->url;
  }

  static Call call_of(ThreadedProcedure procedure, std::uint64_t seed = 0) {
    XdrWriter arguments;
    arguments.put_bulk(registered(test::patterned(kSize, seed)));
    return {.program = kThreaded,
            .version = 1,
            .procedure = procedure,
            .arguments = arguments.finish(),
            .max_bulk_size = kSize,
            .bulk_destination = registered(Buffer::allocate(kSize))};
  }

  static void expect_echo(Client& client, std::uint64_t seed) {
    const Result<Reply> reply = client.call_and_wait(call_of(kEcho, seed));
    ASSERT_TRUE(reply) << reply.error().message;
    EXPECT_TRUE(test::same_bytes(XdrReader(reply->results).get_bulk(kSize).bytes(),
                                 test::patterned(kSize, seed).bytes()));
  }

  /// Each reply brings another call, until one fails.
  void keep_calling(Client& client) {
    ++unended;
    client.call(call_of(kEcho), [this, &client](const Result<Reply>& reply) {
      if (reply) {
        keep_calling(client);
        arrived.release();
      }
      --unended;
    });
  }

  RunningLoop serving;
  RunningLoop calling;
  std::vector<Request> held;
  std::counting_semaphore<> arrived{0};
  std::atomic<int> unended = 0;
  std::unique_ptr<Server> server;
  Url url;
};

TEST_P(Threads, BlockedCallersShareALoopWhetherOrNotAThreadRunsIt) {
  const auto unattended = *EventLoop::create();
  for (EventLoop* loop : {calling.loop.get(), unattended.get()}) {
    Client client(*loop, url);
    ASSERT_TRUE(client.connect_and_wait());
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 4; ++caller) {
      callers.emplace_back([&, caller] {
        for (int count = 0; count < kCalls; ++count) {
          expect_echo(client, caller * kCalls + count);
        }
      });
    }
    callers.clear();
    EXPECT_EQ(client.status().calls, 4U * kCalls);
  }
}

TEST_P(Threads, ABlockedCallEndsAtItsDeadlineOrWhenStoppedOrWithItsClient) {
  auto client = std::make_unique<Client>(*calling.loop, url);
  expect_echo(*client, 1);
  const auto expect_cancelled = [&blocked = *client](const std::stop_token& stop) {
    EXPECT_EQ(blocked.call_and_wait(call_of(kHold), stop).error().code, ErrorCode::cancelled);
  };
  {
    const std::jthread stopped_as_it_is_joined(expect_cancelled);
    arrived.acquire();
  }
  std::jthread orphaned(expect_cancelled);
  arrived.acquire();

  Call hurried = call_of(kHold);
  hurried.deadline = std::chrono::milliseconds(1);
  EXPECT_EQ(client->call_and_wait(std::move(hurried)).error().code, ErrorCode::timed_out);
  client.reset();
  orphaned.join();
}

TEST_P(Threads, ABlockedCallOutlastsItsLoopsThreadAndKeepsAStopForTheNextRun) {
  Client client(*calling.loop, url);
  std::jthread caller([&] { EXPECT_TRUE(client.call_and_wait(call_of(kHold))); });
  arrived.acquire();
  calling.loop->stop();
  calling.thread.join();
  calling.loop->stop();
  serving.loop->run_and_wait([&] { held.at(0).reply({}); });
  caller.join();
  calling.loop->run();
}

TEST_P(Threads, ARunThatWaitsBehindABlockedCallCanBeStopped) {
  const auto loop = *EventLoop::create();
  Client client(*loop, url);
  const std::jthread caller([&](const std::stop_token& stop) {
    EXPECT_FALSE(client.call_and_wait(call_of(kHold), stop));
  });
  arrived.acquire();
  for (int round = 0; round < 20; ++round) {
    const std::jthread runner([&] { loop->run(); });
    client.status();
    loop->stop();
  }
}

TEST_P(Threads, ACallbackThatWouldBlockItsLoopIsRefused) {
  Client client(*calling.loop, url);
  calling.loop->run_and_wait([&] {
    EXPECT_EQ(client.call_and_wait(call_of(kEcho)).error().number, EDEADLK);
    EXPECT_EQ(client.connect_and_wait().error().number, EDEADLK);
  });
}

TEST_P(Threads, AnyThreadDestroysABusyClientOrServerInEitherOrder) {
  for (int round = 0; round < 6; ++round) {
    auto client = std::make_unique<Client>(*calling.loop, url);
    for (int count = 0; count < kCalls; ++count) {
      keep_calling(*client);
    }
    for (int count = 0; count < round * 5; ++count) {
      arrived.acquire();
    }
    std::jthread ends_server([&] { server.reset(); });
    if (round % 2 == 0) {
      ends_server.join();
    }
    client.reset();
    EXPECT_EQ(unended, 0);
    ends_server = {};
    while (arrived.try_acquire()) {
    }
    start_server();
  }
}

TEST_P(Threads, ARequestOutlivesItsServerOnAnotherThread) {
  Client client(*calling.loop, url);
  client.call(call_of(kHold, 7), {});
  arrived.acquire();
  server.reset();
  EXPECT_TRUE(test::same_bytes(XdrReader(held.at(0).arguments()).get_bulk(kSize).bytes(),
                               test::patterned(kSize, 7).bytes()));
  held[0].reply({});
}

TEST_P(Threads, EveryKindOfCallbackMayDestroyItsServer) {
  enum Kind { kHandler, kWatcher, kReverseReply, kStopped };
  for (const Kind kind : {kHandler, kWatcher, kReverseReply, kStopped}) {
    std::latch destroyed(1);
    const auto destroy_if = [&, kind](Kind now) {
      if (now == kind && server) {
        server.reset();
        destroyed.count_down();
      }
    };
    Program fatal{kThreaded, 2};
    fatal.procedures[1].handler = [&, destroy_if](Request request) {
      for (int count = 0; count < kCalls; ++count) {
        // Those that are cut short call the server while it is being destroyed.
        server->call(request.connection(), {kThreaded, 1, 0},
                     [&dying = *server, destroy_if](const Result<Reply>&) {
                       dying.status();
                       destroy_if(kReverseReply);
                     });
      }
      if (kind == kStopped) {
        server->stop({}, [destroy_if] { destroy_if(kStopped); });
      }
      destroy_if(kHandler);
    };
    server->serve(std::move(fatal));
    server->watch([destroy_if](const ConnectionEvent&) { destroy_if(kWatcher); });

    Client client(*calling.loop, url);
    for (int count = 0; count < kCalls; ++count) {
      keep_calling(client);
    }
    client.call({kThreaded, 2, 1}, {});
    destroyed.wait();
    serving.loop->run_and_wait([] {});
    EXPECT_EQ(Client(*calling.loop, url).connect_and_wait().error().code, ErrorCode::unreachable);
    start_server();
  }
}

TEST_P(Threads, EveryKindOfCallbackMayDestroyItsClient) {
  enum Kind { kConnected, kWatcher, kBeforeReplay, kSettled, kReverseCall };
  for (const Kind kind : {kConnected, kWatcher, kBeforeReplay, kSettled, kReverseCall}) {
    std::unique_ptr<Client> client;
    std::latch destroyed(1);
    const auto destroy_if = [&, kind](Kind now) {
      if (now == kind && client) {
        client.reset();
        destroyed.count_down();
      }
    };
    server->watch([&watched = *server](const ConnectionEvent& event) {
      watched.call(event.connection.id, {kThreaded, 3, 1}, [](const Result<Reply>&) {});
    });
    calling.loop->run_and_wait([&] {
      client = std::make_unique<Client>(*calling.loop, url,
                                        ClientOptions{.before_replay = [=](const Task& resume) {
                                          destroy_if(kBeforeReplay);
                                          resume();
                                        }});
      Program reverse{kThreaded, 3};
      reverse.procedures[1].handler = [=](const Request&) { destroy_if(kReverseCall); };
      client->serve(std::move(reverse));
      client->watch([=](const ConnectionEvent&) { destroy_if(kWatcher); });
      client->connect([=](const Result<void>&) { destroy_if(kConnected); });
      client->call(
          {.program = kThreaded, .version = 1, .on_settled = [=] { destroy_if(kSettled); }}, {});
      for (int count = 0; count < kCalls; ++count) {
        keep_calling(*client);
      }
    });
    destroyed.wait();
    calling.loop->run_and_wait([&] { EXPECT_EQ(unended, 0) << kind; });
  }
}

INSTANTIATE_TEST_SUITE_P(, Threads, testing::ValuesIn(test::every_transport()),
                         test::name_of_transport);

}  // namespace
}  // namespace rpcrdma
