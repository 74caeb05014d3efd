#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>

#include "client/fs/file_system.hpp"
#include "fake_server.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::client {

using namespace std::chrono_literals;

inline constexpr std::size_t kBlock = FakeServer::kTransferSize;
inline constexpr std::size_t kBudget = 16 * kBlock;

inline std::string text_of(const Buffer& data) {
  return {reinterpret_cast<const char*>(data.data()), data.size()};
}
inline std::string pattern(std::size_t size, std::uint64_t seed = 0) {
  return text_of(test::patterned(size, seed));
}

template <typename Value>
int error_of(const FileResult<Value>& outcome) {
  return outcome ? 0 : outcome.error().number;
}

template <typename Value>
Async<void> keep_result(Async<Value> operation, std::shared_ptr<std::optional<Value>> result) {
  Value value = co_await operation;
  result->emplace(std::move(value));
}

/// A file system on the fake server, driven one operation at a time.
struct Mount {
  explicit Mount(std::uint64_t seed = 1, std::optional<Duration> soft_timeout = std::nullopt)
      : Mount({.write_behind_size = kBudget, .soft_timeout = soft_timeout}, seed) {}
  explicit Mount(const CacheSettings& settings, std::uint64_t seed = 1)
      : server(clock, seed),
        files(clock, server, server.root(), settings, log, [this] { return time_of_day; }) {}

  ~Mount() {
    files.shutdown.limit_wait(1s);
    run(files.shutdown.run());
    EXPECT_TRUE(clock.run_until([this] { return server.quiet() && tasks.empty(); }));
  }

  template <typename Value>
  std::shared_ptr<std::optional<Value>> begin(Async<Value> operation) {
    auto result = std::make_shared<std::optional<Value>>();
    tasks.spawn(keep_result(std::move(operation), result));
    return result;
  }

  template <typename Value>
  Value finish(const std::shared_ptr<std::optional<Value>>& result) {
    EXPECT_TRUE(clock.run_until([&] { return result->has_value(); })) << "it hangs";
    return std::move(result->value());
  }

  template <typename Value>
  Value run(Async<Value> operation) {
    return finish(begin(std::move(operation)));
  }

  OpenFilePtr create(std::string_view name) {
    return *run(files.opener.create(me, top, name, 0644, O_RDWR));
  }
  AsyncResult<void> writing(OpenFile& file, std::uint64_t offset, std::string_view text,
                            Interruption* interruption = nullptr,
                            Stability stability = Stability::unstable) {
    return files.writer.write(interruption, file, offset,
                              Buffer::copy_of(std::as_bytes(std::span(text))), stability);
  }
  void write(OpenFile& file, std::uint64_t offset, std::string_view text) {
    EXPECT_TRUE(run(writing(file, offset, text)));
  }
  std::string read(OpenFile& file, std::uint64_t offset, std::size_t size) {
    return text_of(*run(files.reader.read(nullptr, file, offset, size)));
  }
  int sync(OpenFile& file) { return error_of(run(fsync_file(nullptr, file))); }
  void close(OpenFilePtr file) {
    files.opener.release(std::move(file));
    clock.run_for(1s);
  }

  FakeClock clock;
  WallTime time_of_day{24h};  ///< The fake server dates every change to the epoch.
  FakeServer server;
  std::shared_ptr<test::RecordingLogger> log = std::make_shared<test::RecordingLogger>();
  FileSystem files;
  Inode& top = *files.inodes.root();
  TaskGroup tasks{clock};
  Caller me;
};

}  // namespace rpcrdma::client
