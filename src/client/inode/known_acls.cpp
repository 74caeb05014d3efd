#include "client/inode/known_acls.hpp"

#include <algorithm>

#include "client/core/types.hpp"

namespace rpcrdma::client {

std::shared_ptr<const KnownAcls> KnownAcls::of(const Acls& acls) {
  if (acls.access.empty() && acls.defaults.empty()) {
    return none();
  }
  const auto bars = [](const AclEntry& entry) { return (entry.perm & kMayExecute) == 0; };
  KnownAcls known{.has_access_acl = !acls.access.empty(),
                  .bars_a_searcher = std::ranges::any_of(acls.access, bars)};
  if (!acls.defaults.empty()) {
    known.inherited = nfs::mode_of_acl(acls.defaults);
  }
  if (acls.access.size() + acls.defaults.size() <= kMaxEntries) {
    known.lists = acls;
  }
  return std::make_shared<const KnownAcls>(std::move(known));
}

std::shared_ptr<const KnownAcls> KnownAcls::none() {
  static const auto kNone = std::make_shared<const KnownAcls>(KnownAcls{.lists = Acls()});
  return kNone;
}

std::shared_ptr<const KnownAcls> KnownAcls::withheld() {
  static const auto kWithheld =
      std::make_shared<const KnownAcls>(KnownAcls{.bars_a_searcher = true});
  return kWithheld;
}

}  // namespace rpcrdma::client
