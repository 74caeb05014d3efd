// GETACL and SETACL of the NFSACL program.

#include <algorithm>
#include <bit>

#include "nfs/v3/nfsacl.hpp"
#include "server/service/dispatch.hpp"
#include "server/v3/conversions.hpp"

namespace rpcrdma::server {
namespace {

namespace acl3 = nfs::acl3;
using storage::Acl;
using storage::AclEntry;
using Whom = AclEntry::Whom;

constexpr std::uint32_t kAllAclRights = 7;

/// On the wire every ACL has a mask, even one that says no more than a mode does.
acl3::List to_acl_list(Acl acl, const storage::Attributes& file, std::uint32_t added_tag,
                       bool with_entries) {
  if (acl.size() == 3) {
    acl.insert(acl.begin() + 2, {Whom::mask, 0, acl[1].rights});
  }
  acl3::List list{.count = static_cast<std::uint32_t>(acl.size())};
  if (!with_entries) {
    return list;
  }
  for (AclEntry& entry : acl) {
    if (entry.whom == Whom::owner || entry.whom == Whom::owning_group) {
      entry.id = entry.whom == Whom::owner ? file.uid : file.gid;
    }
    list.entries.push_back(
        {static_cast<std::uint32_t>(entry.whom) | added_tag, entry.id, entry.rights});
  }
  return list;
}

std::optional<Acl> from_acl_list(const acl3::List& list) {
  if (list.count != list.entries.size()) {
    return std::nullopt;
  }
  Acl acl;
  for (const acl3::Entry& entry : list.entries) {
    const std::uint32_t tag = entry.tag & ~acl3::kDefaultTag;
    if (!std::has_single_bit(tag) || tag > static_cast<std::uint32_t>(Whom::others) ||
        entry.rights > kAllAclRights) {
      return std::nullopt;
    }
    acl.push_back({static_cast<Whom>(tag), entry.id, entry.rights});
  }
  const auto mask = std::ranges::find(acl, Whom::mask, &AclEntry::whom);
  const auto group = std::ranges::find(acl, Whom::owning_group, &AclEntry::whom);
  if (acl.size() == 4 && mask != acl.end() && group != acl.end() && mask->rights == group->rights) {
    acl.erase(mask);  // It was there only for the wire.
  }
  return acl;
}

acl3::GetaclResults get_acls(const Context& call, const acl3::GetaclArguments& arguments) {
  const std::uint32_t parts = arguments.parts;
  if ((parts & ~acl3::kAllParts) != 0) {
    return {.status = nfs::Status::inval};
  }
  const auto acls = call.store.acls(call.caller, arguments.file.bytes());
  if (!acls) {
    return failed<acl3::GetaclResults>(acls.error());
  }
  if (std::max(acls->access.size(), acls->defaults.size()) > acl3::kMaxEntries) {
    return {.status = nfs::Status::fbig};
  }
  const storage::Attributes& file = acls->attributes;
  return {.attributes = to_wire(file),
          .lists = {parts, to_acl_list(acls->access, file, 0, (parts & acl3::kAccessEntries) != 0),
                    to_acl_list(acls->defaults, file, acl3::kDefaultTag,
                                (parts & acl3::kDefaultEntries) != 0)}};
}

acl3::SetaclResults set_acls(const Context& call, const acl3::SetaclArguments& arguments) {
  const acl3::Lists& lists = arguments.lists;
  storage::AclChanges changes;
  bool valid = (lists.parts & ~acl3::kAllParts) == 0;
  if ((lists.parts & acl3::kAccessEntries) != 0) {
    changes.access = from_acl_list(lists.access);
    valid = valid && changes.access;
  }
  if ((lists.parts & acl3::kDefaultEntries) != 0) {
    changes.defaults = from_acl_list(lists.defaults);
    valid = valid && changes.defaults;
  }
  if (!valid) {
    return {.status = nfs::Status::inval};
  }
  const auto after = call.store.change_acls(call.caller, arguments.file.bytes(), changes);
  if (!after) {
    return failed<acl3::SetaclResults>(after.error());
  }
  return {.attributes = to_wire(*after)};
}

}  // namespace

void add_v3_acls(Program& program, Backend& backend) {
  add<acl3::Getacl>(program, backend, Runs::again, get_acls);
  add<acl3::Setacl>(program, backend, Runs::once, set_acls);
}

}  // namespace rpcrdma::server
