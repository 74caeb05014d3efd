#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <unordered_map>

#include "server/lease/lease_descriptors.hpp"

namespace rpcrdma::storage {

/// Takes and ends kernel leases, and has a thread, from the first one on, that hears what local
/// programs do to their files. Thread-safe, but take() and end() on one lease must not overlap.
/// Those two may block, and may resume the daemon's identity.
class LeaseMonitor {
 public:
  enum class Disturbance : std::uint8_t {
    opened,   ///< A program waits in open(2) or truncate(2), for break_time() at most.
    changed,  ///< Its name or attributes have been changed.
  };

  /// `on_disturbed` is called with no lock held, and must not block.
  LeaseMonitor(std::size_t descriptor_limit, Function<void(InodeKey, Disturbance)> on_disturbed);
  ~LeaseMonitor();

  std::chrono::seconds break_time() const noexcept { return break_time_; }

  /// `access` is `read` or `write`. It refreshes `file` once the lease and the watch are in force.
  /// EAGAIN means that the file is open in a way that conflicts, and ENOSPC that there is no room.
  ErrnoOr<void> take(KernelLease& lease, Inode& file, Access access);
  void end(KernelLease& lease);

  /// The same for a server that is stopping. Leases on the shelves end together, with the monitor.
  void abandon(KernelLease& lease);

  /// Null if the lease has ended, or the process is out of descriptors.
  SharedFd descriptor(KernelLease& lease);

  /// These enclose a change by the lease's holder that causes these inotify events.
  static void begin_own_change(KernelLease& lease, std::uint32_t events);
  void end_own_change(KernelLease& lease, std::uint32_t events, Inode& file);

 private:
  using Disturbed = std::vector<std::pair<InodeKey, Disturbance>>;

  ErrnoOr<void> make_room();
  ErrnoOr<void> watch_and_lease(KernelLease& lease, const Inode& file, Access access);

  /// Needs the lock, as do the next two.
  bool start();
  bool is_own(KernelLease& lease, std::uint32_t events);
  void disturb_all(Disturbed& disturbed) const;

  void run();
  void read_signals(Disturbed& disturbed);
  void read_events(Disturbed& disturbed);

  const Function<void(InodeKey, Disturbance)> on_disturbed_;
  const std::chrono::seconds break_time_;

  std::mutex mutex_;  ///< Never held across anything that can wait for a disk.
  LeaseDescriptors descriptors_;
  const std::size_t most_watches_;
  std::unordered_map<int, KernelLease*> by_watch_;
  std::atomic<std::uint64_t> round_ = 1;  ///< Counts the times that the events were read.

  // Constant once the thread has started.
  UniqueFd signals_;
  UniqueFd events_;
  UniqueFd stop_;
  pid_t thread_ = 0;
  BackgroundJob job_;
};

}  // namespace rpcrdma::storage
