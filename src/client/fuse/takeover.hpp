#pragma once

#include "client/fuse/mount_state.hpp"

namespace rpcrdma::mount {

/// For a successor, on a new MountState: takes over all that the predecessor held for the kernel,
/// and returns the requests that it left unanswered.
std::vector<Inbox::Item> inherit_mount_state(MountState& mount);

/// Starts those requests again, and ends the takeover. The Kernel must be usable by now.
///
/// With `suspects_requests`, one of them may be what kills every worker. They then fail with EIO,
/// except those whose failure would lose data or leave a file open.
void restart_requests(MountState& mount, std::vector<Inbox::Item> requests, bool suspects_requests);

}  // namespace rpcrdma::mount
