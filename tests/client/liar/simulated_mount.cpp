#include "liar/scene.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "lib/rpc/client/client_core.hpp"
#include "world/simulated_client.hpp"

namespace rpcrdma::liar {

Scene::Scene(client::NfsVersion version, Transport transport)
    : server(std::in_place, server_host, tuning),
      settings{.host = server_host.machine.name,
               .path = "/data",
               .transport = transport,
               .rpc = {.logger = log, .reply_timeout = std::chrono::seconds(2)},
               .versions = {version}} {
  server->listen(transport);
}

Scene::~Scene() {
  server->repent();
  await([this] { return tasks.empty(); }, "an operation");
  if (files) {
    run(files->shut_down());
  }
  files.reset();
  attachment.reset();
  server.reset();
  // A packet holds its end, so each must arrive or be given up.
  client_host.machine.sever_connections();
  world.run_for(std::chrono::minutes(1));
}

Result<void> Scene::mount() {
  const client::Network network{
      client_host.process,
      [this](const Url& url, ClientOptions options) -> std::unique_ptr<client::RpcClient> {
        return std::make_unique<sim::SimulatedClient>(client_host.environment(tuning), url,
                                                      std::move(options));
      }};
  Result<client::Attachment> attached = run(client::attach(network, settings));
  if (!attached) {
    return attached.error();
  }
  attachment = std::move(*attached);
  cache.fence_patience = client::patience_of(settings.rpc);
  files.emplace(client_host.process, *attachment->protocol, attachment->root, cache, log,
                [] { return client::WallTime(std::chrono::hours(24)); });
  return {};
}

void Scene::await(const std::function<bool()>& done, const char* what) {
  if (!world.run_until(done, std::chrono::minutes(20))) {
    fmt::print(stderr, "{}{} never ends\n", log->transcript(), what);
    std::abort();
  }
}

}  // namespace rpcrdma::liar
