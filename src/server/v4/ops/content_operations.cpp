// READ, WRITE, COMMIT and READLINK (RFC 8881 §18). File data is never copied on its way through.

#include <algorithm>
#include <utility>

#include "nfs/v4/contents.hpp"
#include "server/service/dispatch.hpp"
#include "server/service/reading.hpp"
#include "server/v3/conversions.hpp"
#include "server/v4/ops/attributes.hpp"
#include "server/v4/ops/families.hpp"

namespace rpcrdma::server::v4 {
namespace {

Reading reading_of(Compound& call, const wire::Read::Arguments& arguments) {
  return {{call.store, call.caller, call.request, call.bulk_room},
          call.current.bytes(),
          arguments.offset,
          arguments.count};
}

wire::Read::Results results_of(Compound& call, DataRead read) {
  call.current.attributes = read.attributes;
  // A short result holds all the memory that was asked for, which only one in a reply may.
  const bool is_further = std::exchange(call.has_read, true);
  return {.eof = read.at_end,
          .data = is_further ? Buffer::copy_of(read.data.bytes()) : std::move(read.data)};
}

wire::Read::Results read_file(Compound& call, const wire::Read::Arguments& arguments) {
  const Status status = check_stateid(call, call.current, arguments.stateid, storage::Access::read);
  if (status != Status::ok) {
    return {.status = status};
  }
  auto read = read_data(reading_of(call, arguments));
  if (!read) {
    return {.status = file_failure(call, call.current, read.error())};
  }
  return results_of(call, std::move(*read));
}

struct ReadAtOnce {
  std::optional<wire::Read::Results> operator()(Compound& call,
                                                const wire::Read::Arguments& arguments) {
    const Status status =
        check_stateid(call, call.current, arguments.stateid, storage::Access::read);
    auto read = status == Status::ok ? shortcut.read(reading_of(call, arguments)) : std::nullopt;
    return read ? std::optional(results_of(call, std::move(*read))) : std::nullopt;
  }

  ReadShortcut shortcut;
};

wire::Write::Results write_file(Compound& call, const wire::Write::Arguments& arguments) {
  const Status status =
      check_stateid(call, call.current, arguments.stateid, storage::Access::write);
  if (status != Status::ok) {
    return {.status = status};
  }
  const Buffer data = arguments.data.slice(0, kMaxTransfer);
  const auto written = call.store.write(call.caller, call.current.bytes(), arguments.offset,
                                        data.bytes(), durability_of(arguments.stable));
  if (!written) {
    return {.status = file_failure(call, call.current, written.error())};
  }
  call.current.attributes = written->attributes;
  return {.count = static_cast<std::uint32_t>(written->size),
          .committed = arguments.stable,
          .writeverf = written->epoch};
}

wire::Commit::Results commit_file(Compound& call, const wire::Commit::Arguments& /*range*/) {
  const auto committed = call.store.commit(call.caller, call.current.bytes());
  if (!committed) {
    return {.status = file_failure(call, call.current, committed.error())};
  }
  call.current.attributes = committed->attributes;
  return {.writeverf = committed->epoch};
}

wire::Readlink::Results read_link(Compound& call, nfs::Void /*none*/) {
  const auto link = call.store.read_link(call.caller, call.current.bytes());
  if (!link) {
    const bool is_no_link = link.error().number == EINVAL || link.error().number == EISDIR;
    return {.status = is_no_link ? Status::wrong_type : to_status(link.error())};
  }
  call.current.attributes = link->attributes;
  return {.target = Buffer::copy_of(std::as_bytes(std::span(link->text)))};
}

}  // namespace

void add_content_operations(Operations& operations) {
  operations.add_with_shortcut<wire::Read>(Needs::current, read_file, ReadAtOnce());
  operations.add<wire::Write>(Needs::current, Effect::changes, write_file);
  operations.add<wire::Commit>(Needs::current, Effect::looks, commit_file);
  operations.add<wire::Readlink>(Needs::current, Effect::looks, read_link);
}

}  // namespace rpcrdma::server::v4
