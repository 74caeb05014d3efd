#include <algorithm>
#include <array>
#include <stdexcept>

#include "world/card.hpp"

namespace rpcrdma::sim {
namespace {

// The first few are limits that the providers in rdma-core and their kernel drivers report. The
// rest are tighter than any card, or are faults that sites have met.
constexpr std::array kProfiles{
    Profile{.name = "plain"},
    Profile{.name = "no_windows", .windows = 0},
    Profile{.name = "one_read_segment", .read_sge = 1},
    Profile{.name = "iwarp_card",
            .send_sge = 4,
            .read_sge = 1,
            .read_depth = 8,
            .read_sink_needs_remote_write = true},
    Profile{.name = "soft_roce", .repeats_mw_operations = true},
    Profile{.name = "three_segments", .send_sge = 3, .read_sge = 3},
    Profile{.name = "no_remote_invalidation", .send_with_invalidate = false},
    Profile{.name = "queue_of_16", .queue_depth = 16},
    Profile{.name = "cramped",
            .queue_depth = 4,
            .send_sge = 1,
            .read_sge = 1,
            .transfer_size = 2048,
            .read_depth = 1,
            .windows = 1},
    Profile{.name = "fails_binds", .fails_binds = true},
    Profile{.name = "refuses_binds", .refuses_binds = true},
    Profile{.name = "refuses_reads", .refuses_reads = true},
};

}  // namespace

std::span<const Profile> profiles() { return kProfiles; }

const Profile& profile(std::string_view name) {
  const auto* found = std::ranges::find(kProfiles, name, &Profile::name);
  if (found == kProfiles.end()) {
    throw std::invalid_argument("no such profile: " + std::string(name));
  }
  return *found;
}

}  // namespace rpcrdma::sim
