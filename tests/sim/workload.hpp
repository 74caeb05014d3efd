#pragma once

#include "scenario.hpp"

namespace rpcrdma::sim {

/// The calls of one seed, and the judge of how each one ends.
class Workload {
 public:
  /// Schedules them to be made within `span`.
  Workload(Site& site, Duration span);

  bool is_finished() const { return unfinished_ == 0; }
  bool has_poison() const { return has_poison_; }

  /// Checks the replies that were kept, drops them, and reports the calls that never ended.
  void settle_accounts();

 private:
  struct Entry {
    Errand errand;
    Site::Caller* caller = nullptr;
    bool poison = false;  ///< It breaks each connection that it arrives on, at once or later.
    bool may_time_out = false;
    bool cancelled = false;
    bool ended = false;
    bool settled = false;
    std::optional<Message> kept;
  };

  Errand invent_errand(std::uint32_t id);
  void make_call(Entry& entry);
  void judge(Entry& entry, Result<Reply> outcome);
  void on_start(const Errand& errand);
  void complain(const Entry& entry, const std::string& what);

  Site& site_;
  std::deque<Entry> entries_;
  std::size_t unfinished_ = 0;
  bool has_poison_ = false;
};

}  // namespace rpcrdma::sim
