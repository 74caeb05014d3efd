#include "lib/transport/tcp/record_writer.hpp"

#include <algorithm>
#include <array>

namespace rpcrdma::transport {
namespace {

/// With its header, the largest block that is recycled.
constexpr std::size_t kBlockSize = 8192 - 64;
constexpr std::size_t kLargestPacked = 1024;
constexpr std::size_t kPiecesPerWrite = 256;

}  // namespace

void RecordWriter::add(RpcMessage&& message, Direction direction) {
  const std::size_t size = message.size();
  const RecordMark mark = mark_whole_record(size);
  const bool is_small = size <= kLargestPacked;
  std::byte* out = pack(mark.size() + (is_small ? size : message.header.size()));
  out = std::copy_n(mark.data(), mark.size(), out);
  Message body;
  if (is_small) {
    message.copy_to(out);
    clear(message.body);
  } else {
    std::copy_n(message.header.data(), message.header.size(), out);
    move_into(body, message.body);
    for_each_piece(body, [this](std::span<const std::byte> piece) { pieces_.push_back({piece}); });
  }
  records_.push_back({size, direction, std::move(body)});
  bytes_ += size;
  replies_ += direction == Direction::reply ? 1 : 0;
}

/// Returns room for the next bytes of the stream.
std::byte* RecordWriter::pack(std::size_t size) {
  const bool fits = size <= block_room_.size();
  if (!fits) {
    block_room_ = Buffer::allocate(kBlockSize);
  }
  std::byte* room = block_room_.data();
  if (fits && !pieces_.back().block.empty()) {
    std::span<const std::byte>& last = pieces_.back().bytes;
    last = {last.data(), last.size() + size};
  } else {
    pieces_.push_back({{room, size}, block_room_.share()});
  }
  block_room_.narrow(size, kBlockSize);
  return room;
}

Result<std::size_t, Fault> RecordWriter::flush(fabric::Stream& stream) {
  std::size_t total = 0;
  while (!pieces_.empty()) {
    std::array<iovec, kPiecesPerWrite> gather;
    std::size_t count = 0;
    std::size_t size = 0;
    for (auto piece = pieces_.begin(); piece != pieces_.end() && count < gather.size(); ++piece) {
      gather[count++] = {const_cast<std::byte*>(piece->bytes.data()), piece->bytes.size()};
      size += piece->bytes.size();
    }
    Result<std::size_t, Fault> written = stream.write(std::span(gather).first(count));
    if (!written) {
      return written;
    }
    advance(*written);
    total += *written;
    if (*written < size) {
      break;
    }
  }
  return total;
}

void RecordWriter::advance(std::size_t written) {
  front_written_ += written;
  while (!pieces_.empty() && written >= pieces_.front().bytes.size()) {
    written -= pieces_.front().bytes.size();
    pieces_.pop_front();
  }
  if (pieces_.empty()) {
    block_room_ = {};  // An idle connection keeps no block.
  } else {
    pieces_.front().bytes = pieces_.front().bytes.subspan(written);
  }
  while (!records_.empty() && front_written_ >= sizeof(RecordMark) + records_.front().size) {
    const Record& front = records_.front();
    front_written_ -= sizeof(RecordMark) + front.size;
    bytes_ -= front.size;
    replies_ -= front.direction == Direction::reply ? 1 : 0;
    records_.pop_front();
  }
}

}  // namespace rpcrdma::transport
