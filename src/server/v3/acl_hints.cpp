// The private program that finds the files of a directory that have no ACL.

#include "nfs/v3/acl_hints.hpp"

#include "server/service/dispatch.hpp"
#include "server/v3/conversions.hpp"

namespace rpcrdma::server {
namespace {

namespace hints = nfs::acl_hints;

/// The owner, the group and the others.
constexpr std::size_t kEntriesOfAMode = 3;

/// It tells the caller nothing that a LOOKUP and a GETACL of each name would not.
hints::FindPlainResults find_plain(const ProcedureContext& call,
                                   const hints::FindPlainArguments& arguments) {
  hints::FindPlainResults results;
  for (std::uint32_t index = 0; index < arguments.names.size(); ++index) {
    const auto found =
        call.store.lookup(call.caller, arguments.dir.bytes(), arguments.names[index].text);
    if (!found) {
      return results.files.empty() ? failed<hints::FindPlainResults>(found.error()) : results;
    }
    if (!found->file) {
      continue;
    }
    const auto acls = call.store.acls(call.caller, found->file->handle);
    if (acls && acls->access.size() == kEntriesOfAMode && acls->defaults.empty()) {
      results.files.push_back({index, to_wire(acls->attributes)});
    }
  }
  return results;
}

hints::IdMappingResults describe_id_mapping(const ProcedureContext& call,
                                            const nfs::v3::FileHandle& file) {
  const auto mapping = call.store.id_mapping(call.caller, file.bytes());
  if (!mapping) {
    return failed<hints::IdMappingResults>(mapping.error());
  }
  return {.hides_rights = *mapping != storage::IdMapping::none,
          .squashes_all = *mapping == storage::IdMapping::all_squashed};
}

}  // namespace

void add_acl_hints(Program& program, Backend& backend) {
  add<hints::FindPlain>(program, backend, Idempotency::idempotent, find_plain);
  add<hints::IdMapping>(program, backend, Idempotency::idempotent, describe_id_mapping);
}

}  // namespace rpcrdma::server
