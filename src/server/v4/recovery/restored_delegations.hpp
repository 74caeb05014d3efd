#pragma once

#include <future>
#include <vector>

#include "server/v4/recovery/snapshot.hpp"
#include "server/v4/service.hpp"

namespace rpcrdma::server::v4 {

/// Takes the leases of delegations that are in the tables again, on their exports' workers. One
/// whose file has changed in between is revoked. Each future is ready when an export is done.
std::vector<std::future<void>> lease_again(Service& service,
                                           const std::vector<snapshot::Delegation>& delegations);

}  // namespace rpcrdma::server::v4
