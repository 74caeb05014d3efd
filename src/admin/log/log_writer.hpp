#pragma once

#include <memory>

#include "admin/log/log_record.hpp"
#include "admin/log/log_settings.hpp"

namespace rpcrdma::control {

/// Formats records and hands them to a file, a terminal or the journal. One thread at a time.
class LogWriter {
 public:
  virtual ~LogWriter() = default;

  /// May block for ever. Returns false if the record was lost.
  virtual bool write(WallTime time, const LogRecord& record) = 0;
};

Result<std::unique_ptr<LogWriter>> open_log_writer(const LogSettings& settings);

}  // namespace rpcrdma::control
