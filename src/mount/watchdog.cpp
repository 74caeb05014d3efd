#include "mount/watchdog.hpp"

#include <unordered_map>

#include "mount/process_state.hpp"

namespace rpcrdma::mount {
namespace {

constexpr Duration kPeriod = std::chrono::milliseconds(200);

}  // namespace

Watchdog::Entry Watchdog::add(fuse_req_t request) {
  if (!timer_.armed()) {
    timer_.start(kPeriod, [this] { inspect(); });
  }
  return watched_.insert(watched_.end(), {.request = request, .since = scheduler_.now()});
}

void Watchdog::interrupt_all() {
  for (Watched& watched : watched_) {
    watched.interruption.request();
  }
}

void Watchdog::inspect() {
  const TimePoint now = scheduler_.now();
  std::unordered_map<pid_t, ProcessState> states;
  for (Watched& watched : watched_) {
    if (now - watched.since < kPeriod) {
      break;
    }
    if (watched.wait == Wait::nobody) {
      continue;
    }
    const auto [known, is_new] = states.try_emplace(fuse_req_ctx(watched.request)->pid);
    if (is_new) {
      known->second = read_process_state(known->first);
    }
    const bool unannounced = watched.wait == Wait::direct && known->second != ProcessState::unknown;
    if (should_release({.state = known->second,
                        .signalled = unannounced || fuse_req_interrupted(watched.request) != 0,
                        .waited = now - watched.since,
                        .server_silent = now - files_.last_heard()})) {
      watched.interruption.request();
    }
  }
  if (!watched_.empty()) {
    timer_.start(kPeriod, [this] { inspect(); });
  }
}

}  // namespace rpcrdma::mount
