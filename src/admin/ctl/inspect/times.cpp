#include "admin/ctl/inspect/times.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include "support/quantities.hpp"

namespace rpcrdma::ctl {
namespace {

using control::WallTime;

std::optional<WallTime> parse_age(std::string_view text) {
  constexpr std::string_view kUnits = "smhd";
  constexpr std::array<std::uint64_t, 4> kSecondsIn{1, 60, 3600, 86400};
  constexpr std::uint64_t kLongestAge = 1'000'000'000;
  const std::size_t unit = text.empty() ? kUnits.npos : kUnits.find(text.back());
  const auto count = parse_count(text.substr(0, text.size() - 1));
  if (unit == kUnits.npos || !count) {
    return std::nullopt;
  }
  const std::uint64_t age =
      std::min(std::min(*count, kLongestAge) * kSecondsIn.at(unit), kLongestAge);
  return std::chrono::system_clock::now() - std::chrono::seconds(age);
}

std::optional<WallTime> parse_date(std::string text) {
  const bool is_utc = text.ends_with('Z');
  text.resize(text.size() - (is_utc ? 1 : 0));
  std::ranges::replace(text, 'T', ' ');
  for (const char* format : {"%F %T", "%F %R", "%F"}) {
    std::tm parts{.tm_isdst = -1};
    const char* rest = ::strptime(text.c_str(), format, &parts);
    // The clock counts nanoseconds, which run out in the 2260s.
    if (rest == nullptr || parts.tm_year < 70 || parts.tm_year > 300) {
      continue;
    }
    const auto fraction = parse_seconds(*rest == '\0' ? "0" : rest);
    if (fraction && (*rest == '\0' || *rest == '.')) {
      return std::chrono::system_clock::from_time_t(is_utc ? ::timegm(&parts)
                                                           : std::mktime(&parts)) +
             *fraction;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string format_milliseconds(double milliseconds) {
  if (milliseconds < 1) {
    return fmt::format("{:.0f} us", milliseconds * 1000);
  }
  if (milliseconds < 1000) {
    return fmt::format("{:.1f} ms", milliseconds);
  }
  const double seconds = milliseconds / 1000;
  if (seconds < 60) {
    return fmt::format("{:.1f} s", seconds);
  }
  const auto in_two_units = [seconds](double large, const char* name, double small,
                                      const char* small_name) {
    return fmt::format("{:.0f} {} {:.0f} {}", std::floor(seconds / large), name,
                       std::floor(std::fmod(seconds, large) / small), small_name);
  };
  if (seconds < 3600) {
    return in_two_units(60, "min", 1, "s");
  }
  return seconds < 86400 ? in_two_units(3600, "h", 60, "min") : in_two_units(86400, "d", 3600, "h");
}

std::optional<WallTime> parse_time(const std::string& text) {
  const std::optional<WallTime> ago = parse_age(text);
  return ago ? ago : parse_date(text);
}

}  // namespace rpcrdma::ctl
