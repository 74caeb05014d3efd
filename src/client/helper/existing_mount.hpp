#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "admin/control/mount_table.hpp"
#include "admin/control/socket_location.hpp"

namespace rpcrdma::mount {

/// One of our mounts, as seen from outside its process.
class Occupant {
 public:
  struct Report {
    std::string settings;
    std::uint64_t unwritten_bytes = 0;
    bool unmounted = false;
  };

  /// None unless the topmost file system at this resolved path is ours.
  static std::optional<Occupant> at(const std::string& mount_point);

  const control::MountEntry& entry() const noexcept { return entry_; }

  bool is_of(const std::string& source) const;

  /// What the process says. The error is `timed_out` if it is there and silent.
  Result<Report> ask() const;

  /// The process behind the mount's control socket. Zero if none is, or we cannot see it.
  pid_t process() const;

  /// Whether the mount has lost its process, so that every use of it fails.
  bool is_dead() const;

 private:
  explicit Occupant(const control::MountEntry& entry)
      : entry_(entry), endpoint_(control::find_mount_endpoint(entry)) {}

  control::MountEntry entry_;
  control::Endpoint endpoint_;
};

}  // namespace rpcrdma::mount
