#pragma once

#include "client/connect.hpp"

namespace rpcrdma::client::v3 {

/// Fills in the root and the protocol of an attachment whose channel is connected.
Async<Result<void>> mount(EventLoop& loop, const ConnectSettings& settings, Attachment& attachment);

}  // namespace rpcrdma::client::v3
