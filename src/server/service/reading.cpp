#include "server/service/reading.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace rpcrdma::server {
namespace {

constexpr std::uint32_t kSmallRead = 64 * 1024;

/// A request hands out its registered memory only once, so the buffer is kept for a second attempt.
std::span<std::byte> bulk_buffer_for(const FileRead& wanted) {
  Buffer& bulk_buffer = wanted.call.bulk_buffer;
  if (bulk_buffer.empty()) {
    bulk_buffer = wanted.call.request.bulk_buffer(std::min(wanted.count, kMaxTransfer));
  }
  return bulk_buffer.bytes();
}

DataRead take_data(const FileRead& wanted, const storage::BytesRead& read) {
  Buffer data = std::move(wanted.call.bulk_buffer);
  data.narrow(0, read.size);
  return {std::move(data), read.at_end, read.attributes};
}

std::optional<DataRead> read_from_memory(const FileRead& wanted) {
  const ProcedureContext& call = wanted.call;
  const auto read =
      call.store.read_nowait(call.caller, wanted.file, wanted.offset, bulk_buffer_for(wanted));
  return read ? std::optional(take_data(wanted, *read)) : std::nullopt;
}

}  // namespace

storage::ErrnoOr<DataRead> read_data(const FileRead& wanted) {
  const ProcedureContext& call = wanted.call;
  const auto read =
      call.store.read(call.caller, wanted.file, wanted.offset, bulk_buffer_for(wanted));
  if (!read) {
    return read.error();
  }
  return take_data(wanted, *read);
}

std::optional<DataRead> read_data_nowait(const FileRead& wanted) {
  thread_local TimePoint next_large_read;
  if (wanted.count <= kSmallRead) {
    return read_from_memory(wanted);
  }
  const TimePoint began = std::chrono::steady_clock::now();
  if (began < next_large_read) {
    return std::nullopt;
  }
  auto read = read_from_memory(wanted);
  const TimePoint ended = std::chrono::steady_clock::now();
  next_large_read = ended + (ended - began);
  return read;
}

}  // namespace rpcrdma::server
