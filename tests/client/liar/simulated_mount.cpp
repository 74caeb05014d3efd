#include "liar/simulated_mount.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "lib/rpc/client/client_core.hpp"
#include "world/simulated_client.hpp"

namespace rpcrdma::liar {

SimulatedMount::SimulatedMount(client::NfsVersion version, Transport transport)
    : server(std::in_place, server_host, tuning),
      settings{.host = server_host.machine.name,
               .path = "/data",
               .transport = transport,
               .rpc = {.logger = log, .reply_timeout = std::chrono::seconds(2)},
               .versions = {version}} {
  server->listen(transport);
}

SimulatedMount::~SimulatedMount() {
  server->stop_lying();
  await([this] { return tasks.empty(); }, "an operation");
  if (files) {
    run(files->shutdown.run());
  }
  files.reset();
  remote.reset();
  server.reset();
  // A packet holds its end, so each must arrive or be given up.
  client_host.machine.sever_connections();
  world.run_for(std::chrono::minutes(1));
}

Result<void> SimulatedMount::mount() {
  const client::RpcEnvironment network{
      client_host.process,
      [this](const Url& url, ClientOptions options) -> std::unique_ptr<client::RpcClient> {
        return std::make_unique<sim::SimulatedClient>(client_host.environment(tuning), url,
                                                      std::move(options));
      }};
  Result<client::RemoteExport> connected_export = run(client::connect_export(network, settings));
  if (!connected_export) {
    return connected_export.error();
  }
  remote = std::move(*connected_export);
  cache.soft_timeout = client::total_timeout_of(settings.rpc);
  files.emplace(client_host.process, *remote->protocol, remote->root, cache, log,
                [] { return client::WallTime(std::chrono::hours(24)); });
  return {};
}

void SimulatedMount::await(const std::function<bool()>& done, const char* what) {
  if (!world.run_until(done, std::chrono::minutes(20))) {
    fmt::print(stderr, "{}{} never ends\n", log->transcript(), what);
    std::abort();
  }
}

}  // namespace rpcrdma::liar
