// READ, WRITE, COMMIT and READLINK (RFC 1813 §3.3). File data is never copied on its way through.

#include <algorithm>
#include <optional>
#include <utility>

#include "server/service/dispatch.hpp"
#include "server/service/reading.hpp"
#include "server/v3/conversions.hpp"

namespace rpcrdma::server {
namespace {

FileRead file_read_of(const ProcedureContext& call, const v3::RangeArguments& arguments) {
  return {call, arguments.file.bytes(), arguments.offset, arguments.count};
}

v3::ReadResults results_of(DataRead read) {
  return {.attributes = to_wire(read.attributes),
          .count = static_cast<std::uint32_t>(read.data.size()),
          .eof = read.at_end,
          .data = std::move(read.data)};
}

v3::ReadResults proc_read(const ProcedureContext& call, const v3::RangeArguments& arguments) {
  auto read = read_data(file_read_of(call, arguments));
  return read ? results_of(std::move(*read)) : failed<v3::ReadResults>(read.error());
}

std::optional<v3::ReadResults> proc_read_nowait(const ProcedureContext& call,
                                                const v3::RangeArguments& arguments) {
  auto read = read_data_nowait(file_read_of(call, arguments));
  return read ? std::optional(results_of(std::move(*read))) : std::nullopt;
}

v3::WriteResults proc_write(const ProcedureContext& call, const v3::WriteArguments& arguments) {
  if (arguments.count != arguments.data.size()) {
    return {.status = nfs::Status::inval};
  }
  const auto data = arguments.data.bytes().first(std::min(arguments.count, kMaxTransfer));
  const auto written =
      call.store.write(call.caller, arguments.file.bytes(), arguments.offset, data,
                       durability_of(arguments.stable), storage::PreOpAttributes::wanted);
  if (!written) {
    return failed<v3::WriteResults>(written.error());
  }
  // The wcc data lets a client tell its own writes from another client's (RFC 1813 §2.6).
  return {.file_wcc = written->before ? to_wire(storage::Wcc{*written->before, written->attributes})
                                      : v3::WccData{.after = to_wire(written->attributes)},
          .count = static_cast<std::uint32_t>(written->size),
          .committed = arguments.stable,
          .writeverf = written->write_verifier};
}

v3::CommitResults proc_commit(const ProcedureContext& call, const v3::RangeArguments& arguments) {
  const auto committed = call.store.commit(call.caller, arguments.file.bytes());
  if (!committed) {
    return failed<v3::CommitResults>(committed.error());
  }
  return {.file_wcc = {.after = to_wire(committed->attributes)},
          .writeverf = committed->write_verifier};
}

v3::ReadlinkResults proc_readlink(const ProcedureContext& call, const v3::FileHandle& file) {
  const auto link = call.store.read_link(call.caller, file.bytes());
  if (!link) {
    return failed<v3::ReadlinkResults>(link.error());
  }
  return {.attributes = to_wire(link->attributes),
          .target = Buffer::copy_of(std::as_bytes(std::span(link->text)))};
}

}  // namespace

void add_v3_contents(Program& program, Backend& backend) {
  constexpr auto kData = WorkerPool::Lane::data;
  add_with_nowait<v3::Read>(program, backend, proc_read, proc_read_nowait).lane = kData;
  add<v3::Write>(program, backend, Idempotency::non_idempotent, proc_write).lane = kData;
  add<v3::Commit>(program, backend, Idempotency::idempotent, proc_commit).lane = kData;
  add<v3::Readlink>(program, backend, Idempotency::idempotent, proc_readlink);
}

}  // namespace rpcrdma::server
