#pragma once

#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "admin/doctor/finding.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::diagnosis {

/// Turns the library's records of verbs that it has stopped using into warnings. The library works
/// around such a verb, so no call shows the fault.
class VerbNotices final : public Logger {
 public:
  void write(LogRecord record) override;

  /// The warnings since the last call. Each is given once.
  std::vector<Finding> take();

 private:
  std::mutex mutex_;
  std::set<std::string> seen_;
  std::vector<Finding> fresh_;
};

}  // namespace rpcrdma::diagnosis
