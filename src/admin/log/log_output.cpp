#include "admin/log/log_output.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "admin/log/log_writer.hpp"
#include "admin/log/repeat_limiter.hpp"
#include "support/errors.hpp"
#include "support/executor.hpp"

namespace rpcrdma::control {
namespace {

constexpr std::size_t kMaxQueued = 2048;
/// Room that only the records of outages may use: enough for every connection that a server
/// allows by default to close and come back.
constexpr std::size_t kReservedForOutages = 8192;
constexpr auto kFlushTimeout = std::chrono::seconds(2);
constexpr auto kRetryDelay = std::chrono::seconds(1);

LogRecord dropped_record(std::int64_t count) {
  return {LogLevel::warn,
          "log_dropped",
          fmt::format("{} log records were lost because the log was blocked or full", count),
          {{"dropped", count}}};
}

/// The queue between the threads that log and the thread that writes. The mutex is never held
/// during output.
class LogQueue {
 public:
  LogQueue(std::unique_ptr<LogWriter> writer, std::vector<LogField> common_fields)
      : writer_(std::move(writer)), common_fields_(std::move(common_fields)) {}

  void add(LogRecord record) {
    const std::scoped_lock lock(mutex_);
    const TimePoint now = std::chrono::steady_clock::now();
    enqueue_repeat_reports(now);
    const bool had_report_due = limiter_.next_report().has_value();
    if (limiter_.admit(record, now)) {
      enqueue(std::move(record));
    } else if (!had_report_due) {
      changed_.notify_all();
    }
  }

  /// The main function of the writing thread.
  void write_until_closed() {
    std::unique_lock lock(mutex_);
    for (bool is_last = false; !is_last;) {
      await_work(lock);
      is_last = closing_;
      enqueue_repeat_reports(is_last ? TimePoint::max() : std::chrono::steady_clock::now());
      write_queued(lock);
      report_drops(lock);
    }
    finished_ = true;
    changed_.notify_all();
  }

  /// Returns false if the output is still blocked after kFlushTimeout.
  bool close() {
    std::unique_lock lock(mutex_);
    closing_ = true;
    changed_.notify_all();
    return changed_.wait_for(lock, kFlushTimeout, [this] { return finished_; });
  }

 private:
  struct Entry {
    WallTime time;
    LogRecord record;
  };

  void enqueue(LogRecord record) {
    if (queue_.size() >= kMaxQueued + (belongs_to_outage(record) ? kReservedForOutages : 0)) {
      ++dropped_;
      return;
    }
    queue_.push_back({std::chrono::system_clock::now(), std::move(record)});
    changed_.notify_all();
  }

  void enqueue_repeat_reports(TimePoint now) {
    for (LogRecord& report : limiter_.end_period_if_over(now)) {
      enqueue(std::move(report));
    }
  }

  /// May return when there is no work.
  void await_work(std::unique_lock<std::mutex>& lock) {
    if (closing_ || !queue_.empty()) {
      return;
    }
    if (dropped_ > 0) {
      changed_.wait_for(lock, kRetryDelay);
    } else if (const std::optional<TimePoint> due = limiter_.next_report()) {
      changed_.wait_until(lock, *due);
    } else {
      changed_.wait(lock);
    }
  }

  bool write_unlocked(std::unique_lock<std::mutex>& lock, Entry entry) {
    lock.unlock();
    std::vector<LogField>& fields = entry.record.fields;
    fields.insert(fields.end(), common_fields_.begin(), common_fields_.end());
    const bool written = writer_->write(entry.time, entry.record);
    lock.lock();
    return written;
  }

  /// Writes only the records queued so far, so that drops are reported even if the queue never
  /// empties.
  void write_queued(std::unique_lock<std::mutex>& lock) {
    for (std::size_t left = queue_.size(); left > 0; --left) {
      Entry entry = std::move(queue_.front());
      queue_.pop_front();
      if (!write_unlocked(lock, std::move(entry))) {
        ++dropped_;
      }
    }
  }

  void report_drops(std::unique_lock<std::mutex>& lock) {
    const std::int64_t count = dropped_;
    if (count > 0 &&
        write_unlocked(lock, {std::chrono::system_clock::now(), dropped_record(count)})) {
      dropped_ -= count;
    }
  }

  std::unique_ptr<LogWriter> writer_;
  const std::vector<LogField> common_fields_;
  std::mutex mutex_;
  RepeatLimiter limiter_;
  std::condition_variable changed_;
  std::deque<Entry> queue_;
  std::int64_t dropped_ = 0;
  bool closing_ = false;
  bool finished_ = false;
};

class QueuedLogger final : public Logger {
 public:
  QueuedLogger(LogLevel level, std::shared_ptr<LogQueue> queue, BackgroundJob writer)
      : level_(level), queue_(std::move(queue)), writer_(std::move(writer)) {}

  ~QueuedLogger() override {
    if (!queue_->close()) {
      writer_.abandon();
    }
  }

  void write(LogRecord record) override {
    if (filter_level(record) < level_) {
      return;
    }
    truncate_texts(record);
    queue_->add(std::move(record));
  }

 private:
  LogLevel level_;
  std::shared_ptr<LogQueue> queue_;  ///< Shared with the thread, which outlives us if it is stuck.
  BackgroundJob writer_;
};

class Tee final : public Logger {
 public:
  Tee(std::shared_ptr<Logger> first, std::shared_ptr<Logger> second)
      : first_(std::move(first)), second_(std::move(second)) {}

  void write(LogRecord record) override {
    first_->write(record);
    second_->write(std::move(record));
  }

 private:
  std::shared_ptr<Logger> first_;
  std::shared_ptr<Logger> second_;
};

}  // namespace

Result<std::shared_ptr<Logger>> open_log(const LogSettings& settings) {
  Result<std::unique_ptr<LogWriter>> writer = open_log_writer(settings);
  if (!writer) {
    return writer.error();
  }
  const auto queue = std::make_shared<LogQueue>(std::move(*writer), settings.fields);
  auto job = BackgroundJob::start("log", [queue] { queue->write_until_closed(); });
  if (!job) {
    return errno_error(job.error().number, "cannot start the log's thread");
  }
  return std::shared_ptr<Logger>(
      std::make_shared<QueuedLogger>(settings.level, queue, std::move(*job)));
}

std::shared_ptr<Logger> tee(std::shared_ptr<Logger> first, std::shared_ptr<Logger> second) {
  if (!first || !second) {
    return first ? std::move(first) : std::move(second);
  }
  return std::make_shared<Tee>(std::move(first), std::move(second));
}

}  // namespace rpcrdma::control
