// GETATTR, SETATTR, ACCESS, FSSTAT, FSINFO and PATHCONF (RFC 1813 §3.3).

#include <limits>

#include "server/service/dispatch.hpp"
#include "server/v3/conversions.hpp"

namespace rpcrdma::server {
namespace {

constexpr std::uint32_t kPageSize = 4096;
constexpr std::uint32_t kPreferredListingSize = 128 * 1024;

v3::GetattrResults get_attributes(const Context& call, const v3::FileHandle& file) {
  const auto attributes = call.store.attributes(call.caller, file.bytes());
  if (!attributes) {
    return failed<v3::GetattrResults>(attributes.error());
  }
  return {.attributes = to_wire(*attributes)};
}

std::optional<v3::GetattrResults> get_attributes_at_once(const Context& call,
                                                         const v3::FileHandle& file) {
  const auto attributes = call.store.attributes_at_once(call.caller, file.bytes());
  return attributes ? std::optional(v3::GetattrResults{.attributes = to_wire(*attributes)})
                    : std::nullopt;
}

v3::WccResults set_attributes(const Context& call, const v3::SetattrArguments& arguments) {
  const auto guard = arguments.guard ? std::optional(from_wire(*arguments.guard)) : std::nullopt;
  const auto changed = call.store.change_attributes(call.caller, arguments.file.bytes(),
                                                    from_wire(arguments.attributes), guard);
  if (!changed) {
    return failed<v3::WccResults>(changed.error());
  }
  return {.wcc = to_wire(*changed)};
}

v3::AccessResults check_access(const Context& call, const v3::AccessArguments& arguments) {
  const auto may = call.store.permissions(call.caller, arguments.file.bytes());
  if (!may) {
    return failed<v3::AccessResults>(may.error());
  }
  return {.attributes = to_wire(may->attributes), .access = arguments.access & rights_of(*may)};
}

v3::FsstatResults report_space(const Context& call, const v3::FileHandle& file) {
  const auto facts = call.store.file_system(call.caller, file.bytes());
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

v3::FsinfoResults report_sizes(const Context& call, const v3::FileHandle& file) {
  const auto facts = call.store.file_system(call.caller, file.bytes());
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

v3::PathconfResults report_limits(const Context& call, const v3::FileHandle& file) {
  const auto facts = call.store.file_system(call.caller, file.bytes());
  if (!facts) {
    return failed<v3::PathconfResults>(facts.error());
  }
  return {.attributes = to_wire(facts->attributes),
          .linkmax = facts->max_links,
          .name_max = facts->max_name_size};
}

}  // namespace

void add_v3_attributes(Program& program, Backend& backend) {
  add_with_shortcut<v3::Getattr>(program, backend, get_attributes, get_attributes_at_once);
  add<v3::Setattr>(program, backend, Runs::once, set_attributes);
  add<v3::Access>(program, backend, Runs::again, check_access);
  add<v3::Fsstat>(program, backend, Runs::again, report_space);
  add<v3::Fsinfo>(program, backend, Runs::again, report_sizes);
  add<v3::Pathconf>(program, backend, Runs::again, report_limits);
}

}  // namespace rpcrdma::server
