// READ, WRITE, COMMIT and READLINK (RFC 1813 §3.3). File data is never copied on its way through.

#include <algorithm>
#include <optional>
#include <utility>

#include "server/service/dispatch.hpp"
#include "server/service/reading.hpp"
#include "server/v3/conversions.hpp"

namespace rpcrdma::server {
namespace {

Reading reading_of(const Context& call, const v3::RangeArguments& arguments) {
  return {call, arguments.file.bytes(), arguments.offset, arguments.count};
}

v3::ReadResults results_of(DataRead read) {
  return {.attributes = to_wire(read.attributes),
          .count = static_cast<std::uint32_t>(read.data.size()),
          .eof = read.at_end,
          .data = std::move(read.data)};
}

v3::ReadResults read_file(const Context& call, const v3::RangeArguments& arguments) {
  auto read = read_data(reading_of(call, arguments));
  return read ? results_of(std::move(*read)) : failed<v3::ReadResults>(read.error());
}

struct ReadFromMemory {
  std::optional<v3::ReadResults> operator()(const Context& call,
                                            const v3::RangeArguments& arguments) {
    auto read = shortcut.read(reading_of(call, arguments));
    return read ? std::optional(results_of(std::move(*read))) : std::nullopt;
  }

  ReadShortcut shortcut;
};

v3::WriteResults write_file(const Context& call, const v3::WriteArguments& arguments) {
  if (arguments.count != arguments.data.size()) {
    return {.status = nfs::Status::inval};
  }
  const auto data = arguments.data.bytes().first(std::min(arguments.count, kMaxTransfer));
  const auto written =
      call.store.write(call.caller, arguments.file.bytes(), arguments.offset, data,
                       durability_of(arguments.stable), storage::PriorAttributes::wanted);
  if (!written) {
    return failed<v3::WriteResults>(written.error());
  }
  // By the attributes before, a client tells its own writes from another's (RFC 1813 §2.6).
  return {.file_wcc = written->before
                          ? to_wire(storage::Transition{*written->before, written->attributes})
                          : v3::WccData{.after = to_wire(written->attributes)},
          .count = static_cast<std::uint32_t>(written->size),
          .committed = arguments.stable,
          .writeverf = written->epoch};
}

v3::CommitResults commit_file(const Context& call, const v3::RangeArguments& arguments) {
  const auto committed = call.store.commit(call.caller, arguments.file.bytes());
  if (!committed) {
    return failed<v3::CommitResults>(committed.error());
  }
  return {.file_wcc = {.after = to_wire(committed->attributes)}, .writeverf = committed->epoch};
}

v3::ReadlinkResults read_link(const Context& call, const v3::FileHandle& file) {
  const auto link = call.store.read_link(call.caller, file.bytes());
  if (!link) {
    return failed<v3::ReadlinkResults>(link.error());
  }
  return {.attributes = to_wire(link->attributes),
          .target = Buffer::copy_of(std::as_bytes(std::span(link->text)))};
}

}  // namespace

void add_v3_contents(Program& program, Backend& backend) {
  add_with_shortcut<v3::Read>(program, backend, read_file, ReadFromMemory());
  add<v3::Write>(program, backend, Runs::once, write_file);
  add<v3::Commit>(program, backend, Runs::again, commit_file);
  add<v3::Readlink>(program, backend, Runs::again, read_link);
}

}  // namespace rpcrdma::server
