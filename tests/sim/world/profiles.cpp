#include <algorithm>
#include <array>
#include <stdexcept>

#include "../../standin/profiles.hpp"
#include "world/card.hpp"

namespace rpcrdma::sim {
namespace {

// The limits of each family of cards. Their other quirks lie below the Fabric interface.
constexpr Profile limits_of(const standin::CardProfile& card) {
  return {.name = card.name,
          .queue_depth = card.max_qp_wr,
          .send_sge = card.max_sge,
          .read_sge = card.max_sge_rd,
          .read_depth = card.max_rd_atom,
          .windows = card.windows == standin::Windows::working ? Profile::kUnlimited : 0,
          .send_with_invalidate = !card.fails_send_with_invalidate,
          .read_sink_needs_remote_write = card.link == standin::LinkLayer::iwarp};
}

// These are tighter than any card, or are faults that sites have met.
constexpr std::array kOtherProfiles{
    Profile{.name = "plain"},
    Profile{.name = "no_windows", .windows = 0},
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

constexpr auto kProfiles = [] {
  std::array<Profile, kOtherProfiles.size() + standin::kCardFamilies.size()> all;
  std::ranges::transform(standin::kCardFamilies, std::ranges::copy(kOtherProfiles, all.begin()).out,
                         limits_of);
  return all;
}();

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
