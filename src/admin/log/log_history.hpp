#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "admin/control/json.hpp"
#include "admin/log/log_record.hpp"
#include "admin/log/repeat_limiter.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::control {

/// A process's recent log records, kept in memory for `rpcrdmactl logs`. Combine it with the real
/// output through tee(). It keeps every level, and works while that output is blocked. Thread-safe.
class LogHistory final : public Logger {
 public:
  static constexpr std::size_t kMaxRecords = 4096;
  static constexpr std::size_t kMaxText = std::size_t{2} << 20;
  /// Outages are stored separately, so that routine records do not evict them.
  static constexpr std::size_t kMaxOutages = 512;
  /// One reply must not hold up the loop for long.
  static constexpr std::size_t kPageSize = 256;

  void write(LogRecord record) override;

  /// A page of `records` in the form of the JSON log, starting at sequence number `from`. `next` is
  /// the number to ask for next, `more` says whether that record exists yet, and `missed` counts
  /// the requested records that were already evicted. `run` changes when the process restarts.
  Json page(std::uint64_t from);

  /// The first record of each outage, with its total `outage_ms` and, once it is over, `ended`.
  Json outages() const;

  /// An array of `event`, `level` and `count`, repeats included.
  Json counts() const;

 private:
  struct Entry {
    WallTime time;
    LogRecord record;
  };
  struct Outage {
    std::string subject;
    Entry cause;  ///< The outage's first record, with the time that the outage began.
    TimePoint began;
    std::optional<std::int64_t> length_ms;  ///< Set once the outage is over.
  };

  // The caller of these must hold mutex_.
  void keep(LogRecord record);
  void keep_repeat_reports();
  void track_outage(const LogRecord& record);

  const std::string run_ = format_time(std::chrono::system_clock::now());
  mutable std::mutex mutex_;
  RepeatLimiter limiter_;
  std::deque<Entry> entries_;
  std::uint64_t evicted_ = 0;  ///< Also the number of the first entry.
  std::size_t text_size_ = 0;
  std::deque<Outage> outages_;
  std::map<std::pair<std::string, LogLevel>, std::uint64_t> counts_;
};

}  // namespace rpcrdma::control
