// A TCP peer, played by hand, that sends more than the limit.

#include <gtest/gtest.h>
#include <netinet/in.h>

#include <algorithm>
#include <thread>

#include "rpcrdma/rpcrdma.hpp"
#include "support/unique_fd.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma {
namespace {

constexpr std::uint32_t kOversized = 0x20000004;

void send_record(int socket, std::initializer_list<std::uint32_t> words, std::size_t filler = 0) {
  XdrWriter record;
  record.put_u32(0x8000'0000 | (4 * words.size() + filler));
  for (const std::uint32_t word : words) {
    record.put_u32(word);
  }
  record.put_fixed(test::patterned(filler, 1).bytes());
  const Buffer bytes = record.finish().stream;
  EXPECT_EQ(::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL), ssize_t(bytes.size()));
}

/// The words of a record that is known to have that many.
std::vector<std::uint32_t> receive_record(int socket, std::size_t count) {
  std::vector<std::uint32_t> words(1 + count);
  EXPECT_EQ(::recv(socket, words.data(), 4 * words.size(), MSG_WAITALL), ssize_t(4 * words.size()));
  std::ranges::transform(words, words.begin(), ::ntohl);
  return {words.begin() + 1, words.end()};
}

class Oversize : public testing::Test {
 protected:
  sockaddr* loopback(std::uint16_t port) {
    length = Address::parse("127.0.0.1", port)->to_sockaddr(address);
    return reinterpret_cast<sockaddr*>(&address);
  }

  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  UniqueFd socket{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  sockaddr_storage address{};
  socklen_t length = 0;
};

TEST_F(Oversize, ACallIsRefusedAndTheNextIsAnswered) {
  const auto log = std::make_shared<test::RecordingLogger>();
  Server server(*loop, {.logger = log});
  server.serve({kOversized, 1});
  const sockaddr* listener = loopback(server.listen({Transport::tcp, "127.0.0.1", 0})->url.port);
  ASSERT_EQ(::connect(socket.get(), listener, length), 0);
  const std::jthread client([&] {
    send_record(socket.get(), {7, 0, 2, kOversized, 1, 0, 0, 0, 0, 0}, kMaxMessageSize);
    send_record(socket.get(), {8, 0, 2, kOversized, 1, 0, 0, 0, 0, 0});
    EXPECT_EQ(receive_record(socket.get(), 6), (std::vector<std::uint32_t>{7, 1, 0, 0, 0, 4}));
    EXPECT_EQ(receive_record(socket.get(), 6), (std::vector<std::uint32_t>{8, 1, 0, 0, 0, 0}));
    loop->stop();
  });
  loop->run();
  EXPECT_NE(log->transcript().find("over the limit of"), std::string::npos) << log->transcript();
}

TEST_F(Oversize, AReplyFailsItsCallAlone) {
  sockaddr* local = loopback(0);
  ASSERT_EQ(::bind(socket.get(), local, length), 0);
  ASSERT_EQ(::listen(socket.get(), 1), 0);
  ASSERT_EQ(::getsockname(socket.get(), local, &length), 0);
  UniqueFd accepted;
  const std::jthread server([&] {
    accepted.reset(::accept(socket.get(), nullptr, nullptr));
    for (const std::size_t filler : {kMaxMessageSize, std::size_t{0}}) {
      send_record(accepted.get(), {receive_record(accepted.get(), 10)[0], 1, 0, 0, 0, 0}, filler);
    }
  });
  Client client(*loop, {Transport::tcp, "127.0.0.1", Address::from_sockaddr(*local)->port()});
  const Error error = client.call_and_wait({kOversized, 1}).error();
  EXPECT_EQ(std::tuple(error.code, error.number), std::tuple(ErrorCode::undeliverable, EMSGSIZE));
  EXPECT_TRUE(client.call_and_wait({kOversized, 1}));
  EXPECT_EQ(client.status().connections[0].reconnects, 0U);
}

}  // namespace
}  // namespace rpcrdma
