// The public Client and Server, on real sockets and threads.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <deque>
#include <numeric>
#include <thread>

#include "rpcrdma/client.hpp"
#include "rpcrdma/server.hpp"
#include "rpcrdma/xdr.hpp"
#include "testing/helpers.hpp"
#include "transports.hpp"

namespace rpcrdma {
namespace {

constexpr std::uint32_t kHolding = 0x20000001;

class Api : public testing::TestWithParam<Url> {
 protected:
  void SetUp() override {
    server.emplace(*loop, ServerOptions{.logger = log});
    server->serve(holding(2));
    server->serve(holding(4));
    client.emplace(*loop, server->listen(GetParam())->url);
  }

  /// Procedure 1 leaves its requests for the test to answer.
  Program holding(std::uint32_t version) {
    Program program{kHolding, version};
    program.procedures[1] = {[this](Request request) { held.push_back(std::move(request)); }};
    return program;
  }

  ReplyHandler keep_reply() {
    return [this](Result<Reply> reply) { replies.push_back(std::move(reply)); };
  }

  bool has_replies(std::size_t count) {
    return test::run_until(*loop, [&] { return replies.size() >= count; });
  }

  Request next_request() {
    EXPECT_TRUE(test::run_until(*loop, [&] { return !held.empty(); }));
    Request request = std::move(held.at(0));
    held.pop_front();
    return request;
  }

