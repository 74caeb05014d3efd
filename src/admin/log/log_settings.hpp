#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "rpcrdma/log.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::control {

enum class LogFormat : std::uint8_t {
  text,     ///< Time, level and message.
  json,     ///< One object a line: `ts`, `level`, `event`, `msg`, then the record's fields.
  journal,  ///< Native journal fields, or syslog on a machine with no journal.
};

/// The errors list the words that are allowed.
Result<LogFormat> parse_log_format(std::string_view word);
Result<LogLevel> parse_log_level(std::string_view word);

struct LogSettings {
  LogFormat format = LogFormat::text;
  std::string file;  ///< Appended to. Empty means standard error. `journal` takes no file.
  LogLevel level = LogLevel::info;  ///< Records below it are left out.
  std::vector<LogField> fields;     ///< Added to every record.

  /// The log's own thread opens the file, and uses the journal if it cannot. For a process that
  /// must neither wait for that file system nor fail.
  bool opens_later = false;
};

}  // namespace rpcrdma::control
