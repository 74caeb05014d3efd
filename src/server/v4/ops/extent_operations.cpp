// SEEK, ALLOCATE, DEALLOCATE, COPY and CLONE (RFC 7862 §15).

#include "nfs/v4/contents.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/registration.hpp"

namespace rpcrdma::server::v4 {
namespace {

using storage::Extent;

wire::Seek::Results op_seek(Compound& call, const wire::Seek::Arguments& arguments) {
  const Status status =
      arguments.what > wire::DataContent::hole
          ? Status::union_notsupp
          : check_stateid(call, call.current_fh, arguments.stateid, storage::Access::read);
  if (status != Status::ok) {
    return {.status = status};
  }
  const auto found =
      call.store.seek(call.caller, call.current_fh.bytes(), arguments.offset,
                      arguments.what == wire::DataContent::data ? Extent::data : Extent::hole);
  if (!found) {
    return {.status = file_failure(call, call.current_fh, found.error())};
  }
  return {.eof = found->at_end, .offset = found->offset};
}

template <Extent Wanted>
wire::StatusOnly make_extent(Compound& call, const wire::ExtentArguments& arguments) {
  const Status status =
      check_stateid(call, call.current_fh, arguments.stateid, storage::Access::write);
  if (status != Status::ok) {
    return {status};
  }
  const auto after = call.store.make_extent(call.caller, call.current_fh.bytes(), arguments.offset,
                                            arguments.length, Wanted);
  if (!after) {
    return {file_failure(call, call.current_fh, after.error())};
  }
  call.current_fh.attributes = *after;
  return {};
}

Result<storage::CopyRange, Status> check_copy(Compound& call, const wire::CopiedRange& wanted) {
  storage::CopyRange range{.length = wanted.count};
  Status status = check_stateid(call, call.saved_fh, wanted.src_stateid, storage::Access::read);
  if (status == Status::ok) {
    range.from = {call.caller, call.saved_fh.bytes(), wanted.src_offset};
    status = check_stateid(call, call.current_fh, wanted.dst_stateid, storage::Access::write);
    range.to = {call.caller, call.current_fh.bytes(), wanted.dst_offset};
  }
  if (status != Status::ok) {
    return status;
  }
  return range;
}

Status copy_failure(const Compound& call, storage::Errno why) {
  const Status of_source = file_failure(call, call.saved_fh, why);
  return of_source == Status::inval ? file_failure(call, call.current_fh, why) : of_source;
}

/// Always within this server and this call. It may copy less than was asked, as WRITE may.
wire::Copy::Results op_copy(Compound& call, const wire::Copy::Arguments& arguments) {
  const auto range =
      arguments.source_servers.empty() ? check_copy(call, arguments.range) : Status::notsupp;
  if (!range) {
    return {.status = range.error()};
  }
  const auto copied = call.store.copy(*range);
  if (!copied) {
    return {.status = copy_failure(call, copied.error())};
  }
  call.current_fh.attributes = copied->attributes;
  return {.count = copied->size, .writeverf = copied->write_verifier};
}

wire::StatusOnly op_clone(Compound& call, const wire::CopiedRange& arguments) {
  const auto range = check_copy(call, arguments);
  if (!range) {
    return {range.error()};
  }
  const auto after = call.store.clone(*range);
  if (!after) {
    return {copy_failure(call, after.error())};
  }
  call.current_fh.attributes = *after;
  return {};
}

}  // namespace

void add_extent_operations(Operations& operations) {
  operations.add<wire::Seek>(Needs::current, Effect::read_only, op_seek);
  operations.add<wire::Allocate>(Needs::current, Effect::modifies, make_extent<Extent::data>);
  operations.add<wire::Deallocate>(Needs::current, Effect::modifies, make_extent<Extent::hole>);
  operations.add<wire::Copy>(Needs::both, Effect::modifies, op_copy);
  operations.add<wire::Clone>(Needs::both, Effect::modifies, op_clone);
}

}  // namespace rpcrdma::server::v4
