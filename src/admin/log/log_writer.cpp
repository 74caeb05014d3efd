#include "admin/log/log_writer.hpp"

// Every record is sent from the same source line, so CODE_FILE and CODE_LINE would be useless.
#define SD_JOURNAL_SUPPRESS_LOCATION

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spdlog/details/log_msg.h>
#include <spdlog/details/null_mutex.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/syslog_sink.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "admin/log/quoting.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::control {
namespace {

constexpr const char* kTextPattern = "%Y-%m-%dT%H:%M:%S.%eZ %v";
constexpr const char* kJsonPattern = R"({"ts":"%Y-%m-%dT%H:%M:%S.%fZ",%v})";
constexpr const char* kJournalSocket = "/run/systemd/journal/socket";

struct Severity {
  spdlog::level::level_enum spdlog_level;
  int syslog_priority;
};

Severity severity_of(LogLevel level) {
  switch (level) {
    case LogLevel::debug:
      return {spdlog::level::debug, LOG_DEBUG};
    case LogLevel::info:
      return {spdlog::level::info, LOG_INFO};
    case LogLevel::warn:
      return {spdlog::level::warn, LOG_WARNING};
    case LogLevel::error:
      break;
  }
  return {spdlog::level::err, LOG_ERR};
}

void send(spdlog::sinks::sink& sink, WallTime time, LogLevel level, const std::string& payload) {
  sink.log({time, {}, "", severity_of(level).spdlog_level, payload});
}

std::string json_members(const LogRecord& record) {
  std::string members = fmt::format(R"("level":"{}","event":{},"msg":{})", to_string(record.level),
                                    double_quoted(record.event), double_quoted(record.message));
  for (const auto& [name, value] : record.fields) {
    const auto* number = std::get_if<std::int64_t>(&value);
    members += fmt::format(
        ",{}:{}", double_quoted(name),
        number != nullptr ? std::to_string(*number) : double_quoted(std::get<std::string>(value)));
  }
  return members;
}

/// The destination of log lines. With no path it writes to whatever descriptor 2 is at the time, so
/// that a process can detach from its terminal later.
class LogFile {
 public:
  static Result<LogFile> open(const std::string& path) {
    LogFile file;
    if (path.empty()) {
      return file;
    }
    file.file_.reset(::open(path.c_str(), kFlags, kMode));
    if (!file.file_) {
      const int number = errno;
      Error error =
          errno_error(number, fmt::format("cannot open the log file '{}'", printable(path)));
      error.message += "; name a file in a directory that exists and that you may write";
      return error;
    }
    if (std::error_code error; std::filesystem::is_regular_file(path, error)) {
      file.rotating_path_ = std::filesystem::canonical(path, error);
    }
    return file;
  }

  /// Reopens the file after log rotation. If that fails, writing continues in the old file.
  int descriptor() {
    if (!rotating_path_.empty() && !is_still_at_path()) {
      // The path was canonical when it was opened, so a symbolic link there now is not ours.
      if (UniqueFd fresh(::open(rotating_path_.c_str(), kFlags | O_NOFOLLOW, kMode)); fresh) {
        file_ = std::move(fresh);
      }
    }
    return file_ ? file_.get() : STDERR_FILENO;
  }

 private:
  /// O_NONBLOCK makes a pipe with no reader an error, not a start that hangs.
  static constexpr int kFlags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
  static constexpr mode_t kMode = 0640;

  bool is_still_at_path() const {
    struct stat named{};
    struct stat opened{};
    return ::lstat(rotating_path_.c_str(), &named) == 0 && ::fstat(file_.get(), &opened) == 0 &&
           named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
  }

