#pragma once

#include <gtest/gtest.h>

#include "client/attach/connect.hpp"
#include "server.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::client {

/// A protocol that is attached to a ScriptedV4Server over a real connection.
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
    tasks.spawn(fulfil(std::move(operation), future));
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
    Result<Attachment> attached = run(attach(*loop, settings));
    EXPECT_TRUE(attached) << attached.error().message;
    attachment = std::move(*attached);
    attachment.protocol->on_lost_locks(
        [this](const Handle& file, std::string_view) { lost.push_back(file); });
    return *attachment.protocol;
  }

  void unmount() {
    if (attachment.protocol) {
      run(ended(attachment.protocol->say_goodbye()));
      attachment.protocol->shut_down();
      attachment.protocol.reset();
    }
  }

  Caller open(const Handle& file) {
    return {.open_state = *run(attachment.protocol->open(me, file, kMayRead | kMayWrite))};
  }

  Pending<DataWritten> write(const Caller& caller, const Handle& file, Fence fence = nullptr) {
    return attachment.protocol->write(caller, file, 0, data, Stability::unstable, std::move(fence));
  }

  template <typename Value>
  static int error_of(const Outcome<Value>& outcome) {
    return outcome ? 0 : outcome.error().number;
  }

  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  TaskGroup tasks{*loop};
  ScriptedV4Server server{*loop};
  std::shared_ptr<test::RecordingLogger> log = std::make_shared<test::RecordingLogger>();
  ConnectSettings settings{.host = "127.0.0.1", .path = "/data", .transport = Transport::tcp};
  Attachment attachment;
  std::vector<Handle> lost;
  const Caller me{};
  const Handle root = "data";
  const Handle a = "a";
  const Handle b = "b";
  const Buffer data = test::patterned(100, 1);

 private:
  template <typename Value>
  static Async<void> fulfil(Async<Value> operation, Future<Value> future) {
    Value value = co_await operation;
    future->emplace(std::move(value));
  }
};

}  // namespace rpcrdma::client
