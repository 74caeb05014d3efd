#include "client/fuse/kernel/group_cache.hpp"

#include "client/fuse/kernel/process_state.hpp"

namespace rpcrdma::mount {

const GroupCache::Groups& GroupCache::read(const Requester& requester, TimePoint now) {
  Entry& entry = entry_of(requester.thread);
  entry = {requester, read_groups(requester.thread, requester.uid), now + kLifetime};
  return entry.groups;
}

const GroupCache::Groups& GroupCache::recent(const Requester& requester, TimePoint now) {
  const Entry& entry = entry_of(requester.thread);
  return entry.requester == requester && now < entry.expires ? entry.groups : read(requester, now);
}

}  // namespace rpcrdma::mount
