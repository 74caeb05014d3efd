#include "client/helper/existing_mount.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "admin/control/query.hpp"
#include "client/fuse/kernel/mount_point.hpp"
#include "client/options/options.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {
namespace {

constexpr Duration kStatusTimeout = std::chrono::seconds(5);

}  // namespace

std::optional<ExistingMount> ExistingMount::at(const std::string& mount_point) {
  if (const auto mounts = control::read_mount_table()) {
    const std::string device = device_at(mount_point);
    for (const control::MountEntry& mount : *mounts) {
      if (mount.mount_point == mount_point && mount.device == device) {
        return ExistingMount(mount);
      }
    }
  }
  return std::nullopt;
}

bool ExistingMount::is_of(const std::string& source) const {
  return normalize_source(entry_.source) == normalize_source(source);
}

Result<ExistingMount::DaemonState> ExistingMount::ask() const {
  Result<control::Json> reply = control::ask({&location_, 1}, "status", kStatusTimeout).front();
  if (!reply) {
    return reply.error();
  }
  DaemonState state;
  if (const control::Json& settings = (*reply)["options"]; settings.is_string()) {
    state.settings = settings.get<std::string>();
  }
  if (const control::Json& bytes = (*reply)["unwritten_bytes"]; bytes.is_number_unsigned()) {
    state.unwritten_bytes = bytes.get<std::uint64_t>();
  }
  state.unmounted = (*reply)["unmounted"] == true;
  return state;
}

pid_t ExistingMount::process() const {
  const Result<sockaddr_un> address = control::unix_address(location_.path);
  const UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!address ||
      ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0 ||
      ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      peer.uid != entry_.owner) {
    return 0;
  }
  return peer.pid;
}

bool ExistingMount::is_dead() const {
  // Only a stat that fails in the kernel proves that a mount is dead. On a live mount that stat
  // would wait for the server, so ask the mount's process first.
  const Result<DaemonState> state = ask();
  if (state ? !state->unmounted
            : state.error().code == ErrorCode::timed_out || control::has_a_keeper(location_)) {
    return false;
  }
  struct statx status{};
  return ::statx(AT_FDCWD, entry_.mount_point.c_str(), AT_STATX_FORCE_SYNC, STATX_MODE, &status) !=
             0 &&
         (errno == ENOTCONN || errno == ECONNABORTED);
}

}  // namespace rpcrdma::mount
