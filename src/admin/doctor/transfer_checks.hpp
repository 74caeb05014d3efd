#pragma once

#include <cstdint>

#include "admin/doctor/finding.hpp"
#include "admin/doctor/transfer_target.hpp"

namespace rpcrdma::diagnosis {

/// Small transfers travel inline. Large ones need RDMA Reads or Writes.
enum class SizeClass : std::uint8_t { small, large };

/// Transfers a few sizes, smallest first. After a failure it makes further transfers to find the
/// cause. The large class assumes that the small class has passed in both directions.
Finding check_transfers(SyncClient& client, TransferTarget& target, SizeClass size_class,
                        TransferDirection direction);

/// Has the target, if there is one, remove its scratch file. Returns a warning if the file is left.
std::optional<Finding> clean_up(TransferTarget* target);

}  // namespace rpcrdma::diagnosis
