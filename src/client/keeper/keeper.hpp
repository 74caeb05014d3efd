#pragma once

#include <set>
#include <variant>

#include "client/helper/daemonizer.hpp"
#include "client/keeper/handover.hpp"
#include "client/keeper/restart_policy.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::mount {

/// Holds a mount's device and arena, and sees that a worker serves them.
///
/// It has no thread, so it can fork a worker that runs its own code, whatever has become of the
/// program's file. Only an upgrade runs that file: first as a worker, and once that serves, in
/// place of the keeper.
class Keeper {
 public:
  /// How long the installed program has to take over.
  static constexpr Duration kUpgradeTimeout = std::chrono::seconds(30);

  /// The exit code in the keeper, or in a child the start of a worker.
  using Outcome = std::variant<int, Handover>;

  /// `start` is the keeper's own. If it has no link, call fork_worker() next.
  Keeper(const CommandLine& command, Daemonizer& daemonizer, Handover start);

  /// Both return in the child too, which must destroy the keeper before it does anything else.
  Result<std::optional<Handover>> fork_worker();
  Outcome run();

 private:
  struct Worker {
    pid_t pid = 0;
    Link link;
    bool is_serving = false;
  };

  struct Upgrade {
    Worker candidate;  ///< It becomes `worker_` once its predecessor has ended.
    TimePoint deadline;
    bool is_ready = false;
    std::string complaint = "it ended before it had taken over";
  };

  void wait_for_events();
  void read_signals();
  void reap();
  void read_worker();
  void on_note(Note note);
  std::optional<int> on_worker_ended();
  void adopt(Worker worker);
  void leave_workers_cgroup() const;

  // keeper_upgrade.cpp
  void begin_upgrade();
  void advance_upgrade();
  void finish_upgrade();
  void fail_upgrade(const std::string& cause);

  void log(LogRecord record) const;

  const CommandLine& command_;
  Daemonizer& daemonizer_;
  Origin origin_;
  Holdings holdings_;
  UniqueFd signals_;
  Worker worker_;
  std::set<pid_t> children_;   ///< Workers that have not been reaped.
  std::optional<int> status_;  ///< That of `worker_`, once it is reaped.
  /// To be logged once the successor has been started, which must not wait for that.
  std::vector<std::pair<pid_t, std::string>> deaths_;
  std::optional<int> exit_code_;
  bool has_mounted_ = false;
  bool is_stopping_ = false;
  RestartPolicy policy_;
  TimePoint next_start_;
  std::optional<Upgrade> upgrade_;
  std::string upgrade_failure_;  ///< For the next worker to hear.
};

}  // namespace rpcrdma::mount
