// A phase runs some workloads together, in a new directory and with new processes.
#pragma once

#include <optional>

#include "workloads.hpp"

namespace checker {

using Checks = std::array<uint64_t, kPromiseCount>;

double seconds_run();

// Adds to `checks`, and returns the promise that was broken, if any. The directory is then kept.
std::optional<Promise> run_phase(const Options& options, std::string_view name, uint64_t seed,
                                 const std::vector<const Workload*>& workloads, Checks& checks);

}  // namespace checker
