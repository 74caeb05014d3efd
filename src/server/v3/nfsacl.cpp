// GETACL and SETACL of the NFSACL program.

#include <algorithm>

#include "nfs/v3/nfsacl.hpp"
#include "server/service/dispatch.hpp"
#include "server/v3/conversions.hpp"

namespace rpcrdma::server {
namespace {

namespace acl3 = nfs::acl3;
using storage::Acl;

acl3::List to_acl_list(const Acl& acl, const storage::FileStat& file, std::uint32_t added_tag,
                       bool with_entries) {
  acl3::List list = acl3::to_list(acl, file.uid, file.gid, added_tag);
  if (!with_entries) {
    list.entries.clear();
  }
  return list;
}

std::optional<Acl> from_acl_list(const acl3::List& list) {
  return list.count == list.entries.size() ? acl3::from_list(list) : std::nullopt;
}

acl3::GetaclResults proc_getacl(const ProcedureContext& call,
                                const acl3::GetaclArguments& arguments) {
  const std::uint32_t parts = arguments.mask;
  if ((parts & ~acl3::kFullMask) != 0) {
    return {.status = nfs::Status::inval};
  }
  const auto acls = call.store.acls(call.caller, arguments.file.bytes());
  if (!acls) {
    return failed<acl3::GetaclResults>(acls.error());
  }
  if (std::max(acls->access.size(), acls->defaults.size()) > acl3::kMaxEntries) {
    return {.status = nfs::Status::fbig};
  }
  const storage::FileStat& file = acls->attributes;
  return {
      .attributes = to_wire(file),
      .secattr = {parts, to_acl_list(acls->access, file, 0, (parts & acl3::kAccessEntries) != 0),
                  to_acl_list(acls->defaults, file, acl3::kDefaultTag,
                              (parts & acl3::kDefaultEntries) != 0)}};
}

acl3::SetaclResults proc_setacl(const ProcedureContext& call,
                                const acl3::SetaclArguments& arguments) {
  const acl3::Secattr& lists = arguments.secattr;
  storage::AclChanges changes;
  bool valid = (lists.mask & ~acl3::kFullMask) == 0;
  if ((lists.mask & acl3::kAccessEntries) != 0) {
    changes.access = from_acl_list(lists.access);
    valid = valid && changes.access;
  }
  if ((lists.mask & acl3::kDefaultEntries) != 0) {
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
  add<acl3::Getacl>(program, backend, Idempotency::idempotent, proc_getacl);
  add<acl3::Setacl>(program, backend, Idempotency::non_idempotent, proc_setacl);
}

}  // namespace rpcrdma::server
