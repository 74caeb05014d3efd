#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "client/connect/connect.hpp"
#include "client/fs/file_system.hpp"
#include "liar/lying_server.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::liar {

/// The whole client, less FUSE, and a lying server, each on a simulated machine.
class SimulatedMount {
 public:
  template <typename Value>
  using Future = std::shared_ptr<std::optional<Value>>;

  SimulatedMount(client::NfsVersion version, Transport transport);
  SimulatedMount(const SimulatedMount&) = delete;
  SimulatedMount& operator=(const SimulatedMount&) = delete;

  /// Every file must have been released, and every inode and listing dropped.
  ~SimulatedMount();

  /// It makes `files`, from `settings` and `cache`.
  Result<void> mount();

  /// Stops the process if `done` never holds, since nothing could then be taken down in order.
  void await(const std::function<bool()>& done, const char* what);

  template <typename Value>
  Future<Value> begin(client::Async<Value> operation) {
    auto future = std::make_shared<std::optional<Value>>();
    tasks.spawn(store_result(std::move(operation), future));
    return future;
  }

  template <typename Value>
  Value finish(const Future<Value>& future) {
    await([&] { return future->has_value(); }, "an operation");
    return std::move(**future);
  }

  template <typename Value>
  Value run(client::Async<Value> operation) {
    return finish(begin(std::move(operation)));
  }

  sim::Cluster cluster{1};
  sim::World& world = cluster.world;
  sim::Host server_host{cluster, "server"};
  sim::Host client_host{cluster, "client"};
  const transport::Tuning tuning{.slab_size = std::size_t{128} << 10};
  std::optional<LyingServer> server;
  std::shared_ptr<test::RecordingLogger> log = std::make_shared<test::RecordingLogger>();
  client::ConnectSettings settings;
  client::CacheSettings cache;
  client::TaskGroup tasks{client_host.process};
  std::optional<client::RemoteExport> remote;
  std::optional<client::FileSystem> files;

 private:
  template <typename Value>
  static client::Async<void> store_result(client::Async<Value> operation, Future<Value> future) {
    Value value = co_await operation;
    future->emplace(std::move(value));
  }
};

}  // namespace rpcrdma::liar
