#include "client/protocol/extent_ops.hpp"

#include "client/protocol/defaults.hpp"

namespace rpcrdma::client {

// NOLINTBEGIN(performance-unnecessary-value-param): an override keeps the fence.
AsyncResult<std::uint64_t> ExtentOps::seek(const Caller& /*caller*/, const FileHandle& /*file*/,
                                           std::uint64_t /*offset*/, SeekTarget /*target*/) {
  return not_supported<std::uint64_t>();
}

AsyncResult<MaybeAttributes> ExtentOps::change_space(const Caller& /*caller*/,
                                                     const FileHandle& /*file*/,
                                                     SpaceChange /*change*/,
                                                     std::uint64_t /*offset*/,
                                                     std::uint64_t /*size*/, Fence /*fence*/) {
  return not_supported<MaybeAttributes>();
}

AsyncResult<Copied> ExtentOps::copy(const CopyEnd& /*source*/, const CopyEnd& /*target*/,
                                    std::uint64_t /*size*/, Fence /*fence*/) {
  return not_supported<Copied>();
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace rpcrdma::client
