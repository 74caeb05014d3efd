// Writes one block of FILE with O_DIRECT, over and over and a millisecond apart, until SIGTERM.
//
// It prints a JSON line as soon as a write ends that took over half a second (`resumed`). After
// SIGUSR1 and one more write, it prints the longest time between the ends of two writes since the
// last such line (`longest`).

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <utility>

namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr Milliseconds kStall{500};
constexpr timespec kPause{0, 1000000};
constexpr std::size_t kBlockSize = 4096;

void report(const char* event, Milliseconds gap) {
  std::printf("{\"event\":\"%s\",\"ms\":%.1f}\n", event, gap.count());
  (void)std::fflush(stdout);
}

}  // namespace

int main(int count, char** values) {
  if (count != 2) {
    (void)std::fputs("usage: recovery_probe FILE\n", stderr);
    return 2;
  }
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGTERM);
  ::sigaddset(&signals, SIGUSR1);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);

  alignas(kBlockSize) const std::array<char, kBlockSize> block{};
  Clock::time_point last = Clock::now();
  const int file = ::open(values[1], O_WRONLY | O_CREAT | O_DIRECT, 0644);
  Milliseconds longest{};
  for (int signal = SIGUSR1; signal != SIGTERM;
       signal = ::sigtimedwait(&signals, nullptr, &kPause)) {
    if (file < 0 || ::pwrite(file, block.data(), block.size(), 0) != std::ssize(block)) {
      std::perror(values[1]);
      return 1;
    }
    const Clock::time_point now = Clock::now();
    const Milliseconds gap = now - std::exchange(last, now);
    longest = std::max(longest, gap);
    if (gap > kStall) {
      report("resumed", gap);
    }
    if (signal == SIGUSR1) {
      report("longest", std::exchange(longest, {}));
    }
  }
  return 0;
}
