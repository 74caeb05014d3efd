#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "rpcrdma/log.hpp"
#include "server/exports/export_reports.hpp"
#include "server/vfs/errno.hpp"

namespace rpcrdma::storage {

/// Counts and logs the errors that are the fault of an export's file system, and not of the caller.
/// Thread-safe.
class ExportErrors {
 public:
  static constexpr std::chrono::minutes kBetweenRecords{1};

  ExportErrors(std::string path, Logger* logger) : path_(std::move(path)), logger_(logger) {}

  void note(Errno error);
  ErrorCounts counts() const noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  struct Kind {
    std::atomic<std::uint64_t> count = 0;
    std::atomic<Clock::time_point> next_record = Clock::time_point::min();
  };

  void add(Kind& kind, Errno error, LogLevel level, const char* event, std::string_view remedy);

  const std::string path_;
  Logger* const logger_;
  Kind no_space_;
  Kind quota_;
  Kind io_;
};

}  // namespace rpcrdma::storage
