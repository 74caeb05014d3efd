#include "client/negotiation.hpp"

#include "client/v3_mount.hpp"

namespace rpcrdma::client {

Async<Result<void>> negotiate(EventLoop& loop, const ConnectSettings& settings,
                              Attachment& attachment) {
  return v3::mount(loop, settings, attachment);
}

}  // namespace rpcrdma::client
