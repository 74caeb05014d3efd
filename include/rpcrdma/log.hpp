#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "rpcrdma/export.hpp"

namespace rpcrdma {

enum class LogLevel : std::uint8_t { debug, info, warn, error };

struct LogField {
  std::string name;
  std::variant<std::int64_t, std::string> value;
};

/// One event. Its strings may hold any bytes that a peer chose, so a logger must escape them.
struct LogRecord {
  LogLevel level = LogLevel::info;
  std::string event;    ///< A stable name, such as `connected`.
  std::string message;  ///< One sentence for people.
  std::vector<LogField> fields;
};

/// Where records go. It adds the time. Any thread may call it, an event loop's too, so it must be
/// thread-safe and should not block.
class RPCRDMA_EXPORT Logger {
 public:
  virtual ~Logger() = default;
  virtual void write(LogRecord record) = 0;
};

RPCRDMA_EXPORT std::string_view to_string(LogLevel level) noexcept;

}  // namespace rpcrdma
