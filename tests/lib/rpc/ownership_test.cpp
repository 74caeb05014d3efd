// Moving the public objects, and changing a call that has not gone yet.

#include <gtest/gtest.h>

#include <deque>

#include "rpcrdma/client.hpp"
#include "rpcrdma/server.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma {
namespace {

class Ownership : public testing::Test {
 protected:
  static constexpr std::uint32_t kKeeping = 0x20000002;

  Url serve_on(Server& server) {
    Program program{kKeeping, 1};
    program.procedures[1] = {[this](Request request) { requests.push_back(std::move(request)); }};
    server.serve(std::move(program));
    return server.listen({Transport::tcp, "127.0.0.1", 0})->url;
  }

  CallId call(Client& client, Message arguments = {}) {
    return client.call({kKeeping, 1, 1, {}, std::move(arguments)},
                       [this](Result<Reply> reply) { replies.push_back(std::move(reply)); });
  }

  bool reaches(const auto& queue, std::size_t size) {
    return test::run_until(*loop, [&] { return queue.size() >= size; });
  }

  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  std::deque<Request> requests;
  std::deque<Result<Reply>> replies;
};

TEST_F(Ownership, CallsGoOnWhileTheirClientAndServerAreMoved) {
  Server server(*loop);
  Client client(*loop, serve_on(server));
  call(client);
  ASSERT_TRUE(reaches(requests, 1));
  Client second(std::move(client));
  client = std::move(second);
  Server moved_to(*loop);
  moved_to = std::move(server);
  requests[0].reply({});
  ASSERT_TRUE(reaches(replies, 1));
  EXPECT_TRUE(replies[0]);
  EXPECT_EQ(client.status().connections[0].reconnects, 0U);
}

TEST_F(Ownership, ARequestThatIsAssignedOverIsRefusedAndNotForgotten) {
  Server server(*loop);
  Client client(*loop, serve_on(server));
  call(client);
  call(client, {.stream = test::patterned(8, 1)});
  ASSERT_TRUE(reaches(requests, 2));
  requests[0] = std::move(requests[1]);
  EXPECT_EQ(requests[0].arguments().size(), 8U);
  ASSERT_TRUE(reaches(replies, 1));
  ASSERT_FALSE(replies[0]);
  EXPECT_EQ(replies[0].error().code, ErrorCode::server_fault);
  requests[0].reply({});
  ASSERT_TRUE(reaches(replies, 2));
  EXPECT_TRUE(replies[1]);
}

TEST_F(Ownership, ArgumentsCanBeReplacedUntilTheCallEnds) {
  Server server(*loop);
  Client client(*loop, serve_on(server));
  const CallId id = call(client);
  EXPECT_TRUE(client.replace_arguments(id, {.stream = test::patterned(8, 1)}));
  ASSERT_TRUE(reaches(requests, 1));
  EXPECT_TRUE(
      test::same_bytes(requests[0].arguments().stream.bytes(), test::patterned(8, 1).bytes()));
  requests[0].reply({});
  ASSERT_TRUE(reaches(replies, 1));
  EXPECT_FALSE(client.replace_arguments(id, {}));
}

}  // namespace
}  // namespace rpcrdma
