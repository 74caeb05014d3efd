#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "admin/control/mount_table.hpp"
#include "admin/control/socket_location.hpp"

namespace rpcrdma::mount {

/// One of our mounts, as seen from outside its process.
class ExistingMount {
 public:
  struct DaemonState {
    std::string settings;
    std::uint64_t unwritten_bytes = 0;
    bool unmounted = false;
  };

  /// None unless the topmost file system at this resolved path is ours.
  static std::optional<ExistingMount> at(const std::string& mount_point);

  const control::MountEntry& entry() const noexcept { return entry_; }

  bool is_of(const std::string& source) const;

  /// Queries the mount's process. The error is `timed_out` if it exists but does not answer.
  Result<DaemonState> ask() const;

  /// The process behind the mount's control socket. Zero if there is none, or if it is not visible
  /// in our PID namespace.
  pid_t process() const;

  /// Whether the mount has lost its process, so that every use of it fails.
  bool is_dead() const;

 private:
  explicit ExistingMount(const control::MountEntry& entry)
      : entry_(entry), location_(control::locate_mount_socket(entry)) {}

  control::MountEntry entry_;
  control::SocketLocation location_;
};

}  // namespace rpcrdma::mount
