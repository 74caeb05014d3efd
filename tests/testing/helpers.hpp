#pragma once

// tests/testing has the helpers that all test programs share. They run on the test's thread, and
// use only the library's public headers.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rpcrdma/buffer.hpp"
#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::test {

/// Runs the loop until `done` holds. Returns false if `timeout` runs out, which only a hang does.
[[nodiscard]] bool run_until(EventLoop& loop, const std::function<bool()>& done,
                             Duration timeout = std::chrono::seconds(60));

/// Bytes that depend on the seed and on their offset, so that any shift or swap shows.
Buffer patterned(std::size_t size, std::uint64_t seed);

bool same_bytes(std::span<const std::byte> left, std::span<const std::byte> right);

/// Keeps every record.
class RecordingLogger final : public Logger {
 public:
  void write(LogRecord record) override;
  std::vector<LogRecord> records(std::string_view event) const;

  /// One record a line, for failure messages.
  std::string transcript() const;

 private:
  mutable std::mutex mutex_;
  std::vector<LogRecord> records_;
};

/// A field's value as text, or "" if the record has no such field.
std::string field(const LogRecord& record, std::string_view name);

/// Moves this thread to a network with only loopback, where every port is free. It needs root.
[[nodiscard]] bool enter_private_network();

/// A new directory under TMPDIR, removed with all that is in it.
class ScratchDirectory {
 public:
  ScratchDirectory();
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace rpcrdma::test
