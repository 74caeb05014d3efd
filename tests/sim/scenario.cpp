#include "scenario.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "testing/helpers.hpp"

namespace rpcrdma::sim {
namespace {

using namespace std::chrono_literals;

void print(World& world, const std::string& who, const std::string& what) {
  const std::chrono::duration<double> now = world.now().time_since_epoch();
  fmt::print("{:.6f} {:8} {}\n", now.count(), who, what);
}

}  // namespace

void CheckingLogger::write(LogRecord record) {
  if (verbose_) {
    print(world_, name_, record.message);
  }
  if (test::field(record, "reason") == to_string(Reason::protocol_error)) {
    world_.violation(name_ + ": " + record.message);
  }
}

Scenario::Scenario(std::uint64_t seed, std::size_t server_loops, bool verbose)
    : cluster(seed),
      server_host(cluster, "server"),
      verbose_(verbose),
      server_loops_(server_loops) {
  choose_conditions();
  start_server();
  add_caller("alpha");
  if (random().chance(30)) {
    add_caller("beta");
  }
}

void Scenario::note(const std::string& event) {
  if (verbose_) {
    print(world(), "", event);
  }
}

void Scenario::choose_conditions() {
  using enum Transport;
  url.transport = random().pick(std::array{rdma, rdma, rdma, rdma, softrdma, tcp});
  url.host = server_host.machine.name;
  url.port = default_port(url.transport);

  cluster.latency = random().pick(std::array<Duration, 4>{10us, 100us, 2ms, 30ms});
  cluster.completion_delay = random().pick(std::array<Duration, 3>{0ms, 5ms, 300ms});
  cluster.socket_buffer = random().pick(std::array{1500U, 8192U, 65536U});
  cluster.audit_credits = true;

  tuning = {.inline_size = random().pick(std::array{1024U, 1024U, 4096U}),
            .rdma_credits = random().between(1, 8),
            .tcp_slots = random().between(1, 8),
            .reverse_credits = 1,
            .initial_credits = random().between(1, 2),
            .send_queue_depth = random().pick(std::array{2U, 5U, 64U}),
            .read_depth = random().between(1, 4),
            .slab_size = kSlabSize};
  server_budget_ = kSlabSize * random().pick(std::array{4U, 6U, 32U});
  server_host.machine.is_iwarp = url.transport == rdma && random().chance(20);
  server_host.card.profile = random().pick(profiles());
  // Without windows, a server's self test invalidates a key that is none, which is a violation
  // here.
  server_host.card.has_slow_commands = random().chance(50) && server_host.card.profile.windows > 0;
  calls_may_fail_alone = server_host.card.profile.refuses_reads && url.transport != tcp;
  hands_over_ = random().chance(70);
  has_several_paths = random().chance(50);
  if (has_several_paths) {
    server_host.machine.aliases = {server_host.machine.second_address()};
    server_budget_ += 4 * kSlabSize;  // Or it may have no room for the path that a call waits for.
    server_host.is_ours = random().chance(70);
    note(server_host.is_ours ? "the server is ours" : "the server answers no introduction");
  }
  tuning.least_budget_per_loop = server_budget_;
  note(fmt::format("the server has {} loops", server_loops_));
  note(fmt::format("{}{}, server's card {}, {} credits, inline {}, send queue {}, budget {}",
                   url.to_string(), server_host.machine.is_iwarp ? " on iWARP" : "",
                   server_host.card.profile.name, tuning.rdma_credits, tuning.inline_size,
                   tuning.send_queue_depth, server_budget_));
}

void Scenario::add_caller(const std::string& name) {
  using enum MemoryRegistration;
  ClientNode& caller = callers.emplace_back(ClientNode{.host = {cluster, name}});
  caller.host.machine.is_iwarp = server_host.machine.is_iwarp;
  const Profile& card = caller.host.card.profile = random().pick(profiles());
  caller.host.card.has_slow_commands = random().chance(50);
  const bool has_memory_windows = card.windows > 0 && !card.fails_binds && !card.refuses_binds;

  // Only on iWARP may the reply timeout be what notices a fault. Elsewhere it is either out of the
  // way, so that it rescues nothing, or so short that it interferes.
  const Duration long_timeout = caller.host.machine.is_iwarp ? 20s : 1h;
  ClientOptions options{.logger = std::make_shared<CheckingLogger>(world(), name, verbose_),
                        .memory_registration = random().pick(std::array{
                            automatic, has_memory_windows ? windows : automatic, pool, per_call}),
                        .memory_budget = kSlabSize * random().pick(std::array{3U, 4U, 32U}),
                        .reply_timeout = random().chance(85) ? long_timeout : 2s,
                        .idle_timeout = random().chance(80) ? 5min : 1s};
  note(fmt::format("{}: card {}, memreg {}, budget {}", name, card.name,
                   to_string(options.memory_registration), options.memory_budget));
  if (has_several_paths) {
    choose_paths(options);
  }
  caller.core =
      std::make_unique<rpc::ClientCore>(caller.host.environment(tuning), url, std::move(options));
}

void Scenario::choose_paths(ClientOptions& options) {
  const Machine& machine = server_host.machine;
  options.connections = random().between(1, 4);
  if (url.transport != Transport::tcp && random().chance(50)) {
    options.fallback_port = default_port(Transport::tcp);
  }
  if (random().chance(50)) {
    options.hosts = {machine.address.host(), machine.second_address().host()};
  } else if (options.connections == 1) {
    // Asked to reconnect, a lone path tries the name's other address, where the server's DRC does
    // not know it.
    options.hosts = {machine.address.host()};
  }
  options.memory_budget *= std::max(options.connections, 2U);
  if (random().chance(30)) {
    options.vet_connection = [this, &process = callers.back().host.process, rejections = 3](
                                 const ConnectionStatus&,
                                 Function<void(Result<void>)> verdict) mutable {
      const bool is_fit = random().chance(80) || --rejections < 0;
      world().after(
          random().any_scale(1s), [&process, is_fit, tell = std::move(verdict)]() mutable {
            process.post([is_fit, tell_now = std::move(tell)] {
              tell_now(is_fit ? Result<void>() : Error{ErrorCode::denied, EACCES, "it is unfit"});
            });
          });
    };
  }
  note(fmt::format("{} connections, {} hosts{}{}", options.connections, options.hosts.size(),
                   options.fallback_port ? ", fallback" : "",
                   options.vet_connection ? ", vetted" : ""));
}

void Scenario::start_server() {
  service_ = std::make_unique<TestService>(server_host.process);
  service_->on_start = [this](const TestCall& test_call) {
    if (recorded_calls_.contains(test_call.id)) {
      world().violation(fmt::format("call {} ran again after a hand-over", test_call.id));
    }
    on_call_start(test_call);
  };
  auto others = server_host.further_environments(server_loops_, tuning);
  server = std::make_unique<rpc::ServerCore>(
      server_host.environment(tuning),
      ServerOptions{.logger = std::make_shared<CheckingLogger>(world(), "server", verbose_),
                    .memory_budget = server_budget_ * server_loops_},
      std::move(others));
  server->serve(service_->program());
  if (hands_over_) {
    take_over_replies();
  }
  if (const auto listener = server->listen({url.transport, "0.0.0.0", url.port}); !listener) {
    world().violation(listener.error().message);
  }
  if (has_several_paths && url.transport != Transport::tcp) {
    (void)server->listen({Transport::tcp, "0.0.0.0", default_port(Transport::tcp)});
  }
}

void Scenario::take_over_replies() {
  const std::vector<std::span<const std::byte>> earlier(records_.begin(), records_.end());
  const RestoredReplies found =
      server->record_replies(earlier, [this](std::size_t slot, std::span<const std::byte> record) {
        records_.resize(std::max(records_.size(), slot + 1));
        records_[slot].assign(record.begin(), record.end());
      });
  note(fmt::format("server: {} replies taken over", found.restored));
  if (found.unreadable > 0) {
    world().violation("the server cannot read what its predecessor recorded");
  }
  service_->on_answer = [this](const TestCall& test_call) {
    if (test_call.run_once) {
      recorded_calls_.insert(test_call.id);
    }
  };
}

void Scenario::lose_records() {
  records_.clear();
  recorded_calls_.clear();
}

void Scenario::kill_server() {
  server_host.thaw();
  rpc::ServerCore::dispose(std::move(server));
  for (std::string& problem : service_->violations) {
    world().violation(std::move(problem));
  }
  service_.reset();
}

void Scenario::tear_down() {
  for (ClientNode& caller : callers) {
    caller.host.process.thaw();
    rpc::ClientCore::dispose(std::move(caller.core));
  }
  // On iWARP only the idle timer finds a client that has vanished.
  for (const TimePoint limit = world().now() + (server_host.machine.is_iwarp ? 13min : 1min);
       server && !server->status().connections.empty(); world().run_for(1s)) {
    if (world().now() > limit) {
      world().violation("the server keeps the connection of a client that has gone");
      break;
    }
  }
  if (server) {
    kill_server();
  }
  world().run_for(1min);
  audit(server_host);
  for (const ClientNode& caller : callers) {
    audit(caller.host);
  }
  if (cluster.objects_alive != 0) {
    world().violation(fmt::format("{} objects of the fabric leaked", cluster.objects_alive));
  }
}

void Scenario::audit(const Host& host) {
  for (const std::string& overstep : host.card.violations) {
    world().violation(host.machine.name + " " + overstep);
  }
  if (std::ranges::any_of(host.loops, &Process::armed_timers) || host.card.regions_alive > 0) {
    world().violation(host.machine.name + " leaked a timer or a region");
  }
}

}  // namespace rpcrdma::sim
