#pragma once

#include <cstdint>
#include <memory>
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
};

/// A logger whose write() never waits for the output. A thread of its own writes each record at
/// once, so open it after any fork. When the output cannot keep up, records are dropped, those
/// that open or end an outage last, and a `log_dropped` record says how many. Repeats are
/// limited. A file that is renamed or removed is opened again by its name, with no signal.
///
/// Releasing the last reference writes what is queued, and waits at most two seconds for that.
Result<std::shared_ptr<Logger>> open_log(const LogSettings& settings);

/// Gives every record to both. If one is null, this is the other.
std::shared_ptr<Logger> tee(std::shared_ptr<Logger> first, std::shared_ptr<Logger> second);

}  // namespace rpcrdma::control