  Error error_of(Call call, const std::function<void()>& answer = {}) {
    replies.clear();
    client->call(std::move(call), keep_reply());
    if (answer) {
      answer();
    }
    EXPECT_TRUE(has_replies(1));
    return replies.at(0).error();
  }

  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  std::shared_ptr<test::RecordingLogger> log = std::make_shared<test::RecordingLogger>();
  std::deque<Request> held;
  std::deque<Result<Reply>> replies;
  std::optional<Server> server;
  std::optional<Client> client;
};

TEST_P(Api, EveryCallThatCannotRunGetsItsOwnError) {
  EXPECT_EQ(error_of({kHolding + 1, 2, 0}).code, ErrorCode::program_unavailable);
  EXPECT_NE(error_of({kHolding, 3, 0}).message.find("versions 2 to 4"), std::string::npos);
  EXPECT_EQ(error_of({kHolding, 2, 9}).code, ErrorCode::procedure_unavailable);
  EXPECT_EQ(error_of({kHolding, 2, 1}, [&] { next_request().refuse(Refusal::bad_arguments); }).code,
            ErrorCode::bad_arguments);
  EXPECT_EQ(error_of({kHolding, 2, 1}, [&] { next_request(); }).code, ErrorCode::server_fault);
  EXPECT_EQ(error_of({kHolding, 2, 1, {}, {.stream = Buffer::allocate(kMaxMessageSize)}}).code,
            ErrorCode::too_large);
  EXPECT_EQ(client->status().connections[0].reconnects, 0U);
}

TEST_P(Api, ACallBeyondTheLimitOfWaitingOnesIsRefused) {
  for (std::size_t count = 0; count < Client::kMaxWaitingCalls; ++count) {
    client->call({kHolding, 2, 1}, [](const Result<Reply>&) {});
  }
  EXPECT_EQ(error_of({kHolding, 2, 1}).code, ErrorCode::overloaded);
}

TEST_P(Api, CredentialsArriveWithSixteenGroupsAtMost) {
  Credentials sent{1000, 100, std::vector<std::uint32_t>(20, 7)};
  client->call({kHolding, 2, 1, sent}, keep_reply());
  sent.groups.resize(16);
  EXPECT_EQ(next_request().credentials(), sent);
  client->call({kHolding, 2, 1}, keep_reply());
  EXPECT_EQ(next_request().credentials(), std::nullopt);
}

TEST_P(Api, RequestsAreAnsweredFromOtherThreadsWhileConnectionsComeAndGo) {
  constexpr std::size_t kCalls = 200;
  constexpr std::size_t kSize = 20'001;
  std::vector<std::jthread> workers;
  Program echo{kHolding, 9};
  echo.procedures[1].handler = [&](Request request) {
    workers.emplace_back([taken = std::move(request)]() mutable {
      const Buffer data = XdrReader(taken.arguments()).get_bulk(kSize);
      Buffer copy = taken.bulk_buffer(data.size());
      std::ranges::copy(data.bytes(), copy.data());
      XdrWriter writer;
      writer.put_bulk(std::move(copy));
      taken.reply(writer.finish());
    });
  };
  server->serve(std::move(echo));

  std::size_t answered = 0;
  for (std::size_t index = 0; index < kCalls; ++index) {
    XdrWriter writer;
    writer.put_bulk(test::patterned(kSize, index));
    client->call({kHolding, 9, 1, {}, writer.finish(), 4, kSize}, [&, index](Result<Reply> reply) {
      workers.emplace_back([index, results = std::move(reply->results)] {
        EXPECT_TRUE(test::same_bytes(XdrReader(results).get_bulk(kSize).bytes(),
                                     test::patterned(kSize, index).bytes()));
      });
      if (++answered % 40 == 0) {
        client->reconnect();
      }
    });
  }
  ASSERT_TRUE(test::run_until(*loop, [&] { return answered == kCalls; }));
  EXPECT_GT(client->status().replayed, 0U);
}

TEST_P(Api, AHandlerMayDestroyItsClient) {
  client->call({kHolding, 2, 0}, [&](const Result<Reply>&) { client.reset(); });
  client->call({kHolding, 2, 1}, keep_reply());
  ASSERT_TRUE(has_replies(1));
  EXPECT_EQ(replies[0].error().code, ErrorCode::cancelled);
}

TEST_P(Api, AStoppingServerLetsRunningCallsAnswer) {
  client->call({kHolding, 2, 1}, keep_reply());
  Request running = next_request();
  bool stopped = false;
  server->stop(Duration::max(), [&] { stopped = true; });
  Timer later(*loop);
  later.start(std::chrono::milliseconds(5), [&] { running.reply({}); });
  ASSERT_TRUE(test::run_until(*loop, [&] { return stopped && !replies.empty(); }));
  EXPECT_TRUE(replies[0]);
  EXPECT_TRUE(server->status().connections.empty());
  EXPECT_EQ(server->listen(GetParam()).error().code, ErrorCode::invalid_argument);
}

TEST_P(Api, NoHandlerOutlastsItsClientOrServer) {
  int ended = 0;
  const auto count = [&](const Result<Reply>&) { ++ended; };
  client->call({.max_bulk_size = 2, .bulk_destination = Buffer::allocate(1)}, count);
  client->call({kHolding, 2, 1}, [&, &dying = *client](const Result<Reply>&) {
    dying.call({kHolding, 2, 1}, count);
  });
  server->call(99, {.on_settled = [&] { ++ended; }}, count);
  EXPECT_EQ(ended, 0);
  client.reset();
  EXPECT_EQ(ended, 2);
  server.reset();
  EXPECT_EQ(ended, 4);
}

TEST_P(Api, ACallThatIsOverAlreadyIsNotSent) {
  ASSERT_TRUE(client->call_and_wait({kHolding, 2, 0}));
  std::stop_source stop;
  stop.request_stop();
  EXPECT_EQ(client->call_and_wait({kHolding, 2, 1}, stop.get_token()).error().code,
            ErrorCode::cancelled);
  EXPECT_EQ(error_of({.program = kHolding, .deadline = std::chrono::seconds(-1)}).code,
            ErrorCode::timed_out);
  ASSERT_TRUE(client->call_and_wait({kHolding, 2, 0}));
  EXPECT_EQ(server->status().calls, 2U);
}

TEST_P(Api, AClientWithNoIdleTimeStillCalls) {
  Client hasty(*loop, server->status().listeners[0].url, {.idle_timeout = {}});
  EXPECT_TRUE(hasty.connect_and_wait());
  EXPECT_TRUE(hasty.call_and_wait({kHolding, 2, 0}));
}

TEST_P(Api, TheServerCallsBackOnTheSameConnection) {
  Program echo{kHolding, 7};
  echo.procedures[1] = {[](Request request) { request.reply(request.arguments().share()); }};
  client->serve(std::move(echo));
  client->call({kHolding, 2, 1}, {});
  const Request request = next_request();
  for (std::size_t index = 0; index < 10; ++index) {
    server->call(request.connection(), {kHolding, 7, 1, {}, {test::patterned(200, index)}},
                 keep_reply());
  }
  ASSERT_TRUE(has_replies(10));
  for (std::size_t index = 0; index < 10; ++index) {
    EXPECT_TRUE(test::same_bytes(replies[index]->results.stream.bytes(),
                                 test::patterned(200, index).bytes()));
  }
  EXPECT_EQ(log->records("connected").size(), 1U);
}

TEST_P(Api, AReverseCallFailsAloneOrEndsWithItsConnection) {
  client->serve(holding(7));
  client->call({kHolding, 2, 1}, {});
  const Request forward = next_request();
  const auto call_back = [&](Call call) {
    server->call(forward.connection(), std::move(call), keep_reply());
  };
  const std::size_t too_much = GetParam().transport == Transport::tcp ? kMaxMessageSize : 10'000;
  call_back({kHolding, 7, 1, {}, {Buffer::allocate(too_much)}});
  ASSERT_TRUE(has_replies(1));
  EXPECT_EQ(replies[0].error().code, ErrorCode::too_large);

  call_back({kHolding, 7, 1});
  next_request().reply({Buffer::allocate(too_much)});
  ASSERT_TRUE(has_replies(2));
  EXPECT_FALSE(replies[1]);

  call_back({kHolding, 7, 1});
  const Request unanswered = next_request();
  EXPECT_TRUE(log->records("closed").empty()) << log->transcript();
  client.reset();
  ASSERT_TRUE(has_replies(3));
  EXPECT_EQ(replies[2].error().code, ErrorCode::unreachable);
}

TEST_P(Api, ACallbackThatOnlyReportsMayBeEmpty) {
  client->connect({});
  client->watch({});
  client->call({kHolding, 2, 0}, {});
  server->watch({});
  server->call(99, {kHolding, 7, 1}, {});
  EXPECT_TRUE(client->call_and_wait({kHolding, 2, 0}));
  server->stop({}, {});
  EXPECT_TRUE(test::run_until(*loop, [&] { return server->status().connections.empty(); }));
}

TEST_P(Api, AReplyOverTheLimitIsLoggedAndTheConnectionLivesOn) {
  const Error error = error_of({kHolding, 2, 1},
                               [&] { next_request().reply({Buffer::allocate(kMaxMessageSize)}); });
  EXPECT_EQ(error.code, ErrorCode::server_fault);
  EXPECT_NE(log->transcript().find("the limit is"), std::string::npos) << log->transcript();
  EXPECT_TRUE(client->call_and_wait({kHolding, 2, 0}));
  EXPECT_EQ(log->records("connected").size(), 1U);
}

TEST_P(Api, BothEndsCountEachProcedure) {
  client->call({kHolding, 2, 1, {}, {test::patterned(12, 1)}}, keep_reply());
  next_request().reply({test::patterned(40, 2)});
  ASSERT_TRUE(has_replies(1));
  error_of({kHolding, 2, 1}, [&] { next_request(); });
  error_of({kHolding, 2, 9});

  const std::vector<ProcedureStatus> called = client->status().procedures;
  const std::vector<ProcedureStatus> served = server->status().procedures;
  ASSERT_EQ(called.size(), 2U);
  ASSERT_EQ(served.size(), 1U);
  for (const ProcedureStatus& row : {called[0], served[0]}) {
    EXPECT_EQ(std::tuple(row.program, row.version, row.procedure), std::tuple(kHolding, 2U, 1U));
    EXPECT_EQ(std::tuple(row.calls, row.errors, row.argument_bytes, row.result_bytes),
              std::tuple(2U, 1U, 12U, 40U));
    EXPECT_EQ(std::reduce(row.latency.counts.begin(), row.latency.counts.end()), 2U);
  }
  EXPECT_GT(called[0].latency.sum, served[0].latency.sum);
}

TEST_P(Api, WatchersHearOfEachConnectionInOrder) {
  using enum ConnectionEvent::Kind;
  std::vector<ConnectionEvent> at_client;
  std::vector<ConnectionEvent> at_server;
  client->watch([&](const ConnectionEvent& event) { at_client.push_back(event); });
  server->watch([&](const ConnectionEvent& event) { at_server.push_back(event); });
  client->call({kHolding, 2, 1}, keep_reply());
  const Request first = next_request();
  EXPECT_EQ(at_server.at(0).connection.id, first.connection());

  client->reconnect();
  const Request second = next_request();
  ASSERT_TRUE(test::run_until(*loop, [&] { return at_server.size() == 3; }));
  EXPECT_EQ(std::ranges::count(at_server, closed, &ConnectionEvent::kind), 1);
  server.reset();
  ASSERT_TRUE(test::run_until(*loop, [&] { return at_client.back().kind == connect_failed; }));
  at_client.resize(4);
  EXPECT_TRUE(std::ranges::equal(at_client, std::array{connected, closed, connected, closed}, {},
                                 &ConnectionEvent::kind));
  EXPECT_EQ(at_client[1].reason, "requested");
  EXPECT_EQ(at_server.size(), 3U);
}

TEST_P(Api, AProxyGetsOtherProgramsAndCanPassOnAnyRefusal) {
  server->serve_others({[&](Request request) { held.push_back(std::move(request)); }});
  const Error passed = error_of(
      {.program = 7, .version = 8, .credentials = Credentials{}, .machine_name = "elsewhere"}, [&] {
        Request request = next_request();
        EXPECT_EQ(std::tuple(request.program(), request.version(), request.machine_name()),
                  std::tuple(7U, 8U, "elsewhere"));
        request.refuse(Error{.code = ErrorCode::version_unavailable, .versions = {3, 5}});
      });
  EXPECT_EQ(std::tuple(passed.versions.lowest, passed.versions.highest), std::tuple(3U, 5U));
  EXPECT_TRUE(server->status().procedures.empty());
}

TEST_P(Api, AProxyRunsARetransmittedCallOnceAndAnotherClientsEqualCallToo) {
  server->serve_others({.handler =
                            [&](Request request) {
                              if (request.procedure() == 0) {
                                request.reply({});
                              } else {
                                held.push_back(std::move(request));
                              }
                            },
                        .run_once = true});
  client->call({.program = 7, .procedure = 1, .xid = 5}, keep_reply());
  Request first = next_request();
  Client other(*loop, server->status().listeners[0].url);
  other.call({.program = 7, .procedure = 1, .xid = 5}, keep_reply());
  next_request().reply({test::patterned(4, 1)});
  ASSERT_TRUE(has_replies(1));

  client->reconnect();
  ASSERT_TRUE(test::run_until(*loop, [&] { return server->status().duplicates == 1; }));
  first.reply({test::patterned(8, 2)});
  ASSERT_TRUE(has_replies(2));
  EXPECT_EQ(std::tuple(replies[0]->results.size(), replies[1]->results.size()), std::tuple(4U, 8U));
  EXPECT_TRUE(held.empty());
}

TEST_P(Api, AChosenXidMustBeFree) {
  ASSERT_TRUE(client->call_and_wait({kHolding, 2, 0}));  // For more credits than the first.
  client->call({.program = kHolding, .version = 2, .procedure = 1, .xid = 5}, {});
  EXPECT_EQ(error_of({.program = kHolding, .version = 2, .xid = 5}).number, EBUSY);
  EXPECT_TRUE(client->call_and_wait({.program = kHolding, .version = 2, .xid = 6}));
}

TEST_P(Api, ACallThatTimesOutUnconnectedSaysWhy) {
  server.reset();
  ASSERT_FALSE(client->connect_and_wait());
  const Error error = error_of({.program = kHolding, .deadline = std::chrono::milliseconds(1)});
  EXPECT_EQ(error.code, ErrorCode::timed_out);
  EXPECT_NE(error.message.find("not connected: "), std::string::npos) << error.message;
}

TEST_P(Api, APortThatIsTakenIsAnErrorThatNamesIt) {
  const Url taken = server->status().listeners[0].url;
  const Result<ListenerStatus> second = Server(*loop).listen(taken);
  EXPECT_EQ(second.error().number, EADDRINUSE);
  EXPECT_NE(second.error().message.find(std::to_string(taken.port)), std::string::npos);
}

TEST(Buffers, ASizeThatCannotExistIsRefused) {
  EXPECT_THROW(Buffer::allocate(SIZE_MAX - 3), std::bad_alloc);
}

INSTANTIATE_TEST_SUITE_P(, Api, testing::ValuesIn(test::every_transport()),
                         test::name_of_transport);

}  // namespace
}  // namespace rpcrdma
