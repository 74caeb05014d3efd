#pragma once

// What NFS version 3 needs in order to use several paths.

#include "client/connect.hpp"

namespace rpcrdma::client::v3 {

/// Whether the call changes nothing, so that any path may carry it a second time.
bool may_run_twice(const Call& call);

/// A server grants access by source address, and this machine may have another on each path. So a
/// path is used only once the server has given it the same rights to the export's root as the
/// first.
void vet_paths(const ConnectSettings& settings, const Attachment& attachment);

}  // namespace rpcrdma::client::v3
