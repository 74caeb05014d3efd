#pragma once

#include <chrono>
#include <cstdint>
#include <set>
#include <string>

#include "admin/control/query.hpp"

namespace rpcrdma::ctl {

/// Reads a process's log history. Each call returns an array of the entries that no earlier call
/// returned.
class LogReader {
 public:
  static constexpr std::chrono::seconds kTimeout{2};

  explicit LogReader(control::SocketLocation location) : location_(std::move(location)) {}

  Result<control::Json> records();

  /// An outage is returned once when it begins, and again when it ends.
  Result<control::Json> outages();

  /// The number of records that the process evicted before they were read. Resets the count.
  std::uint64_t take_missed() { return std::exchange(missed_, 0); }

 private:
  control::SocketLocation location_;
  std::string run_;
  std::uint64_t next_ = 0;
  std::uint64_t missed_ = 0;
  std::set<std::string> outages_returned_;
};

/// Each formats one line, with its newline.
std::string record_line(const control::Json& record);
std::string outage_line(const control::Json& outage);

}  // namespace rpcrdma::ctl
