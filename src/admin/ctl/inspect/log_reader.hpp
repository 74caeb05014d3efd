#pragma once

#include <chrono>
#include <cstdint>
#include <set>
#include <string>

#include "admin/control/query.hpp"

namespace rpcrdma::ctl {

/// Reads a process's log history. Each call gives, as an array, what no call before it gave.
class LogReader {
 public:
  static constexpr std::chrono::seconds kPatience{2};

  explicit LogReader(control::Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  Result<control::Json> records();

  /// An outage is new when it begins, and again when it ends.
  Result<control::Json> outages();

  /// Records that the process forgot before they were read, since this was last asked.
  std::uint64_t take_missed() { return std::exchange(missed_, 0); }

 private:
  control::Endpoint endpoint_;
  std::string run_;
  std::uint64_t next_ = 0;
  std::uint64_t missed_ = 0;
  std::set<std::string> outages_given_;
};

/// Each gives one line.
std::string record_line(const control::Json& record);
std::string outage_line(const control::Json& outage);

}  // namespace rpcrdma::ctl
