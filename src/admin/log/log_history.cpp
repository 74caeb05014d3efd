#include "admin/log/log_history.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/printable.hpp"

namespace rpcrdma::control {
namespace {

std::size_t text_size(const LogRecord& record) {
  std::size_t size = record.message.size();
  for (const LogField& field : record.fields) {
    const auto* text = std::get_if<std::string>(&field.value);
    size += text != nullptr ? text->size() : 0;
  }
  return size;
}

Json record_json(WallTime time, const LogRecord& record) {
  Json json{{"ts", format_time(time)},
            {"level", to_string(record.level)},
            {"event", printable(record.event)},
            {"msg", printable(record.message)}};
  for (const auto& [name, value] : record.fields) {
    const auto* number = std::get_if<std::int64_t>(&value);
    json[printable(name)] =
        number != nullptr ? Json(*number) : Json(printable(std::get<std::string>(value)));
  }
  return json;
}

}  // namespace

void LogHistory::write(LogRecord record) {
  truncate_texts(record);
  const std::scoped_lock lock(mutex_);
  ++counts_[{record.event, record.level}];
  keep_repeat_reports();
  if (belongs_to_outage(record)) {
    track_outage(record);
  }
  if (limiter_.admit(record, std::chrono::steady_clock::now())) {
    keep(std::move(record));
  }
}

void LogHistory::keep(LogRecord record) {
  text_size_ += text_size(record);
  entries_.push_back({std::chrono::system_clock::now(), std::move(record)});
  while (entries_.size() > kMaxRecords || text_size_ > kMaxText) {
    text_size_ -= text_size(entries_.front().record);
    entries_.pop_front();
    ++evicted_;
  }
}

void LogHistory::keep_repeat_reports() {
  for (LogRecord& report : limiter_.end_period_if_over(std::chrono::steady_clock::now())) {
    keep(std::move(report));
  }
}

void LogHistory::track_outage(const LogRecord& record) {
  const std::string_view subject = text_field(record, "outage");
  const std::chrono::milliseconds age(number_field(record, "outage_ms").value_or(0));
  const auto open = std::ranges::find_if(outages_, [subject](const Outage& outage) {
    return !outage.length_ms && outage.subject == subject;
  });
  if (open != outages_.end() && ends_outage(record)) {
    open->length_ms = age.count();
  } else if (open == outages_.end() && !ends_outage(record)) {
    if (outages_.size() == kMaxOutages) {
      const auto over = std::ranges::find_if(
          outages_, [](const Outage& outage) { return outage.length_ms.has_value(); });
      outages_.erase(over != outages_.end() ? over : outages_.begin());
    }
    outages_.push_back({.subject = std::string(subject),
                        .cause = {std::chrono::system_clock::now() - age, record},
                        .began = std::chrono::steady_clock::now() - age});
  }
}

Json LogHistory::page(std::uint64_t from) {
  const std::scoped_lock lock(mutex_);
  keep_repeat_reports();
  const std::uint64_t end = evicted_ + entries_.size();
  const std::uint64_t first = std::clamp(from, evicted_, end);
  const std::uint64_t next = std::min(first + kPageSize, end);
  Json records = Json::array();
  for (std::uint64_t number = first; number < next; ++number) {
    const Entry& entry = entries_[number - evicted_];
    records.push_back(record_json(entry.time, entry.record));
  }
  return {{"run", run_},
          {"next", next},
          {"more", next < end},
          {"missed", first - std::min(from, first)},
          {"records", std::move(records)}};
}

Json LogHistory::outages() const {
  const std::scoped_lock lock(mutex_);
  Json list = Json::array();
  for (const Outage& outage : outages_) {
    Json& json = list.emplace_back(record_json(outage.cause.time, outage.cause.record));
    json["outage_ms"] = outage.length_ms.value_or(
        (std::chrono::steady_clock::now() - outage.began) / std::chrono::milliseconds(1));
    if (outage.length_ms) {
      json["ended"] = format_time(outage.cause.time + std::chrono::milliseconds(*outage.length_ms));
    }
  }
  return list;
}

Json LogHistory::counts() const {
  const std::scoped_lock lock(mutex_);
  Json list = Json::array();
  for (const auto& [kind, count] : counts_) {
    list.push_back(
        {{"event", printable(kind.first)}, {"level", to_string(kind.second)}, {"count", count}});
  }
  return list;
}

}  // namespace rpcrdma::control
