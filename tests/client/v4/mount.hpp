#pragma once

#include <gtest/gtest.h>

#include "client/connect/connect.hpp"
#include "server.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::client {

/// A protocol that has mounted a ScriptedV4Server over a real connection.
struct Version4Fixture : testing::Test {
  using Opcode = nfs::v4::Opcode;
  using Status = nfs::Status;

  template <typename Value>
  using Future = std::shared_ptr<std::optional<Value>>;

  Version4Fixture() {
    settings.port = server.listen(settings.host);
    settings.rpc.logger = log;
  }

  ~Version4Fixture() override {
    server.release();
    unmount();
    await([this] { return tasks.empty(); });
  }

  void await(const std::function<bool()>& done) {
    EXPECT_TRUE(test::run_until(*loop, done)) << log->transcript();
  }

  template <typename Value>
  Future<Value> begin(Async<Value> operation) {
    auto future = std::make_shared<std::optional<Value>>();
    tasks.spawn(store_result(std::move(operation), future));
    return future;
  }

  template <typename Value>
  Value finish(const Future<Value>& future) {
    await([&] { return future->has_value(); });
    return std::move(future->value());
  }

  template <typename Value>
  Value run(Async<Value> operation) {
    return finish(begin(std::move(operation)));
  }

  static Async<bool> ended(Async<void> operation) {
    co_await operation;
    co_return true;
  }

  Protocol& mount() {
    Result<RemoteExport> connected_export = run(connect_export(*loop, settings));
    EXPECT_TRUE(connected_export) << connected_export.error().message;
    remote = std::move(*connected_export);
    remote.protocol->lock_ops().on_lost_locks(
        [this](const FileHandle& file, std::string_view) { lost.push_back(file); });
    return *remote.protocol;
  }

  void unmount() {
    if (remote.protocol) {
      run(ended(remote.protocol->destroy_server_state()));
      remote.protocol->shut_down();
      remote.protocol.reset();
    }
  }

  Caller open(const FileHandle& file) {
    return {.open_state = *run(remote.protocol->open_ops().open(me, file, kMayRead | kMayWrite))};
  }

  AsyncResult<DataWritten> write(const Caller& caller, const FileHandle& file,
                                 Fence fence = nullptr) {
    return remote.protocol->data_ops().write(caller, file, 0, data, Stability::unstable,
                                             std::move(fence));
  }

  template <typename Value>
  static int error_of(const FileResult<Value>& outcome) {
    return outcome ? 0 : outcome.error().number;
  }

  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  TaskGroup tasks{*loop};
  ScriptedV4Server server{*loop};
  std::shared_ptr<test::RecordingLogger> log = std::make_shared<test::RecordingLogger>();
  ConnectSettings settings{.host = "127.0.0.1", .path = "/data", .transport = Transport::tcp};
  RemoteExport remote;
  std::vector<FileHandle> lost;
  const Caller me{};
  const FileHandle root = "data";
  const FileHandle a = "a";
  const FileHandle b = "b";
  const Buffer data = test::patterned(100, 1);

 private:
  template <typename Value>
  static Async<void> store_result(Async<Value> operation, Future<Value> future) {
    Value value = co_await operation;
    future->emplace(std::move(value));
  }
};

}  // namespace rpcrdma::client
