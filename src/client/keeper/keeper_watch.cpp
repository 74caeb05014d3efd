#include "client/keeper/keeper_watch.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "client/journal/arena.hpp"
#include "support/errors.hpp"

namespace rpcrdma::mount {
namespace {

constexpr Duration kReplacementInterval = std::chrono::milliseconds(200);

/// The lock belongs to the process, and ends with it. The keeper sees to it that there is one
/// worker at a time, so the lock matters only if the keeper dies during an upgrade.
bool lock_arena(int arena) {
  constexpr int kTries = 2000;
  const struct flock whole{.l_type = F_WRLCK};
  for (int tries = 0; tries < kTries; ++tries) {
    if (::fcntl(arena, F_SETLK, &whole) == 0) {
      return true;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

}  // namespace

Result<void> KeeperWatch::await_turn() {
  Link& link = handover_.link;
  if (const auto header = client::check_arena(handover_.holdings.arena.get()); !header) {
    link.send({.kind = NoteKind::upgrade_failed, .text = header.error().message});
    return header.error();
  }
  if (handover_.role == Handover::Role::candidate) {
    link.send({NoteKind::ready});
    for (std::optional<Note> note; link && !(note && note->kind == NoteKind::take_over);) {
      (void)link.await(-1);
      note = link.receive();
    }
  }
  if (!lock_arena(handover_.holdings.arena.get())) {
    return Error{ErrorCode::system, EBUSY, "another worker serves the mount"};
  }
  is_needed_ = handover_.role != Handover::Role::first_worker;
  device_ = handover_.holdings.device.get();
  return {};
}

void KeeperWatch::start() {
  if (!handover_.link) {
    on_keeper_ended();
    return;
  }
  auto watch = loop_.watch(handover_.link.descriptor(), {.readable = true},
                           [this](Readiness) { read_notes(); });
  if (watch) {
    watch_ = std::move(*watch);
  }
  read_notes();
}

void KeeperWatch::read_notes() {
  while (const std::optional<Note> note = handover_.link.receive()) {
    if (note->kind == NoteKind::yield) {
      ::_exit(0);  // A destructor would erase the records that the successor needs.
    } else if (note->kind == NoteKind::stop) {
      on_stop_();
    } else if (note->kind == NoteKind::upgrade_failed) {
      is_upgrading_ = false;
      upgrade_failure_ = note->text;
    }
  }
  if (!handover_.link) {
    watch_ = {};
    handover_.link = {};
    on_keeper_ended();
  }
}

void KeeperWatch::on_keeper_ended() {
  if (!is_needed_) {
    on_stop_();
    return;
  }
  if (std::exchange(is_upgrading_, false)) {
    upgrade_failure_ = "the keeper died meanwhile";
  }
  const TimePoint now = loop_.now();
  failed_replacements_ = now < next_replacement_ ? failed_replacements_ + 1 : 0;
  retry_.start(std::max(next_replacement_, now) - now, [this] { replace_keeper(); });
}

/// Our own program may no longer start, if its libraries are gone. The installed one is then tried
/// in turn.
void KeeperWatch::replace_keeper() {
  const pid_t old = handover_.peer;
  while (::waitpid(-1, nullptr, WNOHANG) > 0) {
  }
  next_replacement_ = loop_.now() + kReplacementInterval * std::min(failed_replacements_ + 1, 50U);
  Result<std::pair<Link, Link>> links = Link::make_pair();
  Result<pid_t> keeper = links ? Result<pid_t>(0) : links.error();
  if (links) {
    HandedDescriptors descriptors = HandedDescriptors::of(links->second, handover_.holdings);
    descriptors.device = device_;
    Invocation invocation = handover_invocation(Handover::Role::keeper, handover_.origin,
                                                ::getpid(), descriptors, command_);
    invocation.file = failed_replacements_ % 2 == 0 ? "/proc/self/exe" : "";
    keeper = handover_.holdings.namespaces.start_at_home(std::move(invocation));
  }
  command_.options.connect.rpc.logger->write(
      {.level = keeper ? LogLevel::warn : LogLevel::error,
       .event = "keeper_died",
       .message = fmt::format("the mount's keeper, process {}, died; {}", old,
                              keeper ? fmt::format("process {} replaces it", *keeper)
                                     : keeper.error().message + "; trying again"),
       .fields = {{"process", std::int64_t{old}}}});
  if (keeper) {
    handover_.peer = *keeper;
    handover_.link = std::move(links->first);
  }
  start();
}

void KeeperWatch::mounted(int device) {
  device_ = device;
  is_needed_ = true;
  handover_.link.send({NoteKind::result_file}, handover_.holdings.result.get());
  handover_.link.send({NoteKind::mounted}, device);
}

void KeeperWatch::serving(int device) {
  device_ = device;
  handover_.link.send({NoteKind::serving});
}

void KeeperWatch::closing() {
  device_ = -1;
  handover_.link.send({NoteKind::closing});
}

void KeeperWatch::finished(int exit_code) {
  watch_ = {};
  retry_.cancel();
  handover_.link.send({NoteKind::finished, static_cast<std::uint8_t>(exit_code)});
}

void KeeperWatch::upgrade() {
  is_upgrading_ = static_cast<bool>(handover_.link);
  upgrade_failure_ = is_upgrading_ ? "" : "the mount has no keeper at the moment";
  handover_.link.send({NoteKind::wants_upgrade});
}

}  // namespace rpcrdma::mount
