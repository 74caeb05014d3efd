// src/admin/probe is a private RPC program that sends and receives a known pattern, so that
// `rpcrdmactl doctor` and `bench` can test transfers without touching a file. Its handlers run on
// the server's loop. It may call the library's public interface and the XDR codec in src/nfs.
#pragma once

#include "rpcrdma/address.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/program.hpp"

namespace rpcrdma::probe {

/// Whether a host may use the probe. It runs on the loop, so it must not block.
using AccessCheck = Function<bool(const Address& peer)>;

/// The server's half of the probe, for one Server. A short call can ask for a long reply, so a host
/// for which `is_allowed` returns false is refused with AUTH_TOOWEAK. `is_allowed` is called about
/// once a second for each host.
Program make_program(AccessCheck is_allowed);

}  // namespace rpcrdma::probe
