#pragma once

#include <cstdint>

#include "admin/doctor/finding.hpp"
#include "admin/doctor/transfer_target.hpp"

namespace rpcrdma::diagnosis {

/// Small transfers travel inline. Large ones need RDMA Reads or Writes.
enum class Bulk : std::uint8_t { small, large };

/// Moves a few sizes, smallest first. If one fails, it makes further transfers to find out why, and
/// counts on the small checks of both directions having passed before a large one.
Finding check_transfers(Session& session, Partner& partner, Bulk bulk, Direction direction);

}  // namespace rpcrdma::diagnosis
