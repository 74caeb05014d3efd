#include "admin/ctl/inspect/log_reader.hpp"

#include <fmt/core.h>

#include "admin/control/json_access.hpp"
#include "admin/ctl/inspect/times.hpp"
#include "admin/ctl/terminal.hpp"
#include "admin/log/log_history.hpp"

namespace rpcrdma::ctl {
namespace {

using control::Json;
using control::number_at;
using control::text_at;
using control::value_at;

/// A process that logs as fast as we read must not keep us for ever.
constexpr std::size_t kMaxPages =
    2 * control::LogHistory::kMaxRecords / control::LogHistory::kPageSize;

std::uint64_t count_at(const Json& object, const char* key) {
  const Json& count = value_at(object, key);
  return count.is_number_unsigned() ? count.get<std::uint64_t>() : 0;
}

/// To the millisecond, as in the text log.
std::string shown_time(const Json& record) {
  constexpr std::size_t kUpToMilliseconds = 23;
  return colourize(text_at(record, "ts").substr(0, kUpToMilliseconds) + 'Z', TextStyle::faint);
}

}  // namespace

Result<Json> LogReader::records() {
  Json records = Json::array();
  for (std::size_t pages = 0; pages < kMaxPages; ++pages) {
    const Result<Json> page = control::ask(location_, control::LogsQuery{next_}, kTimeout);
    if (!page) {
      return records.empty() ? Result<Json>(page.error()) : records;
    }
    if (const std::string run = text_at(*page, "run");
        std::exchange(run_, run) != run && next_ > 0) {
      next_ = 0;  // The process has restarted, and numbers its records from 0 again.
      continue;
    }
    for (const Json& record : value_at(*page, "records")) {
      records.push_back(record);
    }
    missed_ += count_at(*page, "missed");
    next_ = count_at(*page, "next");
    if (value_at(*page, "more") != true) {
      break;
    }
  }
  return records;
}

Result<Json> LogReader::outages() {
  const Result<Json> answer = control::ask({&location_, 1}, "outages", kTimeout).front();
  if (!answer) {
    return answer.error();
  }
  const std::set<std::string> given = std::exchange(outages_returned_, {});
  Json fresh = Json::array();
  for (const Json& outage : value_at(*answer, "outages")) {
    std::string key = text_at(outage, "ts") + text_at(outage, "outage") + text_at(outage, "ended");
    if (!given.contains(key)) {
      fresh.push_back(outage);
    }
    outages_returned_.insert(std::move(key));
  }
  return fresh;
}

std::string record_line(const Json& record) {
  const std::string level = text_at(record, "level");
  const TextStyle style = level == "error"  ? TextStyle::bad
                          : level == "warn" ? TextStyle::warning
                                            : TextStyle::plain;
  return fmt::format("{} {} {}\n", shown_time(record),
                     colourize(fmt::format("{:<5}", level), style), text_at(record, "msg"));
}

std::string outage_line(const Json& outage) {
  const bool is_over = outage.contains("ended");
  return fmt::format(
      "{} {} {:>11}  {}, {}: {}\n", shown_time(outage),
      is_over ? colourize("over   ", TextStyle::good) : colourize("ongoing", TextStyle::bad),
      format_milliseconds(number_at(outage, "outage_ms")), text_at(outage, "outage"),
      text_at(outage, "reason"), text_at(outage, "msg"));
}

}  // namespace rpcrdma::ctl
