#include "admin/process/environment.hpp"

#include <cstdlib>

namespace rpcrdma::control {

void prepare_verbs_environment() noexcept {
  // Once a device is unplugged, as at a firmware reset, each release fails with EIO. Without this
  // variable libibverbs then keeps the object's memory and descriptors for good.
  ::setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);  // NOLINT(concurrency-mt-unsafe): no thread yet
}

}  // namespace rpcrdma::control
