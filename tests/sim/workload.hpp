#pragma once

#include "scenario.hpp"

namespace rpcrdma::sim {

/// Makes the calls of one seed, and checks how each one ends.
class Workload {
 public:
  /// Schedules the calls to be made within `span`.
  Workload(Scenario& scenario, Duration span);

  bool is_finished() const { return unfinished_ == 0; }
  bool has_poison() const { return has_poison_; }

  /// Checks the replies that were kept, drops them, and reports the calls that never ended.
  void check_all_ended();

 private:
  struct Entry {
    TestCall test_call;
    Scenario::ClientNode* caller = nullptr;
    bool poison = false;  ///< It breaks each connection that it arrives on, at once or later.
    bool may_time_out = false;
    bool cancelled = false;
    bool ended = false;
    bool settled = false;
    std::optional<Message> kept;
  };

  TestCall random_test_call(std::uint32_t id);
  void make_call(Entry& entry);
  void check_result(Entry& entry, Result<Reply> outcome);
  void on_start(const TestCall& test_call);
  void report_violation(const Entry& entry, const std::string& what);

  Scenario& scenario_;
  std::deque<Entry> entries_;
  std::size_t unfinished_ = 0;
  bool has_poison_ = false;
};

}  // namespace rpcrdma::sim
