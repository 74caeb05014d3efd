#include "admin/log/log_record.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>

namespace rpcrdma::control {
namespace {

constexpr std::size_t kMaxTextSize = 4096;

template <typename Value>
const Value* find_field(const LogRecord& record, std::string_view name) {
  const auto found = std::ranges::find(record.fields, name, &LogField::name);
  return found == record.fields.end() ? nullptr : std::get_if<Value>(&found->value);
}

void truncate_text(std::string& text) {
  if (text.size() > kMaxTextSize) {
    text = text.substr(0, kMaxTextSize) + "...";
  }
}

}  // namespace

std::string format_time(WallTime time) {
  const auto second = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t count = second.time_since_epoch().count();
  std::tm parts{};
  ::gmtime_r(&count, &parts);
  std::array<char, 32> text{};
  const std::size_t size = std::strftime(text.data(), text.size(), "%FT%T", &parts);
  return fmt::format("{}.{:06}Z", std::string_view(text.data(), size),
                     (time - second) / std::chrono::microseconds(1));
}

std::string_view text_field(const LogRecord& record, std::string_view name) {
  const auto* text = find_field<std::string>(record, name);
  return text != nullptr ? *text : std::string_view();
}

std::optional<std::int64_t> number_field(const LogRecord& record, std::string_view name) {
  const auto* number = find_field<std::int64_t>(record, name);
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

std::string_view host_of(std::string_view peer) {
  if (peer.starts_with('[')) {
    return peer.substr(1, peer.find(']') - 1);
  }
  return std::ranges::count(peer, ':') == 1 ? peer.substr(0, peer.find(':')) : peer;
}

bool belongs_to_outage(const LogRecord& record) { return !text_field(record, "outage").empty(); }

bool ends_outage(const LogRecord& record) {
  constexpr std::array<std::string_view, 7> kEndings{"connected",     "answered",   "listening",
                                                     "exported",      "unexported", "server_back",
                                                     "fallback_ended"};
  return belongs_to_outage(record) && std::ranges::count(kEndings, record.event) > 0;
}

LogLevel filter_level(const LogRecord& record) {
  return ends_outage(record) ? std::max(record.level, LogLevel::warn) : record.level;
}

void truncate_texts(LogRecord& record) {
  truncate_text(record.message);
  for (LogField& field : record.fields) {
    if (auto* text = std::get_if<std::string>(&field.value)) {
      truncate_text(*text);
    }
  }
}

}  // namespace rpcrdma::control
