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
using control::part;
using control::text_at;

/// A process that logs as fast as we read must not keep us for ever.
constexpr std::size_t kMaxPages =
    2 * control::LogHistory::kMaxRecords / control::LogHistory::kPageSize;

std::uint64_t count_at(const Json& object, const char* key) {
  const Json& count = part(object, key);
  return count.is_number_unsigned() ? count.get<std::uint64_t>() : 0;
}

/// To the millisecond, as in the text log.
std::string shown_time(const Json& record) {
  constexpr std::size_t kUpToMilliseconds = 23;
  return paint(text_at(record, "ts").substr(0, kUpToMilliseconds) + 'Z', Tone::faint);
}

}  // namespace

Result<Json> LogReader::records() {
  Json records = Json::array();
  for (std::size_t pages = 0; pages < kMaxPages; ++pages) {
    const Result<Json> page = control::ask(endpoint_, control::LogsQuery{next_}, kPatience);
    if (!page) {
      return records.empty() ? Result<Json>(page.error()) : records;
    }
    if (const std::string run = text_at(*page, "run");
        std::exchange(run_, run) != run && next_ > 0) {
      next_ = 0;  // It has restarted, and numbers its records afresh.
      continue;
    }
    for (const Json& record : part(*page, "records")) {
      records.push_back(record);
    }
    missed_ += count_at(*page, "missed");
    next_ = count_at(*page, "next");
    if (part(*page, "more") != true) {
      break;
    }
  }
  return records;
}

Result<Json> LogReader::outages() {
  const Result<Json> answer = control::ask({&endpoint_, 1}, "outages", kPatience).front();
  if (!answer) {
    return answer.error();
  }
  const std::set<std::string> given = std::exchange(outages_given_, {});
  Json news = Json::array();
  for (const Json& outage : part(*answer, "outages")) {
    std::string key = text_at(outage, "ts") + text_at(outage, "outage") + text_at(outage, "ended");
    if (!given.contains(key)) {
      news.push_back(outage);
    }
    outages_given_.insert(std::move(key));
  }
  return news;
}

std::string record_line(const Json& record) {
  const std::string level = text_at(record, "level");
  const Tone tone = level == "error" ? Tone::bad : level == "warn" ? Tone::warning : Tone::plain;
  return fmt::format("{} {} {}\n", shown_time(record), paint(fmt::format("{:<5}", level), tone),
                     text_at(record, "msg"));
}

std::string outage_line(const Json& outage) {
  const bool is_over = outage.contains("ended");
  return fmt::format("{} {} {:>11}  {}, {}: {}\n", shown_time(outage),
                     is_over ? paint("over   ", Tone::good) : paint("ongoing", Tone::bad),
                     spell_span(number_at(outage, "outage_ms")), text_at(outage, "outage"),
                     text_at(outage, "reason"), text_at(outage, "msg"));
}

}  // namespace rpcrdma::ctl
