#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "admin/control/json.hpp"
#include "admin/ctl/command.hpp"
#include "admin/doctor/finding.hpp"

namespace rpcrdma::ctl {

/// One item of `checks`, with every text printable.
control::Json describe_finding(std::string_view check, const diagnosis::Finding& finding);

/// Shows findings as they come, or gathers them into one JSON object.
class DoctorReport {
 public:
  /// `head` has the first keys of the JSON object.
  DoctorReport(control::Json head, bool as_json);

  /// Shows a line, unless the report is JSON.
  void heading(std::string_view line) const;

  /// Later findings belong to this item of `cards`.
  void begin_card(control::Json card);

  /// Takes the result of describe_finding().
  void add(control::Json finding);

  /// `lead` begins the last line after a failure, such as "Stopped at".
  ExitCode finish(std::string_view lead);

 private:
  bool as_json_;
  control::Json json_;
  std::string failed_check_;  ///< The first.
  bool has_warning_ = false;
};

}  // namespace rpcrdma::ctl
