#include "client/keeper/keeper.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "client/helper/exit_code.hpp"
#include "client/helper/mount_log.hpp"
#include "support/errors.hpp"

namespace rpcrdma::mount {
namespace {

TimePoint monotonic_now() { return std::chrono::steady_clock::now(); }

/// The signals stay blocked in every worker, which watches those that it wants.
UniqueFd watch_signals() {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGCHLD}) {
    ::sigaddset(&set, signal);
  }
  (void)std::signal(SIGCHLD, SIG_DFL);
  (void)std::signal(SIGPIPE, SIG_IGN);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return UniqueFd(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
}

LogRecord death_record(pid_t worker, const std::string& how, Duration pause) {
  const auto milliseconds = pause / std::chrono::milliseconds(1);
  return {.level = LogLevel::error,
          .event = "worker_died",
          .message = fmt::format("the mount's worker, process {}, {}; another takes over{}, with "
                                 "its queued data and locks",
                                 worker, how,
                                 milliseconds > 0 ? fmt::format(" in {} ms", milliseconds) : ""),
          .fields = {{"process", std::int64_t{worker}}, {"pause_ms", std::int64_t{milliseconds}}}};
}

}  // namespace

Keeper::Keeper(const CommandLine& command, Daemonizer& daemonizer, Handover start)
    : command_(command),
      daemonizer_(daemonizer),
      origin_(std::move(start.origin)),
      holdings_(std::move(start.holdings)),
      signals_(watch_signals()),
      worker_{start.peer, std::move(start.link), true},
      has_mounted_(worker_.link) {
  ::prctl(PR_SET_NAME, "rpcrdma-keeper");
  // After an upgrade the worker is our child. That of a keeper which was killed is our parent.
  if (siginfo_t unused{}; has_mounted_ && ::waitid(P_PID, static_cast<id_t>(worker_.pid), &unused,
                                                   WEXITED | WNOHANG | WNOWAIT) == 0) {
    children_.insert(worker_.pid);
  }
  if (has_mounted_) {
    leave_workers_cgroup();
  }
}

Result<std::optional<Handover>> Keeper::fork_worker() {
  Result<std::pair<Link, Link>> links = Link::make_pair();
  if (!links) {
    return links.error();
  }
  const pid_t keeper = ::getpid();
  adopt({0, std::move(links->first)});
  worker_.pid = ::fork();
  if (worker_.pid < 0) {
    const int number = errno;
    worker_ = {};
    return errno_error(number, "cannot start the mount's worker");
  }
  if (worker_.pid > 0) {
    children_.insert(worker_.pid);
    return std::optional<Handover>();
  }
  return std::optional(Handover{
      has_mounted_ ? Handover::Role::successor : Handover::Role::first_worker, origin_, keeper,
      std::move(links->second), std::move(holdings_), policy_.suspects_requests(monotonic_now())});
}

void Keeper::adopt(Worker worker) {
  worker_ = std::move(worker);
  status_.reset();
  if (is_stopping_) {
    worker_.link.send({NoteKind::stop});
  }
  if (!upgrade_failure_.empty()) {
    worker_.link.send(
        {.kind = NoteKind::upgrade_failed, .text = std::exchange(upgrade_failure_, "")});
  }
}

Keeper::Outcome Keeper::run() {
  while (true) {
    read_signals();
    reap();
    if (worker_.link) {
      read_worker();
      if (const std::optional<int> exit_code = worker_.link ? std::nullopt : on_worker_ended()) {
        return *exit_code;
      }
    }
    advance_upgrade();
    if (!worker_.link && monotonic_now() >= next_start_) {
      Result<std::optional<Handover>> forked = fork_worker();
      if (forked && *forked) {
        return std::move(**forked);
      }
      if (!forked) {
        policy_.note_failed_takeover();
        next_start_ = monotonic_now() + policy_.pause(monotonic_now());
        log({LogLevel::error, "worker_died", forked.error().message + "; trying again"});
      }
    }
    for (const auto& [worker, how] : std::exchange(deaths_, {})) {
      log(death_record(worker, how, worker_.link ? Duration() : next_start_ - monotonic_now()));
    }
    wait_for_events();
  }
}

