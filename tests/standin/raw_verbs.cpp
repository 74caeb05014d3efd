// raw_verbs ADDRESS [SECONDS]: what two polling processes get from plain verbs on the device that
// has ADDRESS. It is the limit for anything built on that device. Prints one JSON object.

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>

#include "raw_link.hpp"

namespace rpcrdma::standin {
namespace {

constexpr std::uint16_t kPort = 18515;
constexpr std::uint32_t kSmall = 64;
constexpr std::uint32_t kBulk = 1U << 20U;
constexpr std::uint32_t kDepth = 32;
constexpr std::uint32_t kSendsPerSignal = 16;
constexpr RawOptions kOptions{.depth = 4 * kDepth, .cq_entries = 8 * kDepth, .bytes = kBulk};

/// Posts small Sends and their receives in chains, with one doorbell for each chain.
class Messenger {
 public:
  explicit Messenger(RawEnd& end) : end_(end), entry_(end.entry(0, kSmall)) {
    for (std::size_t index = 0; index < kDepth; ++index) {
      const bool last = index + 1 == kDepth;
      receives_[index] = {0, last ? nullptr : &receives_[index + 1], &entry_, 1};
      sends_[index] = {0, last ? nullptr : &sends_[index + 1], &entry_, 1, IBV_WR_SEND};
    }
    replenish(kDepth);
  }

  void send(std::size_t count) {
    for (ibv_send_wr& wr : std::span(sends_).last(count)) {
      wr.send_flags =
          IBV_SEND_INLINE | (++sent_ % kSendsPerSignal == 0 ? unsigned{IBV_SEND_SIGNALED} : 0U);
    }
    ibv_send_wr* bad = nullptr;
    require(::ibv_post_send(end_.qp.get(), &sends_[kDepth - count], &bad) == 0, "post Sends");
  }

  /// Waits for messages, and returns their number.
  std::size_t receive() {
    std::size_t messages = 0;
    for (std::size_t polls = 1; messages == 0; ++polls) {
      std::array<ibv_wc, kDepth> room;
      const int count = ::ibv_poll_cq(end_.cq.get(), kDepth, room.data());
      require(count >= 0, "poll");
      for (const ibv_wc& wc : std::span(room).first(static_cast<std::size_t>(count))) {
        require(wc.status == IBV_WC_SUCCESS, ::ibv_wc_status_str(wc.status));
        messages += wc.opcode == IBV_WC_RECV ? 1 : 0;
      }
      if (polls % 4096 == 0) {
        ::sched_yield();  // The peer may be waiting for this very processor.
      }
    }
    replenish(messages);
    return messages;
  }

 private:
  void replenish(std::size_t count) {
    ibv_recv_wr* bad = nullptr;
    require(::ibv_post_recv(end_.qp.get(), &receives_[kDepth - count], &bad) == 0, "post receives");
  }

  RawEnd& end_;
  ibv_sge entry_;
  std::array<ibv_recv_wr, kDepth> receives_{};
  std::array<ibv_send_wr, kDepth> sends_{};
  std::size_t sent_ = 0;
};

/// Keeps the two ends on different processors, if there are two.
void take_processor(int place) {
  cpu_set_t allowed;
  require(::sched_getaffinity(0, sizeof allowed, &allowed) == 0, "list the processors");
  for (std::size_t processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &allowed) && place-- != 0) {
      CPU_CLR(processor, &allowed);
    }
  }
  ::sched_setaffinity(0, sizeof allowed, &allowed);
}

[[noreturn]] void echo(const SocketAddress& address, int ready) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const RawId listener;
  listener.listen(address);
  ::close(ready);
  RawEnd end = take_request(listener, kOptions);
  Messenger messenger(end);
  end.start();
  end.offer(::rdma_accept);
  while (true) {
    messenger.send(messenger.receive());
  }
}

/// How many things a second `step` does. It returns how many it did.
template <typename Step>
double rate_of(double seconds, const Step& step) {
  const auto start = std::chrono::steady_clock::now();
  std::size_t done = 0;
  std::chrono::duration<double> elapsed{};
  while (elapsed.count() < seconds) {
    for (int turn = 0; turn < 16; ++turn) {
      done += step();
    }
    elapsed = std::chrono::steady_clock::now() - start;
  }
  return static_cast<double>(done) / elapsed.count();
}

double echoes_per_second(Messenger& messenger, std::size_t depth, double seconds) {
  messenger.send(depth);
  const double rate = rate_of(seconds, [&messenger] {
    const std::size_t count = messenger.receive();
    messenger.send(count);
    return count;
  });
  while (depth > 0) {
    depth -= messenger.receive();
  }
  return rate;
}

double bytes_per_second(const RawEnd& end, ibv_wr_opcode opcode, double seconds) {
  return rate_of(seconds, [&] {
    constexpr std::size_t kBurst = 4;
    for (std::size_t count = 1; count <= kBurst; ++count) {
      require(end.post(opcode, end.entry(0, kBulk),
                       count == kBurst ? unsigned{IBV_SEND_SIGNALED} : 0U) == 0,
              "post a transfer");
    }
    ibv_wc wc{};
    do {
      wc = end.await_completion();
      require(wc.status == IBV_WC_SUCCESS, ::ibv_wc_status_str(wc.status));
    } while (wc.opcode == IBV_WC_SEND);
    return kBurst * kBulk;
  });
}

void measure(const SocketAddress& address, double seconds) {
  std::array<int, 2> ready{};
  require(::pipe(ready.data()) == 0, "make a pipe");
  const pid_t peer = ::fork();
  require(peer >= 0, "fork");
  take_processor(peer == 0 ? 1 : 0);
  if (peer == 0) {
    echo(address, ready[1]);
  }
  ::close(ready[1]);
  char nothing = 0;
  require(::read(ready[0], &nothing, 1) == 0, "wait for the listener");
  RawEnd end = begin_connecting(address, kOptions);
  Messenger messenger(end);
  end.finish_connecting();
  const double round_trips = echoes_per_second(messenger, 1, seconds);
  const double echoes = echoes_per_second(messenger, kDepth, seconds);
  const double written = bytes_per_second(end, IBV_WR_RDMA_WRITE, seconds);
  const double read = bytes_per_second(end, IBV_WR_RDMA_READ, seconds);
  ::kill(peer, SIGKILL);
  ::waitpid(peer, nullptr, 0);
  std::printf(R"({"round_trip_us":%.3f,"echoes_per_second_at_depth_32":%.0f,)"
              R"("write_bytes_per_second":%.0f,"read_bytes_per_second":%.0f})"
              "\n",
              1e6 / round_trips, echoes, written, read);
}

}  // namespace
}  // namespace rpcrdma::standin

int main(int argc, char** argv) {
  using namespace rpcrdma::standin;
  const std::optional<Ip> address = argc == 2 || argc == 3 ? Ip::parse(argv[1]) : std::nullopt;
  if (!address) {
    std::fputs("usage: raw_verbs ADDRESS [SECONDS]\n", stderr);
    return 2;
  }
  try {
    measure({*address, kPort}, argc == 3 ? std::stod(argv[2]) : 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "raw_verbs: %s\n", error.what());
    return 1;
  }
  return 0;
}
