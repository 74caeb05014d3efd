#include "server/config/sizing.hpp"

#include <unistd.h>

#include <algorithm>

#include "support/descriptor_shares.hpp"
#include "support/processors.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

constexpr std::size_t kMostDefaultThreads = 64;

/// A loop takes two descriptors, and more for a card, from the sixteenth that is the daemon's own.
constexpr std::size_t kLimitPerThread = 128;

/// One connection may hold three eighths of its thread's share, which is then 48 full transfers.
constexpr std::size_t kDefaultBudgetPerThread = std::size_t{128} << 20;

}  // namespace

Machine Machine::here() {
  return {
      usable_processor_count(allowed_processors()),
      usable_memory(static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE))),
      descriptor_shares().all};
}

ServerOptions sized_for_machine(const Settings& settings, const Machine& machine) {
  ServerOptions options = settings.server;
  const std::size_t most =
      std::clamp<std::size_t>(machine.descriptors / kLimitPerThread, 1, kMostDefaultThreads);
  options.threads = settings.threads.value_or(std::min(machine.processors, most));
  options.memory_budget = settings.memory_budget.value_or(
      std::max(options.memory_budget,
               std::min(options.threads * kDefaultBudgetPerThread, machine.memory / 16)));
  return options;
}

}  // namespace rpcrdma::rpcrdmad
