// The client on NFS version 3, against a server that lies.

#include "fuzz/rig/client_script.hpp"

namespace rpcrdma::fuzz {

std::vector<Seed> make_seeds() { return make_client_seeds(client::NfsVersion::v3); }

void run(Input input) { run_client_script(client::NfsVersion::v3, input); }

}  // namespace rpcrdma::fuzz
