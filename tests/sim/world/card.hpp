#pragma once

// Makes any fabric, simulated or real, behave like a given card: it claims that card's limits,
// notes every request that oversteps them, and fails in the ways that a test asks for.

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/fabric/fabric.hpp"

namespace rpcrdma::sim {

/// Each limit applies only where it is tighter than the device's own.
struct Profile {
  static constexpr std::uint32_t kUnlimited = std::numeric_limits<std::uint32_t>::max();

  std::string_view name = "plain";
  std::uint32_t queue_depth = kUnlimited;
  std::uint32_t send_sge = kUnlimited;
  std::uint32_t read_sge = kUnlimited;
  std::uint32_t transfer_size = kUnlimited;
  std::uint32_t read_depth = kUnlimited;
  std::uint32_t regions = kUnlimited;
  std::uint32_t windows = kUnlimited;  ///< On one connection. With 0, it claims none.
  bool send_with_invalidate = true;
  bool read_sink_needs_remote_write = false;
  bool repeats_mw_operations = false;

  bool fails_binds = false;    ///< Each completes in error, though it claims windows.
  bool refuses_binds = false;  ///< With EINVAL, though it claims windows.
  bool refuses_reads = false;  ///< With ENOMEM, for ever.
};

std::span<const Profile> profiles();
const Profile& profile(std::string_view name);

struct Card {
  Profile profile;
  std::size_t lockable_bytes = std::numeric_limits<std::size_t>::max();
  bool shows_only_completions = false;  ///< Reports no progress within a WR, like a real device.

  bool has_slow_commands = false;  ///< Registrations end on a later turn, as on a real device.

  /// These return an errno value, or 0 to let the verb through. `outstanding` counts the WRs that
  /// are posted on that connection and have not completed.
  std::function<int(const fabric::WorkRequest& wr, std::size_t outstanding)> refuse_post;
  std::function<int(std::size_t size)> refuse_registration;

  /// The WR is taken, and completes in error.
  std::function<bool(const fabric::WorkRequest& wr)> fail_completion;

  /// The WR is taken, and neither it nor any after it ever completes.
  std::function<bool(const fabric::WorkRequest& wr)> swallow_work;

  /// The attempt is taken, and no event ever comes of it.
  std::function<bool()> swallow_connect;

  std::vector<std::string> violations;
  std::map<fabric::Opcode, std::size_t> posted;
  std::size_t refusals = 0;
  std::size_t registrations = 0;
  std::size_t regions_alive = 0;
  std::size_t bytes_locked = 0;
};

/// The card must outlive the fabric and all that comes from it.
std::unique_ptr<fabric::Fabric> fit_card(Card& card, Scheduler& scheduler,
                                         std::unique_ptr<fabric::Fabric> real);

}  // namespace rpcrdma::sim
