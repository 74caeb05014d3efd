#include "lib/fabric/socket/closer.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <limits>

#include "lib/fabric/socket/options.hpp"

namespace rpcrdma::fabric {
namespace {

/// Returns whether more input may come.
bool discard_input(int socket) {
  const ssize_t count = ::recv(socket, nullptr, std::numeric_limits<int>::max(), MSG_TRUNC);
  return count > 0 || (count < 0 && errno == EAGAIN);
}

bool has_output(int socket) {
  int queued = 0;
  return ::ioctl(socket, SIOCOUTQ, &queued) == 0 && queued > 0;
}

}  // namespace

void reset_on_close(int socket) {
  set_option(socket, SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
}

void abort_socket(UniqueFd socket) { reset_on_close(socket.get()); }

void Closer::close(UniqueFd socket) {
  const int descriptor = socket.get();
  set_option(descriptor, SOL_SOCKET, SO_LINGER, linger{});
  const bool undelivered = has_output(descriptor);
  ::shutdown(descriptor, SHUT_WR);
  if (!discard_input(descriptor) || !undelivered || lingering_.size() >= kMaxLingering) {
    return;
  }
  auto watch = loop_.watch(descriptor, {.readable = true}, [this, descriptor](Readiness) {
    if (!discard_input(descriptor)) {
      lingering_.erase(descriptor);
    }
  });
  if (watch) {
    Lingering& entry = lingering_.try_emplace(descriptor, std::move(socket), loop_).first->second;
    entry.watch = *std::move(watch);
    entry.deadline.start(kLongestLinger, [this, descriptor] { lingering_.erase(descriptor); });
  }
}

}  // namespace rpcrdma::fabric
