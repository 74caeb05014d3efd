// What a protocol does about the calls that it lacks.

#include "client/core/protocol.hpp"

namespace rpcrdma::client {
namespace {

template <typename Value>
Pending<Value> not_offered() {
  co_return Failure{EOPNOTSUPP};
}

Async<void> nothing_to_do() { co_return; }

}  // namespace

Async<void> Protocol::say_goodbye() { return nothing_to_do(); }

Pending<Opened> Protocol::open_checked(const Caller& /*caller*/, const Handle& /*file*/,
                                       Rights /*rights*/) {
  return not_offered<Opened>();
}

Pending<OpenedByName> Protocol::open_by_name(const Caller& /*caller*/, const Handle& /*directory*/,
                                             std::string_view /*name*/, Rights /*rights*/) {
  return not_offered<OpenedByName>();
}

Pending<void> Protocol::lock(const Caller& /*caller*/, const Handle& /*file*/, LockOwner /*owner*/,
                             RangeLock /*lock*/) {
  return not_offered<void>();
}

Async<void> Protocol::await_lock_notice(const Caller& /*caller*/, const Handle& /*file*/,
                                        LockOwner /*owner*/, Duration /*limit*/) {
  return nothing_to_do();
}

Pending<void> Protocol::unlock(const Caller& /*caller*/, const Handle& /*file*/,
                               LockOwner /*owner*/, LockRange /*range*/) {
  return not_offered<void>();
}

Async<void> Protocol::release_locks(const Caller& /*caller*/, const Handle& /*file*/,
                                    LockOwner /*owner*/) {
  return nothing_to_do();
}

Pending<std::optional<RangeLock>> Protocol::test_lock(const Caller& /*caller*/,
                                                      const Handle& /*file*/, LockOwner /*owner*/,
                                                      RangeLock /*lock*/) {
  return not_offered<std::optional<RangeLock>>();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps it.
void Protocol::on_lost_locks(LostLocksHandler /*handler*/) {}

Pending<std::uint64_t> Protocol::seek(const Caller& /*caller*/, const Handle& /*file*/,
                                      std::uint64_t /*offset*/, SeekTarget /*target*/) {
  return not_offered<std::uint64_t>();
}

// NOLINTBEGIN(performance-unnecessary-value-param): an override keeps the fence.
Pending<MaybeAttributes> Protocol::change_space(const Caller& /*caller*/, const Handle& /*file*/,
                                                SpaceChange /*change*/, std::uint64_t /*offset*/,
                                                std::uint64_t /*size*/, Fence /*fence*/) {
  return not_offered<MaybeAttributes>();
}

Pending<Copied> Protocol::copy(const CopyEnd& /*source*/, const CopyEnd& /*target*/,
                               std::uint64_t /*size*/, Fence /*fence*/) {
  return not_offered<Copied>();
}
// NOLINTEND(performance-unnecessary-value-param)

Pending<std::string> Protocol::get_xattr(const Caller& /*caller*/, const Handle& /*file*/,
                                         std::string_view /*name*/) {
  return not_offered<std::string>();
}

Pending<std::vector<std::string>> Protocol::list_xattrs(const Caller& /*caller*/,
                                                        const Handle& /*file*/) {
  return not_offered<std::vector<std::string>>();
}

Pending<MaybeAttributes> Protocol::set_xattr(const Caller& /*caller*/, const Handle& /*file*/,
                                             std::string_view /*name*/, std::string_view /*value*/,
                                             XattrMode /*mode*/) {
  return not_offered<MaybeAttributes>();
}

Pending<MaybeAttributes> Protocol::remove_xattr(const Caller& /*caller*/, const Handle& /*file*/,
                                                std::string_view /*name*/) {
  return not_offered<MaybeAttributes>();
}

}  // namespace rpcrdma::client
