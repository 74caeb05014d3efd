// GETATTR, SETATTR, VERIFY, NVERIFY and ACCESS (RFC 8881 §18).

#include <algorithm>

#include "nfs/v4/properties.hpp"
#include "server/exports/pseudo_fs.hpp"
#include "server/service/dispatch.hpp"
#include "server/v3/conversions.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/families.hpp"

namespace rpcrdma::server::v4 {
namespace {

wire::Getattr::Results get_attributes(Compound& call, const wire::Bitmap& wanted) {
  if (!(wanted & kWriteOnlyAttributes).empty()) {
    return {.status = Status::inval};
  }
  Place& file = call.current;
  if (!file.attributes) {
    const auto found = storage::NameSpace(call.store, call.caller).attributes(file.bytes());
    if (!found) {
      return {.status = to_status(found.error())};
    }
    file.attributes = *found;
  }
  auto described = describe(call, file.bytes(), *file.attributes, wanted);
  if (!described) {
    return {.status = described.error()};
  }
  return {.attributes = std::move(*described)};
}

std::optional<wire::Getattr::Results> get_attributes_at_once(Compound& call,
                                                             const wire::Bitmap& wanted) {
  Place& file = call.current;
  if (!file.attributes) {
    file.attributes = call.store.attributes_at_once(call.caller, file.bytes());
  }
  if (!file.attributes || needs_file_system(wanted)) {
    return std::nullopt;
  }
  return get_attributes(call, wanted);
}

wire::Setattr::Results set_attributes(Compound& call, const wire::Setattr::Arguments& arguments) {
  const auto settings = settings_from(arguments.attributes);
  if (!settings || arguments.attributes.mode_umask) {
    return {.status = settings ? Status::inval : settings.error()};
  }
  if (settings->changes.size) {
    const Status status =
        check_stateid(call, call.current, arguments.stateid, storage::Access::write);
    if (status != Status::ok) {
      return {.status = status};
    }
  }
  const auto changed =
      call.store.change_attributes(call.caller, call.current.bytes(), settings->changes);
  if (!changed) {
    return {.status = to_status(changed.error())};
  }
  call.current.attributes = changed->after;
  return {.attrsset = settings->set};
}

/// Gives `same`, `not_same`, or why they could not be compared.
Status compare_attributes(Compound& call, const wire::Fattr& expected) {
  const wire::Bitmap named = expected.present();
  if (!expected.unknown.empty() ||
      !named.without(supported_attributes(call.minor_version)).empty()) {
    return Status::attrnotsupp;
  }
  if (expected.rdattr_error) {
    return Status::inval;
  }
  const wire::Getattr::Results found = get_attributes(call, named);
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

wire::Access::Results check_access(Compound& call, const wire::Access::Arguments& arguments) {
  constexpr std::uint32_t kToReadXattrs = wire::kAccessReadXattrs | wire::kAccessListXattrs;
  constexpr std::uint32_t kOfXattrs = kToReadXattrs | wire::kAccessWriteXattrs;
  constexpr std::uint32_t kOfFiles = wire::kAccessReadXattrs - 1;

  const auto may = storage::NameSpace(call.store, call.caller).permissions(call.current.bytes());
  if (!may) {
    return {.status = to_status(may.error())};
  }
  call.current.attributes = may->attributes;
  const std::uint32_t judged =
      arguments.access & (kOfFiles | (call.minor_version >= 2 ? kOfXattrs : 0));
  const std::uint32_t rights = rights_of(*may) | (may->read ? kToReadXattrs : 0) |
                               (may->write ? wire::kAccessWriteXattrs : 0);
  return {.supported = judged, .access = judged & rights};
}

}  // namespace

void add_attribute_operations(Operations& operations) {
  operations.add_with_shortcut<wire::Getattr>(Needs::current, get_attributes,
                                              get_attributes_at_once);
  operations.add<wire::Setattr>(Needs::current, Effect::changes, set_attributes);
  operations.add<wire::Verify>(Needs::current, Effect::looks, verify<Status::same>);
  operations.add<wire::Nverify>(Needs::current, Effect::looks, verify<Status::not_same>);
  operations.add<wire::Access>(Needs::current, Effect::looks, check_access);
}

}  // namespace rpcrdma::server::v4
