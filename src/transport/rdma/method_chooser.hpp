#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "fabric/fabric.hpp"
#include "transport/rdma/requester.hpp"
#include "transport/settings.hpp"

namespace rpcrdma::transport {

/// Picks the way in which each new connection of a client exposes memory, and learns from failures.
class MethodChooser {
 public:
  MethodChooser(Scheduler& scheduler, const Settings& settings)
      : scheduler_(scheduler), settings_(settings) {}

  Result<Exposure, Fault> choose(const fabric::DeviceInfo& device);

  /// A connection on `device` closed because `method` did not work.
  void note_failure(const std::string& device, MemoryRegistration method, const Fault& fault);

 private:
  struct Record {
    int failures = 0;
    TimePoint last_failure;
  };

  bool is_set_aside(const std::string& device, MemoryRegistration method);

  Scheduler& scheduler_;
  const Settings& settings_;
  std::map<std::pair<std::string, MemoryRegistration>, Record> records_;
};

}  // namespace rpcrdma::transport
