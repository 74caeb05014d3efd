#pragma once

#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "server/lease/descriptor_shelf.hpp"
#include "server/lease/kernel_lease.hpp"

namespace rpcrdma::storage {

/// Where the descriptor of each lease is: the newest in the process's table, and the rest on
/// shelves. Each table has a real-time signal of its own, so a break names its lease by signal and
/// descriptor number. Use it under the LeaseMonitor's lock. No call waits for a disk.
class LeaseDescriptors {
 public:
  static constexpr std::uint32_t kMaxShelves = 27;

  /// `limit` is RLIMIT_NOFILE.
  explicit LeaseDescriptors(std::size_t limit);

  static int signal_of(std::uint32_t table);

  /// Whether there is room for another. The leases that are found broken on their way to a shelf
  /// are added to `broken`. It may resume the daemon's identity.
  bool make_room(std::vector<InodeKey>& broken);

  /// Call add() before the lease is set on its descriptor, and settle() after.
  void add(KernelLease& lease);
  void settle(KernelLease& lease);

  /// Returns its descriptor, so that the caller makes the last close, which may block.
  SharedFd remove(KernelLease& lease);

  /// The same, except that a shelf keeps its descriptor until it is destroyed.
  void forget(KernelLease& lease);

  /// Null if the process is out of descriptors.
  SharedFd fetch(KernelLease& lease);

  /// Null if that lease has ended or moved since.
  KernelLease* signalled(int signal, int number) const;

 private:
  static std::uint64_t place_of(std::uint32_t table, int number) {
    return std::uint64_t{table} << 32 | static_cast<std::uint32_t>(number);
  }

  /// The table of a shelf with room for a batch, or 0.
  std::uint32_t find_shelf();

  const std::size_t most_at_hand_;
  const std::size_t most_on_a_shelf_;
  const std::size_t batch_;
  ShelfChannel channel_;
  std::vector<std::unique_ptr<DescriptorShelf>> shelves_;
  std::map<std::uint64_t, KernelLease*> at_hand_;  ///< By serial.
  std::uint64_t last_serial_ = 0;
  std::unordered_map<std::uint64_t, KernelLease*> by_place_;
};

}  // namespace rpcrdma::storage
