// The client on NFS version 4, against a server that lies.

#include "fuzz/rig/client_script.hpp"

namespace rpcrdma::fuzz {

std::vector<Seed> make_seeds() { return make_client_seeds(client::NfsVersion::v4_2); }

void run(Input input) { run_client_script(client::NfsVersion::v4_2, input); }

}  // namespace rpcrdma::fuzz
