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
  const auto is_in_pipe = [](const BulkItem& item) { return item.data.pipe() >= 0; };
  const bool is_small =
      size <= kLargestPacked && std::ranges::none_of(message.body.bulk, is_in_pipe);
  std::byte* out = pack(mark.size() + (is_small ? size : message.header.size()));
  out = std::copy_n(mark.data(), mark.size(), out);
  Message body;
  if (is_small) {
    message.copy_to(out);
    clear(message.body);
  } else {
    std::copy_n(message.header.data(), message.header.size(), out);
    move_into(body, message.body);
    auto piped = body.bulk.cbegin();
    for_each_piece(body, [&](std::span<const std::byte> piece) {
      pieces_.push_back({piece});
      if (piece.data() == nullptr) {
        piped = std::find_if(piped, body.bulk.cend(), is_in_pipe);
        pieces_.back().pipe = piped++->data.pipe();
      }
    });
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
    auto piece = pieces_.begin();
    for (; piece != pieces_.end() && piece->pipe < 0 && count < gather.size(); ++piece) {
      gather[count++] = {const_cast<std::byte*>(piece->bytes.data()), piece->bytes.size()};
      size += piece->bytes.size();
    }
    const std::span<const iovec> head = std::span(gather).first(count);
    const std::size_t piped = piece != pieces_.end() && piece->pipe >= 0 ? piece->bytes.size() : 0;
    size += piped;
    Result<std::size_t, Fault> written =
        piped > 0 ? stream.splice(head, piece->pipe, piped) : stream.write(head);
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
    Piece& front = pieces_.front();
    front.bytes = front.bytes.subspan(front.pipe < 0 ? written : 0, front.bytes.size() - written);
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
