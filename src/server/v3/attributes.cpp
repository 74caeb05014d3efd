// GETATTR, SETATTR, ACCESS, FSSTAT, FSINFO and PATHCONF (RFC 1813 §3.3).

#include <limits>

#include "server/service/dispatch.hpp"
#include "server/v3/conversions.hpp"

namespace rpcrdma::server {
namespace {

constexpr std::uint32_t kPageSize = 4096;
constexpr std::uint32_t kPreferredListingSize = 128 * 1024;

v3::GetattrResults proc_getattr(const ProcedureContext& call, const v3::FileHandle& file) {
  const auto attributes = call.store.attributes(call.caller, file.bytes());
  if (!attributes) {
    return failed<v3::GetattrResults>(attributes.error());
  }
  return {.attributes = to_wire(*attributes)};
}

std::optional<v3::GetattrResults> proc_getattr_nowait(const ProcedureContext& call,
                                                      const v3::FileHandle& file) {
  const auto attributes = call.store.attributes_nowait(call.caller, file.bytes());
  return attributes ? std::optional(v3::GetattrResults{.attributes = to_wire(*attributes)})
                    : std::nullopt;
}

v3::WccResults proc_setattr(const ProcedureContext& call, const v3::SetattrArguments& arguments) {
  const auto guard = arguments.guard ? std::optional(from_wire(*arguments.guard)) : std::nullopt;
  const auto changed = call.store.change_attributes(call.caller, arguments.file.bytes(),
                                                    from_wire(arguments.attributes), guard);
  if (!changed) {
    return failed<v3::WccResults>(changed.error());
  }
  return {.wcc = to_wire(*changed)};
}

v3::AccessResults proc_access(const ProcedureContext& call, const v3::AccessArguments& arguments) {
  const auto may = call.store.permissions(call.caller, arguments.file.bytes());
  if (!may) {
    return failed<v3::AccessResults>(may.error());
  }
  return {.attributes = to_wire(may->attributes), .access = arguments.access & rights_of(*may)};
}

v3::FsstatResults proc_fsstat(const ProcedureContext& call, const v3::FileHandle& file) {
  const auto facts = call.store.file_system_info(call.caller, file.bytes());
  if (!facts) {
    return failed<v3::FsstatResults>(facts.error());
  }
  return {.attributes = to_wire(facts->attributes),
          .tbytes = facts->total_bytes,
          .fbytes = facts->free_bytes,
          .abytes = facts->available_bytes,
          .tfiles = facts->total_files,
          .ffiles = facts->free_files,
          .afiles = facts->free_files};
}

v3::FsinfoResults proc_fsinfo(const ProcedureContext& call, const v3::FileHandle& file) {
  const auto facts = call.store.file_system_info(call.caller, file.bytes());
  if (!facts) {
    return failed<v3::FsinfoResults>(facts.error());
  }
  const auto [seconds, nanoseconds] = facts->time_delta;
  return {.attributes = to_wire(facts->attributes),
          .rtmax = kMaxTransfer,
          .rtpref = kMaxTransfer,
          .rtmult = kPageSize,
          .wtmax = kMaxTransfer,
          .wtpref = kMaxTransfer,
          .wtmult = kPageSize,
          .dtpref = kPreferredListingSize,
          .maxfilesize = facts->max_file_size,
          .time_delta = {static_cast<std::uint32_t>(seconds), nanoseconds},
          .properties = v3::kFsfLink | v3::kFsfSymlink | v3::kFsfHomogeneous | v3::kFsfCanSetTime};
}

v3::PathconfResults proc_pathconf(const ProcedureContext& call, const v3::FileHandle& file) {
  const auto facts = call.store.file_system_info(call.caller, file.bytes());
  if (!facts) {
    return failed<v3::PathconfResults>(facts.error());
  }
  return {.attributes = to_wire(facts->attributes),
          .linkmax = facts->max_links,
          .name_max = facts->max_name_size};
}

}  // namespace

void add_v3_attributes(Program& program, Backend& backend) {
  add_with_nowait<v3::Getattr>(program, backend, proc_getattr, proc_getattr_nowait);
  add<v3::Setattr>(program, backend, Idempotency::non_idempotent, proc_setattr);
  add<v3::Access>(program, backend, Idempotency::idempotent, proc_access);
  add<v3::Fsstat>(program, backend, Idempotency::idempotent, proc_fsstat);
  add<v3::Fsinfo>(program, backend, Idempotency::idempotent, proc_fsinfo);
  add<v3::Pathconf>(program, backend, Idempotency::idempotent, proc_pathconf);
}

}  // namespace rpcrdma::server