  UniqueFd file_;
  std::string rotating_path_;  ///< Absolute. Empty for a pipe or a device.
};

/// spdlog's own file and console sinks go through stdio, where a blocked write holds a lock and a
/// buffer that exit() then waits for. This one makes one write(2) a line.
class LineSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex>,
                       public LogWriter {
 public:
  LineSink(LogFormat format, LogFile file)
      : base_sink(std::make_unique<spdlog::pattern_formatter>(
            format == LogFormat::json ? kJsonPattern : kTextPattern,
            spdlog::pattern_time_type::utc)),
        format_(format),
        file_(std::move(file)) {}

  bool write(WallTime time, const LogRecord& record) override {
    send(*this, time, record.level,
         format_ == LogFormat::json
             ? json_members(record)
             : fmt::format("{:<5} {}", to_string(record.level), printable(record.message)));
    return line_written_;
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    if (torn_) {
      line.push_back('\n');  // End the line that a full disk cut short.
    }
    formatter_->format(message, line);
    line_written_ = write_all({line.data(), line.size()});
  }

  void flush_() override {}

  bool write_all(std::string_view rest) {
    const int descriptor = file_.descriptor();
    while (!rest.empty()) {
      if (const ssize_t count = ::write(descriptor, rest.data(), rest.size()); count > 0) {
        torn_ = rest[static_cast<std::size_t>(count) - 1] != '\n';
        rest.remove_prefix(static_cast<std::size_t>(count));
      } else if (count < 0 && errno == EAGAIN) {
        pollfd wanted{.fd = descriptor, .events = POLLOUT};
        ::poll(&wanted, 1, -1);
      } else if (count == 0 || errno != EINTR) {
        return false;
      }
    }
    return true;
  }

  LogFormat format_;
  LogFile file_;
  bool torn_ = false;
  bool line_written_ = false;
};

/// The prefix keeps our fields apart from the journal's own, whose ERRNO is positive.
std::string journal_field(std::string name, std::string_view value) {
  std::ranges::transform(name, name.begin(), [](char letter) {
    if (letter >= 'a' && letter <= 'z') {
      return static_cast<char>(letter - 'a' + 'A');
    }
    return letter >= '0' && letter <= '9' ? letter : '_';
  });
  return fmt::format("RPCRDMA_{}={}", name, printable(value));
}

/// spdlog's journal sink cannot carry fields, so libsystemd is called directly.
class JournalWriter final : public LogWriter {
 public:
  bool write(WallTime time, const LogRecord& record) override {
    // libsystemd reports success when there is no journal, and one may start after we do.
    if (::access(kJournalSocket, W_OK) != 0) {
      send(syslog_, time, record.level, printable(record.message));
      return true;
    }
    std::vector<std::string> fields{
        "MESSAGE=" + printable(record.message),
        fmt::format("PRIORITY={}", severity_of(record.level).syslog_priority),
        journal_field("event", record.event)};
    for (const auto& [name, value] : record.fields) {
      const auto* number = std::get_if<std::int64_t>(&value);
      fields.push_back(journal_field(
          name, number != nullptr ? std::to_string(*number) : std::get<std::string>(value)));
    }
    // journalctl matches whole values, and nobody knows a client's port.
    if (const std::string_view peer = text_field(record, "peer"); !peer.empty()) {
      fields.push_back(journal_field("peer_host", host_of(peer)));
    }
    std::vector<iovec> pieces;
    pieces.reserve(fields.size());
    for (std::string& field : fields) {
      pieces.push_back({field.data(), field.size()});
    }
    return ::sd_journal_sendv(pieces.data(), static_cast<int>(pieces.size())) == 0;
  }

 private:
  spdlog::sinks::syslog_sink_st syslog_{"", LOG_PID, LOG_DAEMON, /*enable_formatting=*/false};
};

/// Opens its file at the first record.
class LazyWriter final : public LogWriter {
 public:
  explicit LazyWriter(LogSettings settings) : settings_(std::move(settings)) {
    settings_.opens_later = false;
  }

  bool write(WallTime time, const LogRecord& record) override {
    if (!writer_) {
      auto opened = open_log_writer(settings_);
      writer_ = opened ? std::move(*opened) : std::make_unique<JournalWriter>();
    }
    return writer_->write(time, record);
  }

 private:
  LogSettings settings_;
  std::unique_ptr<LogWriter> writer_;
};

}  // namespace

Result<std::unique_ptr<LogWriter>> open_log_writer(const LogSettings& settings) {
  if (settings.opens_later) {
    return std::unique_ptr<LogWriter>(std::make_unique<LazyWriter>(settings));
  }
  if (settings.format == LogFormat::journal) {
    if (!settings.file.empty()) {
      return invalid_argument(
          "the journal takes no log file: use the text or json format with one");
    }
    return std::unique_ptr<LogWriter>(std::make_unique<JournalWriter>());
  }
  Result<LogFile> file = LogFile::open(settings.file);
  if (!file) {
    return file.error();
  }
  return std::unique_ptr<LogWriter>(std::make_unique<LineSink>(settings.format, std::move(*file)));
}

}  // namespace rpcrdma::control
