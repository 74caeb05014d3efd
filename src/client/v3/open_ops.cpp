#include "client/v3/open_ops.hpp"

namespace rpcrdma::client::v3 {

AsyncResult<OpenState> V3OpenOps::open(const Caller& /*caller*/, const FileHandle& /*file*/,
                                       Rights /*rights*/) {
  co_return OpenState{};
}

Async<void> V3OpenOps::close(const Caller& /*caller*/, const FileHandle& /*file*/) { co_return; }

}  // namespace rpcrdma::client::v3
