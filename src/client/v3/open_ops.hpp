#pragma once

#include "client/protocol/open_ops.hpp"

namespace rpcrdma::client::v3 {

/// An NFSv3 server keeps no state about open files, so these make no call.
class V3OpenOps final : public OpenOps {
 public:
  AsyncResult<OpenState> open(const Caller& caller, const FileHandle& file, Rights rights) override;
  Async<void> close(const Caller& caller, const FileHandle& file) override;
};

}  // namespace rpcrdma::client::v3
