#include "world/testbed.hpp"

#include <algorithm>
#include <cstdlib>

namespace rpcrdma::sim {

std::ostream& operator<<(std::ostream& out, const TestBackend& backend) {
  return out << (backend.address.empty() ? "simulated_" : "real_") << to_string(backend.transport);
}

std::vector<TestBackend> rdma_backends() {
  std::vector<TestBackend> backends{{Transport::rdma}, {Transport::softrdma, "127.0.0.1"}};
  if (const char* address = std::getenv("RPCRDMA_TEST_RDMA_ADDRESS")) {
    backends.push_back({Transport::rdma, address});
  }
  return backends;
}

std::vector<TestBackend> simulated_backends() {
  return {{Transport::rdma}, {Transport::softrdma}, {Transport::tcp}};
}

Testbed::Testbed(TestBackend where, std::uint64_t seed)
    : backend(std::move(where)),
      cluster(seed),
      loop(backend.address.empty() ? nullptr : *EventLoop::create()),
      url{backend.transport, loop ? backend.address : server_host.machine.name, 0} {}

Testbed::~Testbed() {
  destroy_clients();
  if (server) {
    kill_server();
  }
  if (loop) {
    loop.reset();
  } else {
    client_host.process.thaw();
    // A packet holds its end, and would wait for ever at a cable that the test left cut.
    client_host.machine.sever_connections();
    cluster.world.run_for(std::chrono::minutes(1));
  }
}

Scheduler& Testbed::scheduler(Host& host) {
  return loop ? static_cast<Scheduler&>(*loop) : host.process;
}

rpc::Environment Testbed::environment(Host& host) {
  if (!loop) {
    return host.environment(tuning);
  }
  rpc::Environment real = rpc::Environment::real(*loop);
  real.soft_fabric = fit_card(host.card, *loop, std::move(real.soft_fabric));
  real.verbs_fabric = fit_card(host.card, *loop, std::move(real.verbs_fabric));
  real.tuning = tuning;
  return real;
}

bool Testbed::run_until(const std::function<bool()>& done, Duration timeout) {
  return loop ? test::run_until(*loop, done, timeout) : cluster.world.run_until(done, timeout);
}

void Testbed::start_server(ServerOptions options) {
  options.logger = server_log;
  service = std::make_unique<TestService>(scheduler(server_host));
  auto others = server_host.further_environments(options.threads, tuning);
  server = std::make_unique<rpc::ServerCore>(environment(server_host), std::move(options),
                                             std::move(others));
  server->serve(service->program());
  url.port = server->listen({url.transport, loop ? url.host : "0.0.0.0", url.port})->url.port;
}

void Testbed::kill_server() {
  server_host.thaw();
  rpc::ServerCore::dispose(std::move(server));
  std::ranges::move(service->violations, std::back_inserter(violations_));
  service.reset();
}

rpc::ClientCore& Testbed::add_client(ClientOptions options) {
  options.logger = client_log;
  return *clients_.emplace_back(
      std::make_unique<rpc::ClientCore>(environment(client_host), url, std::move(options)));
}

void Testbed::destroy_clients() {
  for (auto& client : std::exchange(clients_, {})) {
    rpc::ClientCore::dispose(std::move(client));
  }
}

Testbed::CallResult& Testbed::send(rpc::ClientCore& client, TestCall test_call,
                                   const std::function<void(Call&)>& adjust) {
  test_call.id = static_cast<std::uint32_t>(outcomes.size());
  CallResult& outcome = outcomes.emplace_back(CallResult{test_call});
  Call call = test_call.to_call();
  if (adjust) {
    adjust(call);
  }
  ++unended_;
  outcome.id = client.call(std::move(call), [this, &outcome](const Result<Reply>& reply) {
    --unended_;
    outcome.ended = true;
    outcome.resent = reply && reply->resent;
    if (!reply) {
      outcome.error = reply.error();
    } else if (!outcome.test_call.is_answered_by(reply->results)) {
      violations_.push_back("wrong bytes for call " + std::to_string(outcome.test_call.id));
    }
  });
  return outcome;
}

std::string Testbed::finish(bool errors_expected) {
  const Duration timeout = loop ? std::chrono::minutes(3) : std::chrono::minutes(30);
  std::string problems = run_until([this] { return unended_ == 0; }, timeout) ? "" : "it hangs\n";
  const auto add = [&](const std::vector<std::string>& list) {
    for (const std::string& problem : list) {
      problems += problem + "\n";
    }
  };
  add(violations_);
  add(service ? service->violations : std::vector<std::string>());
  add(cluster.world.violations());
  add(server_host.card.violations);
  add(client_host.card.violations);
  for (const CallResult& outcome : outcomes) {
    if (outcome.error && !errors_expected) {
      problems += outcome.error->message + "\n";
    }
  }
  return problems.empty() ? "" : problems + client_log->transcript() + server_log->transcript();
}

bool Testbed::comes_to_rest() {
  return run_until([this] {
    const ServerStatus served = server->status();
    return is_at_rest(served.connections, served.memory) &&
           std::ranges::all_of(clients_, [](const auto& client) {
             const ClientStatus status = client->status();
             return is_at_rest(status.connections, status.memory);
           });
  });
}

bool is_at_rest(const std::vector<ConnectionStatus>& connections, const MemoryStatus& memory) {
  return memory.in_use == 0 && std::ranges::all_of(connections, [](const auto& connection) {
           return connection.in_flight == 0 &&
                  std::ranges::all_of(connection.waits,
                                      [](const WaitStatus& wait) { return wait.waiting == 0; });
         });
}

std::uint64_t waits_for(const ConnectionStatus& connection, std::string_view shortage) {
  const auto found = std::ranges::find(connection.waits, shortage, &WaitStatus::name);
  return found == connection.waits.end() ? 0 : found->total;
}

}  // namespace rpcrdma::sim
