// Runs the production transport and RPC code through seeded faults. See docs/dev/testing.md.
//
//   simulate FIRST COUNT   COUNT seeds, each a different scenario, workload and set of faults
//   simulate SEED          one seed, with every fault, call and log record shown
//
// Every fourth seed gives the server several loops. SERVER_LOOPS in the environment sets how many,
// for all seeds.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

#include "fault_injector.hpp"
#include "workload.hpp"
#include "world/testbed.hpp"

namespace rpcrdma::sim {
namespace {

using namespace std::chrono_literals;

/// Every so many seeds run twice, to prove that a seed replays exactly.
constexpr std::uint64_t kReplayPeriod = 50;
constexpr int kFailuresShown = 10;

bool has_come_to_rest(const Scenario& scenario) {
  const ServerStatus server = scenario.server->status();
  return is_at_rest(server.connections, server.memory) && server.listeners.front().listening &&
         std::ranges::all_of(scenario.callers, [](const Scenario::ClientNode& caller) {
           const ClientStatus client = caller.core->status();
           return client.waiting == 0 && is_at_rest(client.connections, client.memory);
         });
}

/// Every path that failed has finished its probation, and no client is on its fallback.
bool has_healed(const Scenario& scenario) {
  return std::ranges::all_of(scenario.callers, [](const Scenario::ClientNode& caller) {
    const ClientStatus client = caller.core->status();
    const auto is_well = [](const ConnectionStatus& path) {
      return path.state == ConnectionState::idle ||
             (path.state == ConnectionState::connected && path.use == PathUse::active);
    };
    // An idle client looks at RDMA again with its next call.
    const bool is_idle = std::ranges::any_of(client.connections, [](const ConnectionStatus& path) {
      return path.state == ConnectionState::idle && path.transport != Transport::tcp;
    });
    return std::ranges::all_of(client.connections, is_well) && (!client.on_fallback || is_idle);
  });
}

struct RunResult {
  std::vector<std::string> violations;
  std::uint64_t history = 0;
};

std::size_t server_loops_for(std::uint64_t seed) {
  if (const char* chosen = std::getenv("SERVER_LOOPS")) {
    return std::stoul(chosen);
  }
  return seed % 4 == 3 ? std::array{2U, 3U, 16U}[seed / 4 % 3] : 1;
}

RunResult run(std::uint64_t seed, bool verbose) {
  Scenario scenario(seed, server_loops_for(seed), verbose);
  World& world = scenario.world();
  const Duration span =
      scenario.random().pick(std::array<Duration, 3>{30 * scenario.cluster.latency, 300ms, 10s});
  Workload workload(scenario, span);
  FaultInjector faults(scenario, span);
  if (!world.run_until([&] { return faults.is_over(); }, 1h)) {
    world.violation("the server never finished stopping");
  }

  // Finding a poison call takes many connections, and iWARP leaves a silent path to timeouts.
  const Duration timeout =
      workload.has_poison() || scenario.server_host.machine.is_iwarp ? 30min : 2min;
  (void)world.run_until([&] { return workload.is_finished(); }, timeout);
  workload.check_all_ended();
  for (const TimePoint limit = world.now() + timeout;
       world.violations().empty() && !has_come_to_rest(scenario); world.run_for(500ms)) {
    if (world.now() > limit) {
      world.violation("a queue, a call or some memory is still held when all work is done");
    }
  }
  for (const TimePoint limit = world.now() + 30min;
       scenario.has_several_paths && world.violations().empty() && !has_healed(scenario);
       world.run_for(5s)) {
    if (world.now() > limit) {
      world.violation("a path never finished its probation");
    }
  }
  scenario.tear_down();
  return {world.violations(), world.history()};
}

std::uint64_t current_seed = 0;

void name_the_seed(int signal) {
  fmt::print(stderr, "seed {} crashed\n", current_seed);
  (void)std::signal(signal, SIG_DFL);
  (void)std::raise(signal);
}

int run_seeds(std::uint64_t first, std::uint64_t count, bool verbose) {
  int failures = 0;
  for (current_seed = first; current_seed < first + count; ++current_seed) {
    RunResult result = run(current_seed, verbose);
    if (current_seed % kReplayPeriod == 0 && run(current_seed, false).history != result.history) {
      result.violations.emplace_back("it went differently the second time");
    }
    if (!result.violations.empty() && ++failures <= kFailuresShown) {
      result.violations.resize(verbose ? result.violations.size() : 1);
      for (const std::string& violation : result.violations) {
        fmt::print("seed {}: {}\n", current_seed, violation);
      }
    }
  }
  fmt::print("{} of {} seeds failed\n", failures, count);
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace rpcrdma::sim

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    fmt::print(stderr, "usage: simulate FIRST COUNT | simulate SEED\n");
    return 2;
  }
  (void)std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (const int signal : {SIGABRT, SIGSEGV}) {
    (void)std::signal(signal, rpcrdma::sim::name_the_seed);
  }
  return rpcrdma::sim::run_seeds(std::stoull(argv[1]), argc == 3 ? std::stoull(argv[2]) : 1,
                                 argc == 2);
}
