#include "admin/ctl/doctor_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "admin/control/json_access.hpp"
#include "admin/ctl/terminal.hpp"

namespace rpcrdma::ctl {
namespace {

struct StatusLabel {
  std::string_view text;
  TextStyle style;
};

/// In the order of CheckStatus.
constexpr std::array<StatusLabel, 4> kStatusLabels{{{"ok", TextStyle::good},
                                                    {"warn", TextStyle::warning},
                                                    {"fail", TextStyle::bad},
                                                    {"skip", TextStyle::faint}}};

void print_finding(const control::Json& finding) {
  using control::text_at;
  const auto [text, style] =
      *std::ranges::find(kStatusLabels, text_at(finding, "status"), &StatusLabel::text);
  fmt::print(
      "{}  {:<11}  {}\n", colourize(fmt::format("{:<4}", text), style), text_at(finding, "check"),
      colourize(text_at(finding, "detail"), style == TextStyle::faint ? style : TextStyle::plain));
  if (finding.contains("remedy")) {
    fmt::print("{:19}{}\n", "",
               colourize("remedy: " + text_at(finding, "remedy"), TextStyle::strong));
  }
  (void)std::fflush(stdout);
}

}  // namespace

control::Json describe_finding(std::string_view check, const diagnosis::Finding& finding) {
  control::Json json{{"check", check},
                     {"status", kStatusLabels.at(static_cast<std::size_t>(finding.verdict)).text},
                     {"detail", printable(finding.detail)}};
  if (!finding.cause.empty()) {
    json["cause"] = finding.cause;
  }
  if (!finding.remedy.empty()) {
    json["remedy"] = printable(finding.remedy);
  }
  if (finding.number != 0) {
    json["errno"] = -finding.number;
  }
  for (const auto& [name, value] : finding.figures) {
    json["figures"][name] = std::round(value * 10) / 10;
  }
  return json;
}

DoctorReport::DoctorReport(control::Json head, bool as_json)
    : as_json_(as_json), json_(std::move(head)) {
  json_["ok"] = true;
  json_["checks"] = control::Json::array();
}

void DoctorReport::heading(std::string_view line) const {
  if (!as_json_) {
    fmt::print("{}\n", colourize(line, TextStyle::strong));
  }
}

void DoctorReport::begin_card(control::Json card) {
  card["checks"] = control::Json::array();
  json_["cards"].push_back(std::move(card));
}

void DoctorReport::add(control::Json finding) {
  if (finding["status"] == "fail" && failed_check_.empty()) {
    failed_check_ = control::text_at(finding, "check");
    json_["ok"] = false;
    json_["cause"] = finding["cause"];
  }
  has_warning_ = has_warning_ || finding["status"] == "warn";
  if (!as_json_) {
    print_finding(finding);
  }
  (json_.contains("cards") ? json_["cards"].back() : json_)["checks"].push_back(std::move(finding));
}

ExitCode DoctorReport::finish(std::string_view lead) {
  if (as_json_) {
    fmt::print("{}\n", json_.dump());
  } else if (failed_check_.empty()) {
    fmt::print("\nNo fault found{}.\n", has_warning_ ? ", but see the warnings" : "");
  } else {
    fmt::print("\n{} {}: {}.\n", lead, failed_check_, control::text_at(json_, "cause"));
  }
  return failed_check_.empty() ? ExitCode::ok : ExitCode::failure;
}

}  // namespace rpcrdma::ctl
