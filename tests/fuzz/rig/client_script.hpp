#pragma once

// What v3_client and v4_client share. An input is a script in which programs use a mount and its
// server lies, side by side. At the end the server turns honest, and the mount must work.

#include <vector>

#include "client/rpc/remote_export.hpp"
#include "fuzz/rig/fuzz.hpp"

namespace rpcrdma::fuzz {

std::vector<Seed> make_client_seeds(client::NfsVersion version);
void run_client_script(client::NfsVersion version, Input input);

}  // namespace rpcrdma::fuzz
