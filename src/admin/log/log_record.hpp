#pragma once

// What the outputs and the history both need to know about a record.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "rpcrdma/log.hpp"

namespace rpcrdma::control {

using WallTime = std::chrono::system_clock::time_point;

/// RFC 3339 in UTC, to the microsecond. These sort as the times do.
std::string format_time(WallTime time);

/// Empty if the record has no such field.
std::string_view text_field(const LogRecord& record, std::string_view name);
std::optional<std::int64_t> number_field(const LogRecord& record, std::string_view name);

/// `192.0.2.1` of `192.0.2.1:700`, and `::1` of `[::1]:700`. A host alone stays as it is.
std::string_view host_of(std::string_view peer);

/// Whether the record begins an outage, is a reminder of an outage, or ends an outage.
bool belongs_to_outage(const LogRecord& record);
bool ends_outage(const LogRecord& record);

/// The level by which to filter the record. A reader who sees the warning that began an outage must
/// see its end too.
LogLevel filter_level(const LogRecord& record);

/// Truncates the message and each text field, which bounds the memory of a queue of records.
void truncate_texts(LogRecord& record);

}  // namespace rpcrdma::control
