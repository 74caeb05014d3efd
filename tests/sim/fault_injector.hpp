#pragma once

#include "scenario.hpp"

namespace rpcrdma::sim {

/// The faults of one seed. They overlap freely, and every one of them ends.
class FaultInjector {
 public:
  /// Schedules the faults to begin within `span`.
  FaultInjector(Scenario& scenario, Duration span);

  bool is_over() const { return remaining_ == 0; }

 private:
  void inject();
  void freeze(Host& host);
  void inject_network_fault(Host& host);
  void inject_path_fault(Host& host);
  void inject_card_fault(Host& host);
  void restart_server();
  void refuse_posts(Host& host);

  /// Notes the fault, and runs `repair` after a while.
  void lasting(const Host& host, const char* fault, Task repair);

  Scenario& scenario_;
  std::uint32_t remaining_;
  bool restarting_ = false;
  std::map<const Host*, int> idle_refusals_;
};

}  // namespace rpcrdma::sim
