// GETATTR, SETATTR, VERIFY, NVERIFY and ACCESS (RFC 8881 §18).

#include <algorithm>

#include "nfs/v4/properties.hpp"
#include "server/exports/pseudo_fs.hpp"
#include "server/service/dispatch.hpp"
#include "server/v3/conversions.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/delegation_operations.hpp"
#include "server/v4/ops/registration.hpp"

namespace rpcrdma::server::v4 {
namespace {

wire::Getattr::Results results_for(const Compound& call, const storage::FileStat& file,
                                   const wire::Bitmap& wanted) {
  if (!(wanted & kWriteOnlyAttributes).empty()) {
    return {.status = Status::inval};
  }
  auto described = describe(call, call.current_fh.bytes(), file, wanted);
  if (!described) {
    return {.status = described.error()};
  }
  return {.attributes = std::move(*described)};
}

wire::Getattr::Results op_getattr(Compound& call, const wire::Bitmap& wanted) {
  CompoundFh& file = call.current_fh;
  if (!file.attributes) {
    const auto found = storage::PseudoFs(call.store, call.caller).attributes(file.bytes());
    if (!found) {
      return {.status = to_status(found.error())};
    }
    file.attributes = *found;
  }
  const auto current = must_ask_holder(call, *file.attributes, wanted)
                           ? as_holder_has_it(call, *file.attributes)
                           : file.attributes;
  return current ? results_for(call, *current, wanted)
                 : wire::Getattr::Results{.status = Status::delay};
}

std::optional<wire::Getattr::Results> op_getattr_nowait(Compound& call,
                                                        const wire::Bitmap& wanted) {
  CompoundFh& file = call.current_fh;
  if (!file.attributes) {
    file.attributes = call.store.attributes_nowait(call.caller, file.bytes());
  }
  if (!file.attributes || needs_file_system(wanted) ||
      must_ask_holder(call, *file.attributes, wanted)) {
    return std::nullopt;
  }
  return results_for(call, *file.attributes, wanted);
}

wire::Setattr::Results op_setattr(Compound& call, const wire::Setattr::Arguments& arguments) {
  const auto to_set = attributes_to_set(arguments.attributes);
  if (!to_set || arguments.attributes.mode_umask) {
    return {.status = to_set ? Status::inval : to_set.error()};
  }
  if (to_set->changes.size) {
    const Status status =
        check_stateid(call, call.current_fh, arguments.stateid, storage::Access::write);
    if (status != Status::ok) {
      return {.status = status};
    }
  }
  const auto changed =
      call.store.change_attributes(call.caller, call.current_fh.bytes(), to_set->changes);
  if (!changed) {
    return {.status = to_status(changed.error())};
  }
  call.current_fh.attributes = changed->after;
  return {.attrsset = to_set->set};
}

/// Returns `same`, `not_same`, or why they could not be compared.
Status compare_attributes(Compound& call, const wire::Fattr& expected) {
  const wire::Bitmap named = expected.present();
  if (!expected.unknown.empty() ||
      !named.without(supported_attributes(call.minor_version)).empty()) {
    return Status::attrnotsupp;
  }
  if (expected.rdattr_error) {
    return Status::inval;
  }
  const wire::Getattr::Results found = op_getattr(call, named);
  if (found.status != Status::ok) {
    return found.status;
  }
  const Message ours = nfs::encode(found.attributes);
  const Message theirs = nfs::encode(expected);
  return std::ranges::equal(ours.stream.bytes(), theirs.stream.bytes()) ? Status::same
                                                                        : Status::not_same;
}

template <Status Passing>
wire::StatusOnly verify(Compound& call, const wire::Fattr& expected) {
  const Status verdict = compare_attributes(call, expected);
  return {verdict == Passing ? Status::ok : verdict};
}

wire::Access::Results op_access(Compound& call, const wire::Access::Arguments& arguments) {
  constexpr std::uint32_t kToReadXattrs = wire::kAccessReadXattrs | wire::kAccessListXattrs;
  constexpr std::uint32_t kOfXattrs = kToReadXattrs | wire::kAccessWriteXattrs;
  constexpr std::uint32_t kOfFiles = wire::kAccessReadXattrs - 1;

  const auto may = storage::PseudoFs(call.store, call.caller).permissions(call.current_fh.bytes());
  if (!may) {
    return {.status = to_status(may.error())};
  }
  call.current_fh.attributes = may->attributes;
  const std::uint32_t supported =
      arguments.access & (kOfFiles | (call.minor_version >= 2 ? kOfXattrs : 0));
  const std::uint32_t rights = rights_of(*may) | (may->read ? kToReadXattrs : 0) |
                               (may->write ? wire::kAccessWriteXattrs : 0);
  return {.supported = supported, .access = supported & rights};
}

}  // namespace

void add_attribute_operations(Operations& operations) {
  operations.add_with_nowait<wire::Getattr>(Needs::current, op_getattr, op_getattr_nowait);
  operations.add<wire::Setattr>(Needs::current, Effect::modifies, op_setattr);
  operations.add<wire::Verify>(Needs::current, Effect::read_only, verify<Status::same>);
  operations.add<wire::Nverify>(Needs::current, Effect::read_only, verify<Status::not_same>);
  operations.add<wire::Access>(Needs::current, Effect::read_only, op_access);
}

}  // namespace rpcrdma::server::v4
