// Clients that act when the script sends SIGUSR1. Each line that they print is an event for it.

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <functional>
#include <vector>

#include "crowd.hpp"

namespace rpcrdma::crowd {
namespace {

void say(const std::string& line) {
  fmt::print("{}\n", line);
  (void)std::fflush(stdout);
}

/// It must come before any thread starts.
int open_cues() {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGUSR1);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return ::signalfd(-1, &signals, SFD_CLOEXEC);
}

[[noreturn]] void follow_cues(int cues, EventLoop& loop, const std::function<void()>& on_cue) {
  const auto watch = loop.watch(cues, {.readable = true}, [&](Readiness) {
    if (signalfd_siginfo cue{}; ::read(cues, &cue, sizeof cue) > 0) {
      on_cue();
    }
  });
  if (!watch) {
    die(watch.error().message);
  }
  say("ready");
  while (true) {
    loop.run();
  }
}

double in_milliseconds(Duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

}  // namespace

/// At each cue they all call at once. The time of the last answer is by the clock of the log.
void answer_rolls(const Url& server, std::size_t count) {
  const int cues = open_cues();
  Crowd crowd(server, ClientOptions{}.silence_timeout);
  crowd.clients.clear();
  while (crowd.clients.size() < count) {
    crowd.add_client();
  }
  std::size_t answers = 0;
  follow_cues(cues, *crowd.loop, [&] {
    for (Client& client : crowd.clients) {
      crowd.call<nfs::v3::Getattr>(client, crowd.root, [&](const auto&) {
        if (++answers % count == 0) {
          const auto now = std::chrono::system_clock::now().time_since_epoch();
          say(fmt::format("answered {} {}", now / 1ms, crowd.count_reconnected()));
        }
      });
    }
    say("asked");
  });
}

/// One client calls each millisecond. At each cue it tells of its waits since the last.
void time_waits(const Url& server) {
  const int cues = open_cues();
  Crowd crowd(server, ClientOptions{}.silence_timeout);
  std::vector<Duration> waits;
  bool is_cued = false;
  Timer pause(*crowd.loop);
  const std::function<void()> call = [&] {
    const TimePoint began = std::chrono::steady_clock::now();
    crowd.call<nfs::v3::Getattr>(crowd.clients[0], crowd.root, [&, began](const auto&) {
      waits.push_back(std::chrono::steady_clock::now() - began);
      if (std::exchange(is_cued, false)) {
        std::ranges::sort(waits);
        say(fmt::format("waited {:.2f} ms at the median and {:.1f} ms at worst, in {} calls",
                        in_milliseconds(waits[waits.size() / 2]), in_milliseconds(waits.back()),
                        waits.size()));
        waits.clear();
      }
      pause.start(1ms, call);
    });
  };
  call();
  follow_cues(cues, *crowd.loop, [&is_cued] { is_cued = true; });
}

}  // namespace rpcrdma::crowd
