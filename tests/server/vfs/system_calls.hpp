#pragma once

#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <numeric>
#include <thread>

#include "support/unique_fd.hpp"

namespace rpcrdma::test {

/// Counts the system calls that some work makes on a thread of its own, through seccomp. Those of
/// locks, clocks and the allocator are left out, since they vary with the build and the machine.
class SystemCalls {
 public:
  /// `prepare` runs first on the same thread, and is not counted.
  SystemCalls(const std::function<void()>& prepare, const std::function<void()>& work) {
    const std::jthread thread([&] {
      prepare();
      sock_filter notify BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
      const sock_fprog program{1, &notify};
      ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
      counted_ = ::gettid();
      listener_ = static_cast<int>(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                             SECCOMP_FILTER_FLAG_NEW_LISTENER, &program));
      work();
      counted_ = 0;
    });
    while (listener_ == kNotYet) {
      std::this_thread::yield();
    }
    EXPECT_GE(listener_, 0) << "seccomp has no user notification";
    count(UniqueFd(listener_));
  }

  int of(long number) const { return counts_.at(static_cast<std::size_t>(number)); }
  int flushes() const { return of(SYS_fsync) + of(SYS_fdatasync); }
  int all() const { return std::accumulate(counts_.begin(), counts_.end(), 0); }

 private:
  static constexpr int kNotYet = -2;

  /// It must not allocate: the other thread may be stopped inside the allocator.
  void count(const UniqueFd& listener) {
    constexpr std::array kLeftOut{SYS_futex,  SYS_mmap,          SYS_munmap,
                                  SYS_brk,    SYS_madvise,       SYS_mprotect,
                                  SYS_getcpu, SYS_clock_gettime, SYS_sched_yield};
    for (pollfd ready{listener.get(), POLLIN};
         listener && ::poll(&ready, 1, -1) != 0 && (ready.revents & POLLHUP) == 0;) {
      seccomp_notif call{};
      if (::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) {
        continue;
      }
      if (static_cast<pid_t>(call.pid) == counted_ &&
          std::ranges::count(kLeftOut, call.data.nr) == 0) {
        ++counts_.at(static_cast<std::size_t>(call.data.nr));
      }
      seccomp_notif_resp go_on{.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
      ::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_SEND, &go_on);
    }
  }

  std::atomic<int> listener_ = kNotYet;
  std::atomic<pid_t> counted_ = 0;
  std::array<int, 1024> counts_{};
};

}  // namespace rpcrdma::test
