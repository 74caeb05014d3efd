#pragma once

// tests/sim/world is the simulator: time, machines, networks and RDMA devices, under the production
// transport and RPC code, all on one thread. This file has simulated time. Nothing here reads a
// clock or depends on a memory address, so a seed decides every step.

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "rpcrdma/scheduler.hpp"
#include "world/random.hpp"

namespace rpcrdma::sim {

class World;

/// One event loop. Like the real one, it handles what has arrived before the timers that are due.
class Process final : public Scheduler {
 public:
  explicit Process(World& world) : world_(world) {}

  TimePoint now() const override;
  void post(Task task) override { posted_.push_back(std::move(task)); }
  bool on_owner_thread() const override { return true; }

  /// As SIGSTOP and SIGCONT: its machine goes on answering below RPC.
  void freeze() { frozen_ = true; }
  void thaw() { frozen_ = false; }

  std::size_t armed_timers() const { return timers_.size(); }

 private:
  friend class World;

  TimerKey arm(TimePoint due, Timer& timer) override;
  void disarm(TimerKey key) override { timers_.erase(key); }
  TimePoint next_turn() const;
  void take_turn();

  World& world_;
  std::vector<Task> posted_;
  std::map<TimerKey, Timer*> timers_;
  std::uint64_t next_timer_ = 0;
  bool frozen_ = false;
};

class World {
 public:
  explicit World(std::uint64_t seed) : random_(seed) {}
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  TimePoint now() const { return now_; }
  Random& random() { return random_; }
  Process& spawn() { return processes_.emplace_back(*this); }

  /// For what goes on outside any process: wires, devices, and the faults that befall them.
  void after(Duration delay, Task task) { events_.emplace(now_ + delay, std::move(task)); }

  /// False if `timeout` passes first, or nothing is left that could happen.
  [[nodiscard]] bool run_until(const std::function<bool()>& done, Duration timeout);
  void run_for(Duration span);

  /// A rule was broken. The run goes on, and fails at its end.
  void violation(std::string what);
  const std::vector<std::string>& violations() const { return violations_; }

  /// A digest of when each step happened, which two runs share only if they were the same.
  std::uint64_t history() const { return history_; }

 private:
  bool step(TimePoint limit);

  Random random_;
  TimePoint now_{std::chrono::hours(1)};
  std::vector<std::string> violations_;
  std::deque<Process> processes_;
  std::multimap<TimePoint, Task> events_;
  std::uint64_t history_ = 0;
  std::uint64_t steps_this_instant_ = 0;
};

}  // namespace rpcrdma::sim