void Keeper::wait_for_events() {
  std::array<pollfd, 3> watched{
      {{.fd = signals_.get(), .events = POLLIN},
       {.fd = worker_.link.descriptor(), .events = POLLIN},
       {.fd = upgrade_ ? upgrade_->candidate.link.descriptor() : -1, .events = POLLIN}}};
  int milliseconds = -1;
  if (!worker_.link || upgrade_) {
    const TimePoint due = worker_.link ? upgrade_->deadline : next_start_;
    milliseconds = static_cast<int>(std::max<std::int64_t>(
        std::chrono::ceil<std::chrono::milliseconds>(due - monotonic_now()).count(), 0));
  }
  (void)::poll(watched.data(), watched.size(), milliseconds);
}

void Keeper::read_signals() {
  for (signalfd_siginfo info{}; ::read(signals_.get(), &info, sizeof info) == sizeof info;) {
    if (info.ssi_signo != SIGCHLD && (info.ssi_signo != SIGHUP || !outlives_terminal())) {
      is_stopping_ = true;
      worker_.link.send({NoteKind::stop});
    }
  }
}

/// A worker's status may come long after its link has closed, since one of its threads may be
/// waiting for its successor's reply. A crash then lengthens only the pause after the next.
void Keeper::reap() {
  int status = 0;
  for (pid_t child = 0; (child = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    status_ = child == worker_.pid ? std::optional(status) : status_;
    if (children_.erase(child) == 0 || status == 0) {
      continue;
    }
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL) {
      policy_.note_crash(monotonic_now());
    }
    deaths_.emplace_back(child, WIFSIGNALED(status)
                                    ? fmt::format("died of signal {}", WTERMSIG(status))
                                    : fmt::format("exited with status {}", WEXITSTATUS(status)));
  }
}

void Keeper::read_worker() {
  while (std::optional<Note> note = worker_.link.receive()) {
    on_note(std::move(*note));
  }
}

void Keeper::on_note(Note note) {
  switch (note.kind) {
    case NoteKind::detach:
      daemonizer_.detach();
      break;
    case NoteKind::result_file:
      holdings_.result = std::move(note.descriptor);
      break;
    case NoteKind::mounted:
      holdings_.device = std::move(note.descriptor);
      has_mounted_ = worker_.is_serving = true;
      leave_workers_cgroup();
      break;
    case NoteKind::closing:
      holdings_.device.reset();
      if (upgrade_ && worker_.pid != upgrade_->candidate.pid) {
        fail_upgrade("the mount has ended");
      }
      break;
    case NoteKind::finished:
      exit_code_ = note.exit_code;
      break;
    case NoteKind::wants_upgrade:
      begin_upgrade();
      break;
    case NoteKind::serving:
      worker_.is_serving = true;
      policy_.note_takeover();
      leave_workers_cgroup();
      finish_upgrade();
      break;
    default:
      break;
  }
}

/// Returns the keeper's exit code if the mount is over.
std::optional<int> Keeper::on_worker_ended() {
  const bool is_ours = children_.contains(worker_.pid) || status_;
  if (exit_code_ || !has_mounted_) {
    if (int status = 0; !status_ && is_ours && ::waitpid(worker_.pid, &status, 0) == worker_.pid) {
      status_ = status;
    }
    if (!exit_code_ && !(status_ && WIFEXITED(*status_))) {
      print_message("the client process died before it had mounted");
    }
    return status_ && WIFEXITED(*status_) ? WEXITSTATUS(*status_)
                                          : exit_code_.value_or(kExitSystemError);
  }
  if (!is_ours && !(upgrade_ && upgrade_->is_ready)) {
    deaths_.emplace_back(worker_.pid, "died");
  }
  if (!worker_.is_serving) {
    policy_.note_failed_takeover();
  }
  next_start_ = monotonic_now() + policy_.pause(monotonic_now());
  return std::nullopt;
}

void Keeper::leave_workers_cgroup() const {
  if (const Result<void> parted = separate_units(worker_.pid, command_.mount_point, origin_.scopes);
      !parted) {
    log({LogLevel::warn, "scope_failed",
         "killing the mount's unit would end both of its processes: " + parted.error().message});
  }
}

/// A child writes the record, since the log's file system may hang.
void Keeper::log(LogRecord record) const {
  if (::fork() != 0) {
    return;
  }
  ::prctl(PR_SET_NAME, "rpcrdma-log");
  const Result<void> entered = holdings_.namespaces.enter_target();
  ::closefrom(STDERR_FILENO + 1);
  if (const auto logger = entered ? open_mount_log(command_, true) : entered.error()) {
    (*logger)->write(std::move(record));
  }
  ::_exit(kExitSuccess);
}

}  // namespace rpcrdma::mount
