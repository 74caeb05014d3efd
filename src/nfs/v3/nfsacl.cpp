#include "nfs/v3/nfsacl.hpp"

#include <algorithm>

namespace rpcrdma::nfs::acl3 {

List to_list(Acl acl, std::uint32_t uid, std::uint32_t gid, std::uint32_t added_tag) {
  if (acl.size() == 3) {
    acl.insert(acl.begin() + 2, {AclTag::mask, acl[1].perm});
  }
  List list{.count = static_cast<std::uint32_t>(acl.size())};
  for (AclEntry& entry : acl) {
    if (entry.tag == AclTag::user_obj || entry.tag == AclTag::group_obj) {
      entry.id = entry.tag == AclTag::user_obj ? uid : gid;
    }
    list.entries.push_back(
        {static_cast<std::uint32_t>(entry.tag) | added_tag, entry.id, entry.perm});
  }
  return list;
}

std::optional<Acl> from_list(const List& list) {
  Acl acl;
  for (const Entry& sent : list.entries) {
    const auto entry = make_acl_entry(sent.tag & ~kDefaultTag, sent.perm, sent.id);
    if (!entry) {
      return std::nullopt;
    }
    acl.push_back(*entry);
  }
  sort_acl(acl);
  const auto mask = std::ranges::find(acl, AclTag::mask, &AclEntry::tag);
  const auto group = std::ranges::find(acl, AclTag::group_obj, &AclEntry::tag);
  if (acl.size() == 4 && mask != acl.end() && group != acl.end() && mask->perm == group->perm) {
    acl.erase(mask);
  }
  return acl;
}

}  // namespace rpcrdma::nfs::acl3
