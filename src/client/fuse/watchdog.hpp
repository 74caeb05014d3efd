#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "client/core/waiting.hpp"
#include "client/protocol/server_info.hpp"

namespace rpcrdma::mount {

/// How the process behind a request waits for it.
enum class WaitKind : std::uint8_t {
  ordinary,  ///< The kernel sends an INTERRUPT for its first signal.
  page,      ///< The same, but it may be readahead, which can outlast the file and its reader.
  direct,    ///< O_DIRECT: the kernel tells us nothing.
  lock,      ///< For a contended lock. Any signal ends that wait.
  mapped,    ///< A page that is written back. The kernel does not say who waits for it, if anyone.
  nobody,    ///< One of our own threads.
};

/// Interrupts the requests of processes that have been killed.
///
/// Once we have read a request, its process cannot even die until we reply. FUSE's INTERRUPT is not
/// enough: only the first signal sends one, it does not say which signal, and direct I/O and an
/// exiting process send none. So the watchdog inspects, in /proc, the process behind each slow
/// request.
class Watchdog {
 public:
  struct Watched {
    std::uint64_t unique = 0;
    pid_t thread = 0;
    TimePoint since;
    WaitKind wait = WaitKind::ordinary;
    bool signalled = false;  ///< The kernel has sent an INTERRUPT.
    pid_t process = 0;       ///< For direct I/O, which can outlive the thread that submitted it.
    std::vector<pid_t> mappers;  ///< The processes that may be waiting, with WaitKind::mapped.
    client::Interruption interruption;
    client::Interruption signal;  ///< Also requested by a handled signal, with WaitKind::lock.

    void interrupt() {
      interruption.request();
      signal.request();
    }
  };
  using Entry = client::PooledList<Watched>::iterator;

  Watchdog(Scheduler& scheduler, const client::ServerInfo& server)
      : scheduler_(scheduler), server_(server), timer_(scheduler) {}

  /// Remove the entry before replying to its request.
  Entry add(std::uint64_t unique, pid_t thread);
  void set_wait(Entry entry, WaitKind wait);
  void remove(Entry entry) { watched_.erase(entry); }

  /// Handles an INTERRUPT. The kernel sends one only for a request that has been read, so an
  /// unknown request has had its reply.
  void note_signal(std::uint64_t unique);

  void interrupt_all();

 private:
  void inspect();

  Scheduler& scheduler_;
  const client::ServerInfo& server_;
  client::PooledList<Watched> watched_;  ///< The oldest first.
  /// Process ids by thread, cached until the next inspection.
  std::unordered_map<pid_t, pid_t> processes_;
  Timer timer_;
};

}  // namespace rpcrdma::mount
