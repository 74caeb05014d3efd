#pragma once

#include "scenario.hpp"

namespace rpcrdma::sim {

/// The faults of one seed. They overlap freely, and every one of them ends.
class Mischief {
 public:
  /// Schedules them to begin within `span`.
  Mischief(Site& site, Duration span);

  bool is_over() const { return remaining_ == 0; }

 private:
  void strike();
  void strike_network(Host& host);
  void strike_path(Host& host);
  void strike_card(Host& host);
  void restart_server();
  void refuse_posts(Host& host);

  /// Notes the fault, and runs `mend` after a while.
  void lasting(const Host& host, const char* fault, Task mend);

  Site& site_;
  std::uint32_t remaining_;
  bool restarting_ = false;
  std::map<const Host*, int> idle_refusals_;
};

}  // namespace rpcrdma::sim
