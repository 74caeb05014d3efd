#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::mount {

/// What has happened to a thread that waits for one of our replies.
enum class ProcessState : std::uint8_t {
  unknown,  ///< We cannot see it, as in another PID namespace.
  waiting,  ///< It has no signal, or one that it will survive.
  exiting,  ///< It is closing its files on the way out, and no signal can reach it.
  killed,   ///< It will die once we reply.
};

/// From the text of /proc/TID/status.
ProcessState parse_process_state(std::string_view status);
ProcessState read_process_state(pid_t thread);

/// The process that a thread belongs to, or 0 if that is unknown.
pid_t read_process_id(pid_t thread);

/// The supplementary groups, from the text of /proc/TID/status. None unless the thread has that
/// uid: /proc may belong to another PID namespace, and overlayfs makes requests under its mounter's
/// ids.
std::optional<std::vector<std::uint32_t>> parse_groups(std::string_view status, uid_t uid);
std::optional<std::vector<std::uint32_t>> read_groups(pid_t thread, uid_t uid);

struct BlockedThread {
  ProcessState state = ProcessState::unknown;
  bool signalled = false;  ///< A signal may have arrived during this wait.
  Duration waited{};
  Duration server_silent{};
  bool expects_eintr = false;  ///< It waits for a lock, perhaps with an alarm set.
};

/// Whether to end the wait with EINTR.
///
/// Programs do not expect EINTR from a file, and an interrupted call may or may not have run. So,
/// as with Linux's NFS client on hard and soft mounts alike, only a fatal signal counts.
bool should_interrupt(const BlockedThread& waiter) noexcept;

}  // namespace rpcrdma::mount
