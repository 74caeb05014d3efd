#pragma once

#include <optional>
#include <string>

#include "admin/log/log_record.hpp"

namespace rpcrdma::ctl {

/// `85 us`, `1.2 ms`, `6.1 s`, `4 min 10 s`, `3 h 2 min` or `12 d 5 h`.
std::string format_milliseconds(double milliseconds);

/// An age such as `90s`, `10m`, `2h` or `1d`, or `YYYY-MM-DD[ HH:MM[:SS]]` in local time, or a
/// time as the log prints it.
std::optional<control::WallTime> parse_time(const std::string& text);

}  // namespace rpcrdma::ctl
