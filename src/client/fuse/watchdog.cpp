#include "client/fuse/watchdog.hpp"

#include <algorithm>

#include "client/fuse/kernel/process_state.hpp"

namespace rpcrdma::mount {
namespace {

constexpr Duration kPeriod = std::chrono::milliseconds(200);

}  // namespace

Watchdog::Entry Watchdog::add(std::uint64_t unique, pid_t thread) {
  if (!timer_.armed()) {
    timer_.start(kPeriod, [this] { inspect(); });
  }
  return watched_.insert(watched_.end(),
                         {.unique = unique, .thread = thread, .since = scheduler_.now()});
}

void Watchdog::set_wait(Entry entry, WaitKind wait) {
  entry->wait = wait;
  if (wait == WaitKind::direct) {
    const auto [known, is_new] = processes_.try_emplace(entry->thread);
    if (is_new) {
      known->second = read_process_id(known->first);
    }
    entry->process = known->second;
  }
}

void Watchdog::note_signal(std::uint64_t unique) {
  const auto watched = std::ranges::find(watched_, unique, &Watched::unique);
  if (watched != watched_.end()) {
    watched->signalled = true;
    if (watched->wait == WaitKind::lock) {
      watched->signal.request();
    }
  }
}

void Watchdog::interrupt_all() {
  for (Watched& watched : watched_) {
    watched.interrupt();
  }
}

void Watchdog::inspect() {
  const TimePoint now = scheduler_.now();
  processes_.clear();
  std::unordered_map<pid_t, ProcessState> states;
  const auto state_of = [&states](pid_t thread) {
    const auto [known, is_new] = states.try_emplace(thread);
    if (is_new) {
      known->second = read_process_state(thread);
    }
    return known->second;
  };
  for (Watched& watched : watched_) {
    if (now - watched.since < kPeriod) {
      break;
    }
    if (watched.wait == WaitKind::nobody ||
        (watched.wait == WaitKind::lock && !watched.signal.requested())) {
      continue;
    }
    ProcessState state = state_of(watched.thread);
    for (const pid_t mapper : watched.mappers) {
      const ProcessState theirs = state_of(mapper);
      const bool is_ending = theirs == ProcessState::killed || theirs == ProcessState::exiting;
      state = is_ending && state != ProcessState::killed ? theirs : state;
    }
    if (state == ProcessState::unknown && watched.process != 0) {
      state = state_of(watched.process);
    }
    const bool unannounced = watched.wait == WaitKind::direct && state != ProcessState::unknown;
    if (should_interrupt({.state = state,
                          .signalled = unannounced || watched.signalled,
                          .waited = now - watched.since,
                          .server_silent = now - server_.last_heard(),
                          .expects_eintr = watched.wait == WaitKind::lock})) {
      watched.interrupt();
    }
  }
  if (!watched_.empty()) {
    timer_.start(kPeriod, [this] { inspect(); });
  }
}

}  // namespace rpcrdma::mount
