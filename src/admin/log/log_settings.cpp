#include "admin/log/log_settings.hpp"

#include <fmt/core.h>

#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::control {

Result<LogFormat> parse_log_format(std::string_view word) {
  if (word == "text") {
    return LogFormat::text;
  }
  if (word == "json") {
    return LogFormat::json;
  }
  if (word == "journal") {
    return LogFormat::journal;
  }
  return invalid_argument(
      fmt::format("unknown log format '{}': use text, json or journal", printable(word)));
}

Result<LogLevel> parse_log_level(std::string_view word) {
  for (const LogLevel level : {LogLevel::debug, LogLevel::info, LogLevel::warn, LogLevel::error}) {
    if (word == to_string(level)) {
      return level;
    }
  }
  return invalid_argument(
      fmt::format("unknown log level '{}': use debug, info, warn or error", printable(word)));
}

}  // namespace rpcrdma::control
