// READ, WRITE, COMMIT and READLINK (RFC 1813 §3.3). File data is never copied on its way through.

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "server/dispatch.hpp"
#include "server/v3_convert.hpp"

namespace rpcrdma::server {
namespace {

/// A request gives its registered memory only once, so that is kept for a second attempt.
std::span<std::byte> room_for(const Context& call, const v3::RangeArguments& arguments) {
  if (call.room.empty()) {
    call.room = call.request.bulk_buffer(std::min(arguments.count, kMaxTransfer));
  }
  return call.room.bytes();
}

v3::ReadResults results_of(const Context& call, const storage::BytesRead& read) {
  return {.attributes = to_wire(read.attributes),
          .count = static_cast<std::uint32_t>(read.size),
          .eof = read.at_end,
          .data = std::exchange(call.room, {}).slice(0, read.size)};
}

v3::ReadResults read_file(const Context& call, const v3::RangeArguments& arguments) {
  const auto read = call.store.read(call.caller, arguments.file.bytes(), arguments.offset,
                                    room_for(call, arguments));
  return read ? results_of(call, *read) : failed<v3::ReadResults>(read.error());
}

/// Reads on the loop. A small read costs less than handing it to a worker would. A large one saves
/// a lone reader two wake-ups, but many are better copied side by side, so they get at most half of
/// the loop's time and the workers take the rest.
class ReadShortcut {
 public:
  std::optional<v3::ReadResults> operator()(const Context& call,
                                            const v3::RangeArguments& arguments) {
    if (arguments.count <= kSmallRead) {
      return read(call, arguments);
    }
    const TimePoint began = std::chrono::steady_clock::now();
    if (began < next_large_read_) {
      return std::nullopt;
    }
    auto results = read(call, arguments);
    const TimePoint ended = std::chrono::steady_clock::now();
    next_large_read_ = ended + (ended - began);
    return results;
  }

 private:
  static constexpr std::uint32_t kSmallRead = 64 * 1024;

  static std::optional<v3::ReadResults> read(const Context& call,
                                             const v3::RangeArguments& arguments) {
    const auto got = call.store.read_at_once(call.caller, arguments.file.bytes(), arguments.offset,
                                             room_for(call, arguments));
    return got ? std::optional(results_of(call, *got)) : std::nullopt;
  }

  TimePoint next_large_read_;
};

storage::Durability durability_of(v3::Stability stability) {
  if (stability == v3::Stability::unstable) {
    return storage::Durability::none;
  }
  return stability == v3::Stability::data_sync ? storage::Durability::data
                                               : storage::Durability::data_and_metadata;
}

v3::WriteResults write_file(const Context& call, const v3::WriteArguments& arguments) {
  if (arguments.count != arguments.data.size()) {
    return {.status = nfs::Status::inval};
  }
  const auto data = arguments.data.bytes().first(std::min(arguments.count, kMaxTransfer));
  const auto written = call.store.write(call.caller, arguments.file.bytes(), arguments.offset, data,
                                        durability_of(arguments.stability));
  if (!written) {
    return failed<v3::WriteResults>(written.error());
  }
  // Writes to one file run side by side, so there is no true "just before" to report.
  return {.change = {.after = to_wire(written->attributes)},
          .count = static_cast<std::uint32_t>(written->size),
          .stability = arguments.stability,
          .verifier = written->epoch};
}

v3::CommitResults commit_file(const Context& call, const v3::RangeArguments& arguments) {
  const auto committed = call.store.commit(call.caller, arguments.file.bytes());
  if (!committed) {
    return failed<v3::CommitResults>(committed.error());
  }
  return {.change = {.after = to_wire(committed->attributes)}, .verifier = committed->epoch};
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
  add_with_shortcut<v3::Read>(program, backend, read_file, ReadShortcut());
  add<v3::Write>(program, backend, Runs::once, write_file);
  add<v3::Commit>(program, backend, Runs::again, commit_file);
  add<v3::Readlink>(program, backend, Runs::again, read_link);
}

}  // namespace rpcrdma::server
