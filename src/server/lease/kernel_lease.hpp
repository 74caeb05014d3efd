#pragma once

#include <sys/inotify.h>
#include <sys/types.h>

#include <array>
#include <compare>
#include <cstdint>
#include <memory>
#include <mutex>

#include "server/vfs/inode.hpp"

namespace rpcrdma::storage {

/// Identifies a file on this machine, through whichever export it is reached.
struct InodeKey {
  std::uint64_t ino = 0;
  std::uint64_t dev = 0;

  static InodeKey of(const Inode& file) noexcept {
    return {file.attributes.ino, std::uint64_t{file.dev.major} << 32 | file.dev.minor};
  }
  auto operator<=>(const InodeKey&) const = default;
};

/// Digests of the attributes that show a change. They are stored at a handover, so their formula
/// must never change.
struct ChangeStamp {
  std::uint64_t rights = 0;    ///< The mode, the owners and the link count.
  std::uint64_t contents = 0;  ///< The size, mtime and ctime.

  static ChangeStamp of(const FileStat& file) noexcept;
  bool operator==(const ChangeStamp&) const = default;
};

/// A lease (fcntl(2)) and an inotify watch on one file. The kernel holds up any other open that
/// conflicts with the lease, and reports changes of name or attributes after they are made.
///
/// Our own opens would break a write lease too. So all I/O under one uses its descriptor.
struct KernelLease {
  /// What is watched, in the order of `own`.
  static constexpr std::array<std::uint32_t, 3> kEvents{IN_ATTRIB, IN_MODIFY, IN_MOVE_SELF};

  /// The holder's changes that cause one kind of event. inotify does not say who caused an event.
  struct OwnChanges {
    std::uint32_t running = 0;
    std::uint64_t last_round = 0;  ///< The last LeaseMonitor round that may see their events.
  };

  InodeKey key;

  // Under the LeaseMonitor's lock.
  int watch = -1;
  std::uint32_t table = 0;  ///< 0 is the process's own, and the rest are shelves.
  int number = -1;          ///< In that table.
  std::uint64_t serial = 0;

  std::mutex mutex;  ///< Guards the rest. Taken after the monitor's.
  Access access = Access::none;
  SharedFd descriptor;                 ///< Null once it is on a shelf.
  std::weak_ptr<const UniqueFd> lent;  ///< The only copy of it in the process's table.
  bool is_duplicated = false;          ///< Except those that hold byte-range locks.
  ChangeStamp stamp;                   ///< As the holder's latest change left the file.
  std::array<OwnChanges, kEvents.size()> own;
};

/// Takes the lease, or renews it under this descriptor's number, which its break will bring to that
/// thread with that signal. It needs the file's owner or CAP_LEASE.
ErrnoOr<void> set_lease(int descriptor, Access access, int signal, pid_t thread = 0);

/// False as soon as another program waits for the lease.
bool is_lease_intact(int descriptor, Access access);

/// Ends any lease on the open file. It may resume the daemon's identity.
void drop_lease(int descriptor);

}  // namespace rpcrdma::storage
