#pragma once

#include "rpcrdma/result.hpp"
#include "server/service/handover_state.hpp"
#include "server/v4/service.hpp"

// What FileService's methods of the same names do.
namespace rpcrdma::server::v4 {

Legacy bequeath(Service& service);
Result<Inherited> inherit(Service& service, Legacy& legacy);

}  // namespace rpcrdma::server::v4
