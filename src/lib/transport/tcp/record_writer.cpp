#include "lib/transport/tcp/record_writer.hpp"

#include <array>

#include "lib/base/pieces.hpp"

namespace rpcrdma::transport {
namespace {

/// The pieces of one write, less the bytes at the front that an earlier write took.
class Gather {
 public:
  explicit Gather(std::size_t skip) : skip_(skip) {}

  void add(std::span<const std::byte> piece) {
    const std::size_t skipped = std::min(skip_, piece.size());
    skip_ -= skipped;
    if (piece = piece.subspan(skipped); !piece.empty() && !full()) {
      pieces_[count_++] = {const_cast<std::byte*>(piece.data()), piece.size()};
      size_ += piece.size();
    }
  }

  bool full() const { return count_ == pieces_.size(); }
  std::span<const iovec> pieces() const { return std::span(pieces_).first(count_); }
  std::size_t size() const { return size_; }

 private:
  std::array<iovec, 128> pieces_;
  std::size_t count_ = 0;
  std::size_t size_ = 0;
  std::size_t skip_;
};

}  // namespace

void RecordWriter::add(Message message, Direction direction) {
  const std::size_t size = message.size();
  bytes_ += size;
  records_.push_back({mark_whole_record(size), std::move(message), direction});
  replies_ += direction == Direction::reply ? 1 : 0;
}

Result<std::size_t, Fault> RecordWriter::flush(fabric::Stream& stream) {
  std::size_t total = 0;
  while (!records_.empty()) {
    Gather gather(front_written_);
    for (auto record = records_.begin(); record != records_.end() && !gather.full(); ++record) {
      gather.add(record->mark);
      for_each_piece(record->message, [&](std::span<const std::byte> piece) { gather.add(piece); });
    }
    Result<std::size_t, Fault> written = stream.write(gather.pieces());
    if (!written) {
      return written;
    }
    advance(*written);
    total += *written;
    if (*written < gather.size()) {
      break;
    }
  }
  return total;
}

void RecordWriter::advance(std::size_t written) {
  front_written_ += written;
  while (!records_.empty()) {
    const Record& front = records_.front();
    const std::size_t size = front.mark.size() + front.message.size();
    if (front_written_ < size) {
      return;
    }
    front_written_ -= size;
    bytes_ -= size - front.mark.size();
    replies_ -= front.direction == Direction::reply ? 1 : 0;
    records_.pop_front();
  }
}

}  // namespace rpcrdma::transport
