// An upgrade:
//
// 1. The keeper starts the installed program as a candidate, while the worker serves on.
// 2. The candidate checks that it can read the arena and the options, and says `ready`.
// 3. The worker is told to yield, and exits. The candidate is then told to take over, which it does
//    as it would after a crash.
// 4. Once it is serving, the keeper becomes the installed program too.
//
// If the candidate fails before step 3 the worker never notices. If it fails later, the keeper
// forks a worker of the old code.

#include <unistd.h>

#include <csignal>

#include "client/keeper/keeper.hpp"

namespace rpcrdma::mount {

void Keeper::begin_upgrade() {
  if (upgrade_) {
    return;
  }
  upgrade_ = Upgrade{.deadline = std::chrono::steady_clock::now() + kUpgradeTimeout};
  Result<std::pair<Link, Link>> links = Link::make_pair();
  const Result<pid_t> candidate =
      links ? start_program(handover_invocation(Handover::Role::candidate, origin_, ::getpid(),
                                                HandedDescriptors::of(links->second, holdings_),
                                                command_))
            : links.error();
  if (candidate) {
    upgrade_->candidate = {*candidate, std::move(links->first)};
  } else {
    fail_upgrade(candidate.error().message);
  }
}

void Keeper::advance_upgrade() {
  if (!upgrade_) {
    return;
  }
  Link& link = upgrade_->candidate.link;
  while (const std::optional<Note> note = link ? link.receive() : std::nullopt) {
    if (note->kind == NoteKind::upgrade_failed) {
      upgrade_->complaint = note->text;
    } else if (note->kind == NoteKind::ready) {
      upgrade_->is_ready = true;
      worker_.link.send({NoteKind::yield});
    }
  }
  if (std::chrono::steady_clock::now() >= upgrade_->deadline) {
    fail_upgrade("it did not take over in time");
  } else if (worker_.pid == upgrade_->candidate.pid ? !worker_.link : !link) {
    fail_upgrade(upgrade_->complaint);
  } else if (!worker_.link && !upgrade_->is_ready) {
    fail_upgrade("the worker died meanwhile");
  } else if (!worker_.link) {
    link.send({NoteKind::take_over});
    children_.insert(upgrade_->candidate.pid);
    adopt({upgrade_->candidate.pid, std::move(link)});
  }
}

void Keeper::finish_upgrade() {
  if (!upgrade_ || worker_.pid != upgrade_->candidate.pid) {
    return;
  }
  upgrade_.reset();
  if (!is_stopping_) {
    become_program(handover_invocation(Handover::Role::keeper, origin_, worker_.pid,
                                       HandedDescriptors::of(worker_.link, holdings_), command_));
  }
}

void Keeper::fail_upgrade(const std::string& cause) {
  if (!upgrade_) {
    return;
  }
  const bool has_replaced_worker = worker_.pid == upgrade_->candidate.pid;
  if (upgrade_->candidate.link || (has_replaced_worker && worker_.link)) {
    ::kill(upgrade_->candidate.pid, SIGKILL);
  }
  log({LogLevel::error, "upgrade_failed",
       "the mount keeps its old program, since " + origin_.program + " failed: " + cause});
  // A worker that has been told to yield may not live to report it.
  if (upgrade_->is_ready || !worker_.link) {
    upgrade_failure_ = cause;
  }
  worker_.link.send({.kind = NoteKind::upgrade_failed, .text = cause});
  upgrade_.reset();
}

}  // namespace rpcrdma::mount
