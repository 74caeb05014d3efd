// READ, WRITE, COMMIT and READLINK (RFC 8881 §18). File data is never copied on its way through.

#include <algorithm>
#include <utility>

#include "nfs/v4/contents.hpp"
#include "server/service/dispatch.hpp"
#include "server/service/reading.hpp"
#include "server/v3/conversions.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/registration.hpp"

namespace rpcrdma::server::v4 {
namespace {

FileRead file_read_of(Compound& call, const wire::Read::Arguments& arguments) {
  return {{call.store, call.caller, call.request, call.bulk_buffer},
          call.current_fh.bytes(),
          arguments.offset,
          arguments.count};
}

wire::Read::Results results_of(Compound& call, DataRead read) {
  call.current_fh.attributes = read.attributes;
  // A short read still holds a buffer of the requested size. Only the first READ of a COMPOUND may
  // do that, so later ones are copied.
  const bool is_further = std::exchange(call.has_read, true);
  return {.eof = read.at_end,
          .data = is_further ? Buffer::copy_of(read.data.bytes()) : std::move(read.data)};
}

wire::Read::Results op_read(Compound& call, const wire::Read::Arguments& arguments) {
  const Status status =
      check_stateid(call, call.current_fh, arguments.stateid, storage::Access::read);
  if (status != Status::ok) {
    return {.status = status};
  }
  auto read = read_data(file_read_of(call, arguments));
  if (!read) {
    return {.status = file_failure(call, call.current_fh, read.error())};
  }
  return results_of(call, std::move(*read));
}

std::optional<wire::Read::Results> op_read_nowait(Compound& call,
                                                  const wire::Read::Arguments& arguments) {
  const Status status =
      check_stateid(call, call.current_fh, arguments.stateid, storage::Access::read);
  auto read = status == Status::ok ? read_data_nowait(file_read_of(call, arguments)) : std::nullopt;
  return read ? std::optional(results_of(call, std::move(*read))) : std::nullopt;
}

wire::Write::Results op_write(Compound& call, const wire::Write::Arguments& arguments) {
  const Status status =
      check_stateid(call, call.current_fh, arguments.stateid, storage::Access::write);
  if (status != Status::ok) {
    return {.status = status};
  }
  // After a crash the write verifier has changed, so the client repeats an UNSTABLE write anyway.
  call.is_non_idempotent = call.is_non_idempotent || arguments.stable != wire::StableHow::unstable;
  const Buffer data = arguments.data.slice(0, kMaxTransfer);
  const auto written = call.store.write(call.caller, call.current_fh.bytes(), arguments.offset,
                                        data.bytes(), durability_of(arguments.stable));
  if (!written) {
    return {.status = file_failure(call, call.current_fh, written.error())};
  }
  call.current_fh.attributes = written->attributes;
  return {.count = static_cast<std::uint32_t>(written->size),
          .committed = arguments.stable,
          .writeverf = written->write_verifier};
}

wire::Commit::Results op_commit(Compound& call, const wire::Commit::Arguments& /*range*/) {
  const auto committed = call.store.commit(call.caller, call.current_fh.bytes());
  if (!committed) {
    return {.status = file_failure(call, call.current_fh, committed.error())};
  }
  call.current_fh.attributes = committed->attributes;
  return {.writeverf = committed->write_verifier};
}

wire::Readlink::Results op_readlink(Compound& call, nfs::Void /*none*/) {
  const auto link = call.store.read_link(call.caller, call.current_fh.bytes());
  if (!link) {
    const bool is_no_link = link.error().number == EINVAL || link.error().number == EISDIR;
    return {.status = is_no_link ? Status::wrong_type : to_status(link.error())};
  }
  call.current_fh.attributes = link->attributes;
  return {.target = Buffer::copy_of(std::as_bytes(std::span(link->text)))};
}

}  // namespace

void add_content_operations(Operations& operations) {
  operations.add_with_nowait<wire::Read>(Needs::current, op_read, op_read_nowait);
  operations.add<wire::Write>(Needs::current, Effect::modifies, op_write);
  operations.add<wire::Commit>(Needs::current, Effect::read_only, op_commit);
  operations.add<wire::Readlink>(Needs::current, Effect::read_only, op_readlink);
}

}  // namespace rpcrdma::server::v4
