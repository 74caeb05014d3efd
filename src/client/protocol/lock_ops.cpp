#include "client/protocol/lock_ops.hpp"

#include "client/protocol/defaults.hpp"

namespace rpcrdma::client {

AsyncResult<void> LockOps::lock(const Caller& /*caller*/, const FileHandle& /*file*/,
                                LockOwner /*owner*/, RangeLock /*lock*/) {
  return not_supported<void>();
}

Async<void> LockOps::await_lock_notice(const Caller& /*caller*/, const FileHandle& /*file*/,
                                       LockOwner /*owner*/, Duration /*limit*/) {
  return nothing_to_do();
}

AsyncResult<void> LockOps::unlock(const Caller& /*caller*/, const FileHandle& /*file*/,
                                  LockOwner /*owner*/, LockRange /*range*/) {
  return not_supported<void>();
}

Async<void> LockOps::release_locks(const Caller& /*caller*/, const FileHandle& /*file*/,
                                   LockOwner /*owner*/) {
  return nothing_to_do();
}

AsyncResult<std::optional<RangeLock>> LockOps::test_lock(const Caller& /*caller*/,
                                                         const FileHandle& /*file*/,
                                                         LockOwner /*owner*/, RangeLock /*lock*/) {
  return not_supported<std::optional<RangeLock>>();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps it.
void LockOps::on_lost_locks(LostLocksHandler /*handler*/) {}

}  // namespace rpcrdma::client
