#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "admin/bench/workload.hpp"
#include "admin/control/protocol.hpp"
#include "admin/ctl/command.hpp"

namespace rpcrdma::ctl {

/// `null`, `write` or `read`
const char* operation_name(const diagnosis::Workload& workload);

/// Shows results as they come, or gathers them into one JSON object. Progress goes to standard
/// error, if that is a terminal.
class BenchReport {
 public:
  BenchReport(const Url& url, bool as_json);

  /// `target` is null if only NULL calls are to be made.
  void begin(const ConnectionStatus& connection, const diagnosis::TransferTarget* target);
  void progress(const diagnosis::Workload& workload, const diagnosis::Measurement& so_far,
                Duration duration) const;
  void add(const diagnosis::Workload& workload, const diagnosis::Measurement& measured);
  void skip(const diagnosis::Workload& workload, const std::string& why);

  ExitCode finish(const Result<void>& result);

 private:
  void print_line(const std::string& line) const;
  void overwrite_progress(const std::string& text) const;

  bool as_json_;
  bool shows_progress_;
  bool verified_ = false;
  control::Json json_;
  control::Json results_ = control::Json::array();
};

}  // namespace rpcrdma::ctl
