#include "server/service/reading.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace rpcrdma::server {
namespace {

constexpr std::uint32_t kSmallRead = 64 * 1024;

/// A request gives its registered memory only once, so that is kept for a second attempt.
std::span<std::byte> room_for(const Reading& reading) {
  Buffer& room = reading.call.room;
  if (room.empty()) {
    room = reading.call.request.bulk_buffer(std::min(reading.count, kMaxTransfer));
  }
  return room.bytes();
}

DataRead take_data(const Reading& reading, const storage::BytesRead& read) {
  return {std::exchange(reading.call.room, {}).slice(0, read.size), read.at_end, read.attributes};
}

std::optional<DataRead> read_from_memory(const Reading& reading) {
  const Context& call = reading.call;
  const auto read =
      call.store.read_at_once(call.caller, reading.file, reading.offset, room_for(reading));
  return read ? std::optional(take_data(reading, *read)) : std::nullopt;
}

}  // namespace

storage::Outcome<DataRead> read_data(const Reading& reading) {
  const Context& call = reading.call;
  const auto read = call.store.read(call.caller, reading.file, reading.offset, room_for(reading));
  if (!read) {
    return read.error();
  }
  return take_data(reading, *read);
}

std::optional<DataRead> ReadShortcut::read(const Reading& reading) {
  if (reading.count <= kSmallRead) {
    return read_from_memory(reading);
  }
  const TimePoint began = std::chrono::steady_clock::now();
  if (began < next_large_read_) {
    return std::nullopt;
  }
  auto read = read_from_memory(reading);
  const TimePoint ended = std::chrono::steady_clock::now();
  next_large_read_ = ended + (ended - began);
  return read;
}

}  // namespace rpcrdma::server
