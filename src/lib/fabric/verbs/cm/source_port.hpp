#pragma once

#include <rdma/rdma_cma.h>

#include "rpcrdma/address.hpp"

namespace rpcrdma::fabric::verbs {

/// Gives the id a port below 1024, if the process may have one and one is free. Otherwise it gets
/// any port: few servers ask for a low one on RDMA, so this fails no connection.
void prefer_reserved_port(rdma_cm_id& id, const Address& peer);

}  // namespace rpcrdma::fabric::verbs
