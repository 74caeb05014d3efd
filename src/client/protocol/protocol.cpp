// What a protocol does about the calls that it lacks.

#include "client/protocol/protocol.hpp"

namespace rpcrdma::client {
namespace {

template <typename Value>
AsyncResult<Value> not_offered() {
  co_return FileError{EOPNOTSUPP};
}

Async<void> nothing_to_do() { co_return; }

}  // namespace

Async<void> Protocol::destroy_server_state() { return nothing_to_do(); }

AsyncResult<Opened> Protocol::open_checked(const Caller& /*caller*/, const FileHandle& /*file*/,
                                           Rights /*rights*/) {
  return not_offered<Opened>();
}

AsyncResult<OpenedByName> Protocol::open_by_name(const Caller& /*caller*/,
                                                 const FileHandle& /*directory*/,
                                                 std::string_view /*name*/, Rights /*rights*/) {
  return not_offered<OpenedByName>();
}

AsyncResult<void> Protocol::lock(const Caller& /*caller*/, const FileHandle& /*file*/,
                                 LockOwner /*owner*/, RangeLock /*lock*/) {
  return not_offered<void>();
}

Async<void> Protocol::await_lock_notice(const Caller& /*caller*/, const FileHandle& /*file*/,
                                        LockOwner /*owner*/, Duration /*limit*/) {
  return nothing_to_do();
}

AsyncResult<void> Protocol::unlock(const Caller& /*caller*/, const FileHandle& /*file*/,
                                   LockOwner /*owner*/, LockRange /*range*/) {
  return not_offered<void>();
}

Async<void> Protocol::release_locks(const Caller& /*caller*/, const FileHandle& /*file*/,
                                    LockOwner /*owner*/) {
  return nothing_to_do();
}

AsyncResult<std::optional<RangeLock>> Protocol::test_lock(const Caller& /*caller*/,
                                                          const FileHandle& /*file*/,
                                                          LockOwner /*owner*/, RangeLock /*lock*/) {
  return not_offered<std::optional<RangeLock>>();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps it.
void Protocol::on_lost_locks(LostLocksHandler /*handler*/) {}

AsyncResult<std::uint64_t> Protocol::seek(const Caller& /*caller*/, const FileHandle& /*file*/,
                                          std::uint64_t /*offset*/, SeekTarget /*target*/) {
  return not_offered<std::uint64_t>();
}

// NOLINTBEGIN(performance-unnecessary-value-param): an override keeps the fence.
AsyncResult<MaybeAttributes> Protocol::change_space(const Caller& /*caller*/,
                                                    const FileHandle& /*file*/,
                                                    SpaceChange /*change*/,
                                                    std::uint64_t /*offset*/,
                                                    std::uint64_t /*size*/, Fence /*fence*/) {
  return not_offered<MaybeAttributes>();
}

AsyncResult<Copied> Protocol::copy(const CopyEnd& /*source*/, const CopyEnd& /*target*/,
                                   std::uint64_t /*size*/, Fence /*fence*/) {
  return not_offered<Copied>();
}
// NOLINTEND(performance-unnecessary-value-param)

AsyncResult<std::string> Protocol::get_xattr(const Caller& /*caller*/, const FileHandle& /*file*/,
                                             std::string_view /*name*/) {
  return not_offered<std::string>();
}

AsyncResult<std::vector<std::string>> Protocol::list_xattrs(const Caller& /*caller*/,
                                                            const FileHandle& /*file*/) {
  return not_offered<std::vector<std::string>>();
}

AsyncResult<MaybeAttributes> Protocol::set_xattr(const Caller& /*caller*/,
                                                 const FileHandle& /*file*/,
                                                 std::string_view /*name*/,
                                                 std::string_view /*value*/, XattrMode /*mode*/) {
  return not_offered<MaybeAttributes>();
}

AsyncResult<MaybeAttributes> Protocol::remove_xattr(const Caller& /*caller*/,
                                                    const FileHandle& /*file*/,
                                                    std::string_view /*name*/) {
  return not_offered<MaybeAttributes>();
}

}  // namespace rpcrdma::client
