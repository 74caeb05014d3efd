#pragma once

// This directory owns what lets NFSv4 state survive a restart: client records, leases and the grace
// period, the slot journal, the snapshot that a clean stop saves, and the lock descriptors that
// systemd holds. grace.cpp and the snapshot code run under the StateManager's lock, and do no I/O.
// The rest blocks, so it runs at a start, at a stop or on workers. It may call v4/state and the
// file layer.

#include "rpcrdma/result.hpp"
#include "server/service/handover_state.hpp"
#include "server/v4/service.hpp"

// What FileService's methods of the same names do.
namespace rpcrdma::server::v4 {

HandoverState save_state(Service& service);
Result<RestoredCounts> restore_state(Service& service, HandoverState& saved_state);

}  // namespace rpcrdma::server::v4
