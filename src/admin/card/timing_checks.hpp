#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "admin/bench/workload.hpp"
#include "admin/doctor/finding.hpp"

namespace rpcrdma::diagnosis {

/// How long each step of opening a connection took, over many connections.
class SetupTimes {
 public:
  void add(std::span<const SetupStep> steps);
  Finding finding() const;

 private:
  std::vector<std::pair<std::string, Latencies>> steps_;  ///< In the order in which they run.
};

/// Reopens the connection many times, and makes a call on each new one before `on_connected` runs.
Finding check_reconnects(SyncClient& client, const Task& on_connected);

/// `target` may be null for NULL calls.
Finding check_speed(SyncClient& client, TransferTarget* target, const Workload& workload,
                    Duration duration);

}  // namespace rpcrdma::diagnosis
