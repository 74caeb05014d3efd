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

/// A process's memory of its own log, for `rpcrdmactl logs`: tee() it with the real output. It
/// keeps every level, and works while that output is blocked. Thread-safe.
class LogHistory final : public Logger {
 public:
  static constexpr std::size_t kMaxRecords = 4096;
  static constexpr std::size_t kMaxText = std::size_t{2} << 20;
  /// They are kept apart, so that chatter does not push them out.
  static constexpr std::size_t kMaxOutages = 512;
  /// One reply must not hold up the loop for long.
  static constexpr std::size_t kPageSize = 256;

  void write(LogRecord record) override;

  /// A page of `records` as the JSON log has them, from number `from` on. `next` is where to go on,
  /// `more` whether there are any, and `missed` how many were forgotten before they were asked for.
  /// `run` tells this process's numbers from those of one before it.
  Json page(std::uint64_t from);

  /// The first record of each, with its whole `outage_ms` and, once it is over, when it `ended`.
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
    Entry cause;  ///< Its first record, at the time that it began.
    TimePoint began;
    std::optional<std::int64_t> length_ms;  ///< Once it is over.
  };

  // These need the lock.
  void keep(LogRecord record);
  void keep_repeat_reports();
  void track_outage(const LogRecord& record);

  const std::string run_ = format_time(std::chrono::system_clock::now());
  mutable std::mutex mutex_;
  RepeatLimiter limiter_;
  std::deque<Entry> entries_;
  std::uint64_t forgotten_ = 0;  ///< Also the number of the first entry.
  std::size_t text_size_ = 0;
  std::deque<Outage> outages_;
  std::map<std::pair<std::string, LogLevel>, std::uint64_t> counts_;
};

}  // namespace rpcrdma::control
