#pragma once

#include "rpcrdma/address.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/program.hpp"

namespace rpcrdma::probe {

/// Whether a host may use the probe. It runs on the loop, so it must not block.
using Admission = Function<bool(const Address& peer)>;

/// The server's half of the probe, for one Server. A short call asks for a long reply, so a host
/// that `admits` turns down is refused as AUTH_TOOWEAK. It is asked about a host about once a
/// second.
Program make_program(Admission admits);

}  // namespace rpcrdma::probe
