#include <netinet/in.h>
#include <sys/resource.h>

#include <climits>

#include "rig.hpp"

namespace rpcrdma::fabric {
namespace {

using std::chrono::seconds;

constexpr PathOptions kShortTimeout{.silence_timeout = seconds(2)};

/// `stream` is ours, and `raw` is its peer.
class Sockets : public LoopTest, protected StreamObserver {
 protected:
  void start_connect(const Address& peer, const PathOptions& options = {}) {
    auto made = network->connect(peer, options);
    if (!made) {
      fault = made.error();
      return;
    }
    stream = *std::move(made);
    stream->observe(*this);
    connected = false;
    ASSERT_TRUE(until([&] { return connected || fault; }));
  }

  void open(const PathOptions& options = {}) {
    const RawSocket service = RawSocket::listen(loopback);
    start_connect(service.address(), options);
    ASSERT_TRUE(until([&] {
      auto accepted = service.accept();
      raw = accepted ? *std::move(accepted) : RawSocket();
      return raw.get() >= 0;
    }));
  }

  Result<std::unique_ptr<Listener>, Fault> listen(const Address& local) {
    return network->listen(local, {}, {.on_connection = [this](std::unique_ptr<Stream> accepted) {
                             accepted->observe(*this);
                             accepted_streams.push_back(std::move(accepted));
                           }});
  }

  Result<std::size_t, Fault> write(std::size_t size) {
    Bytes data(size);
    return stream->write({{{data.data(), size}}});
  }

  /// Writes until the kernel takes no more, and returns how much it took.
  std::size_t fill() {
    std::size_t total = 0;
    while (const std::size_t taken = *write(1 << 20)) {
      total += taken;
    }
    return total;
  }

  void expect_silence_noticed() {
    ASSERT_TRUE(until([&] { return fault.has_value(); }));
    EXPECT_EQ(fault->reason, Reason::timeout) << fault->detail;
    EXPECT_EQ(fault->number, ETIMEDOUT);
    EXPECT_TRUE(fault->detail.starts_with("no answer for ")) << fault->detail;
  }

  void on_connected() override { connected = true; }
  void on_readable() override { readable = true; }
  void on_writable() override { writable = true; }
  void on_failed(Fault cause) override { fault = std::move(cause); }

  bool connected = false;
  bool readable = false;
  bool writable = false;
  std::optional<Fault> fault;
  std::unique_ptr<Stream> stream;
  std::vector<std::unique_ptr<Stream>> accepted_streams;
  RawSocket raw;
};

TEST_F(Sockets, CarryBytesAndThenTheEnd) {
  open();
  Bytes data = pattern(IOV_MAX + 5, 1);
  std::vector<iovec> pieces;
  for (std::byte& byte : data) {
    pieces.push_back({&byte, 1});
  }
  EXPECT_EQ(*stream->write(pieces), std::size_t{IOV_MAX});
  ASSERT_TRUE(until([&] { return raw.pull() == IOV_MAX; }));
  EXPECT_EQ(*stream->read(pieces), 0U);

  raw.send(bytes({7}));
  raw = {};
  stream->want(true, true);
  ASSERT_TRUE(until([&] { return readable && writable; }));
  EXPECT_EQ(*stream->read(pieces), 1U);
  EXPECT_EQ(data[0], std::byte{7});
  ASSERT_TRUE(until([&] { return !stream->read(pieces); }));
  EXPECT_EQ(stream->read(pieces).error().reason, Reason::peer_closed);
  EXPECT_TRUE(until([&] { return !write(1); }));  // And no SIGPIPE.
}

TEST_F(Sockets, ALoneWriterIsPolledForItsAnswerButOnlyIfThatIsWanted) {
  open();
  const auto is_polled_after_writes = [&](const Task& then) {
    for (int count = 0; count < 20; ++count) {
      EXPECT_EQ(*write(1), 1U);
    }
    then();
    readable = false;
    int turns = 0;
    EXPECT_TRUE(until([&] { return ++turns > 1; }));
    return readable;
  };
  EXPECT_FALSE(is_polled_after_writes([] {}));
  EXPECT_TRUE(is_polled_after_writes([&] { stream->want(true, false); }));
  EXPECT_FALSE(is_polled_after_writes([&] { stream->close(CloseMode::abort); }));
}

TEST_F(Sockets, CountWhatThePeerHasTaken) {
  open();
  const std::size_t written = fill();
  EXPECT_LT(stream->bytes_taken(), written);
  EXPECT_TRUE(until([&] { return raw.pull() == written && stream->bytes_taken() == written; }));
}

TEST_F(Sockets, AnAbortResetsAndDeliversNoMore) {
  open();
  const std::size_t written = fill();
  stream.reset();
  ASSERT_TRUE(until([&] { return raw.pull() > 0 && raw.end; }));
  EXPECT_EQ(raw.end, ECONNRESET);
  EXPECT_LT(raw.input.size(), written);
}

TEST_F(Sockets, AnOrderlyCloseDeliversAllDespiteUnreadInput) {
  open();
  raw.send(Bytes(100));
  const std::size_t written = fill();
  stream->close(CloseMode::orderly);
  stream.reset();
  raw.send(Bytes(100));
  ASSERT_TRUE(until([&] { return raw.pull() > 0 && raw.end; }));
  EXPECT_EQ(raw.end, 0);
  EXPECT_EQ(raw.input.size(), written);
}

TEST_F(Sockets, AResetIsReportedEvenIfNothingIsWanted) {
  open();
  const linger reset{1, 0};
  ::setsockopt(raw.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  raw = {};
  ASSERT_TRUE(until([&] { return fault.has_value(); }));
  EXPECT_EQ(fault->reason, Reason::peer_reset);
}

TEST_F(Sockets, UseReservedPortsIfTheyMay) {
  const auto listener = listen(loopback);
  for (int round = 0; round < 400; ++round) {  // More than there are ports.
    start_connect((*listener)->address(), {.reserved_port = true, .traffic_class = 0x68});
    ASSERT_TRUE(connected) << fault->detail;
    EXPECT_TRUE(::geteuid() != 0 || stream->local().port() < 1024);
    accepted_streams.clear();
  }
}

TEST_F(Sockets, AListenerWaitsOutALackOfDescriptors) {
  const auto listener = listen(loopback);
  raw = RawSocket::connect((*listener)->address());
  rlimit usual{};
  ::getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{0, usual.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &none);
  int turns = 0;
  EXPECT_TRUE(until([&] { return ++turns > 20; }));
  ::setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_TRUE(accepted_streams.empty());
  EXPECT_TRUE(until([&] { return accepted_streams.size() == 1; }));
}

TEST_F(Sockets, NoticeAnIdlePathGoingSilent) {
  open(kShortTimeout);
  raw.go_silent();
  expect_silence_noticed();
}

TEST_F(Sockets, NoticeABusyPathGoingSilent) {
  open(kShortTimeout);
  raw.go_silent();
  ASSERT_TRUE(write(100));
  expect_silence_noticed();
}

TEST_F(Sockets, KeepAPeerThatStopsReadingUntilItsPathGoesSilent) {
  open(kShortTimeout);
  fill();
  EXPECT_FALSE(
      test::run_until(*loop, [&] { return fault.has_value(); }, 2 * kShortTimeout.silence_timeout));
  raw.go_silent();
  expect_silence_noticed();
}

}  // namespace
}  // namespace rpcrdma::fabric
