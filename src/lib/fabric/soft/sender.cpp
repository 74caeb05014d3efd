#include "lib/fabric/soft/sender.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace rpcrdma::fabric::soft {
namespace {

constexpr std::size_t kFramesPerWrite = 64;
constexpr int kWritesPerTurn = 4;

/// The largest NFS transfer and the reply that follows it make one write.
constexpr std::size_t kBytesPerWrite = (1024 + 64) * std::size_t{1024};

}  // namespace

/// The frames of one write. Its arrays are left unset, since most batches use little of them.
class Sender::Batch {
 public:
  struct Frame {
    std::array<std::byte, kMaxHeaderSize> header;
    std::array<std::byte, kMaxTrailerSize> trailer;
    std::span<const iovec> pieces;
    std::size_t size;
    std::uint32_t payload_size;
    bool last;
  };

  bool full() const { return frame_count_ == kFramesPerWrite || size_ >= kBytesPerWrite; }
  std::size_t size() const { return size_; }
  std::span<const Frame> frames() const { return {frames_.data(), frame_count_}; }
  std::span<const iovec> pieces() const { return {pieces_.data(), piece_count_}; }

  void add_piece(iovec piece) {
    pieces_[piece_count_++] = piece;
    size_ += piece.iov_len;
  }

  void add_frame(const FrameHeader& header, const Resolved& payload, bool crc) {
    const std::size_t first_piece = piece_count_;
    const std::size_t size_before = size_;
    Frame& frame = frames_[frame_count_++];
    add_piece({frame.header.data(), encode(header, frame.header).size()});
    for (const iovec& piece : payload.pieces()) {
      add_piece(piece);
    }
    frame.trailer = {};
    const std::size_t pad = trailer_size(header.payload_size) - kCrcSize;
    if (crc) {
      Checksum checksum;
      for (const iovec& piece : pieces().subspan(first_piece)) {
        checksum.add(bytes_of(piece));
      }
      checksum.add(std::span(frame.trailer).first(pad));
      std::ranges::copy(checksum.bytes(), &frame.trailer[pad]);
    }
    add_piece({frame.trailer.data(), pad + kCrcSize});
    frame.pieces = pieces().subspan(first_piece);
    frame.size = size_ - size_before;
    frame.payload_size = header.payload_size;
    frame.last = header.last;
  }

 private:
  std::array<Frame, kFramesPerWrite> frames_;
  std::array<iovec, 1 + kFramesPerWrite*(Work::kMaxSegments + 2)> pieces_;
  std::size_t frame_count_ = 0;
  std::size_t piece_count_ = 0;
  std::size_t size_ = 0;
};

void Sender::submit(const Work& work, WorkLedger::Ticket ticket) {
  Message message{.memory = extents_of(work.segments()), .ticket = ticket};
  message.length = static_cast<std::uint32_t>(total_length(message.memory));
  if (work.opcode == Opcode::write) {
    message.header = {
        .operation = Operation::write, .key = work.remote.key, .offset = work.remote.offset};
  } else if (work.opcode == Opcode::read) {
    // The sink's key is only a name for this Read. The peer learns no key or address of ours.
    const std::uint32_t sequence = next_read_++;
    message.header = {.operation = Operation::read_request,
                      .sequence = sequence,
                      .read = {.sink_key = sequence,
                               .length = std::exchange(message.length, 0),
                               .source_key = work.remote.key,
                               .source_offset = work.remote.offset}};
    ++reads_in_flight_;
  } else if (work.opcode == Opcode::send_with_invalidate) {
    message.header = {
        .operation = Operation::send_invalidate, .key = work.remote.key, .sequence = next_send_++};
  } else {
    message.header = {.operation = Operation::send, .sequence = next_send_++};
  }
  queue_.push_back(message);
}

void Sender::answer(const ReadRequest& request) {
  queue_.push_back({.header = {.operation = Operation::read_response,
                               .key = request.sink_key,
                               .offset = request.sink_offset},
                    .memory = {Extent{request.source_key, request.length, request.source_offset}},
                    .length = request.length});
  ++answers_owed_;
}

void Sender::nudge() { queue_.push_back({.header = {.operation = Operation::write}}); }

void Sender::finish_read() {
  ledger_.finish(awaited_.front().ticket);
  awaited_.pop_front();
  --reads_in_flight_;
}

Result<void, Breach> Sender::flush() {
  for (int turn = 0; turn < kWritesPerTurn && has_output(); ++turn) {
    Batch batch;
    if (!unsent_.empty()) {
      batch.add_piece({unsent_.data(), unsent_.size()});
    }
    if (auto gathered = gather(batch); !gathered) {
      return gathered;
    }
    const auto written = stream_.write(batch.pieces());
    if (!written) {
      return Breach{written.error()};
    }
    advance(batch, *written);
    if (*written < batch.size()) {
      break;
    }
  }
  return {};
}

void Sender::terminate(Violation violation) {
  queue_.assign(
      1, {.header = {.operation = Operation::terminate, .sequence = 1, .violation = violation}});
  framed_ = 0;
  release();
  (void)flush();
}

Result<void, Breach> Sender::gather(Batch& batch) const {
  std::uint32_t offset = framed_;
  for (auto message = queue_.begin(); released_ && message != queue_.end() && !batch.full();) {
    FrameHeader header = message->header;
    header.payload_size = std::min(message->length - offset, kMaxPayload);
    header.last = offset + header.payload_size == message->length;
    header.offset += offset;
    const Use use =
        header.operation == Operation::read_response ? Use::remote_read : Use::local_read;
    const auto payload = protection_.resolve(message->memory, offset, header.payload_size, use);
    if (!payload) {
      return blame_key(payload.error(), use);
    }
    batch.add_frame(header, *payload, crc_);
    offset += header.payload_size;
    if (header.last) {
      offset = 0;
      ++message;
    }
  }
  return {};
}

void Sender::advance(const Batch& batch, std::size_t written) {
  if (written < unsent_.size()) {
    unsent_.erase(unsent_.begin(), unsent_.begin() + static_cast<std::ptrdiff_t>(written));
    return;
  }
  written -= std::exchange(unsent_, {}).size();
  if (const auto ticket = std::exchange(unsent_ticket_, std::nullopt)) {
    ledger_.finish(*ticket);
  }
  for (const Batch::Frame& frame : batch.frames()) {
    if (written == 0) {
      break;
    }
    if (written >= frame.size) {
      written -= frame.size;
    } else {
      unsent_.reserve(frame.size - written);
      for (const iovec& piece : frame.pieces) {
        const std::span<const std::byte> bytes = bytes_of(piece);
        const std::span<const std::byte> rest = bytes.subspan(std::min(written, bytes.size()));
        unsent_.insert(unsent_.end(), rest.begin(), rest.end());
        written -= bytes.size() - rest.size();
      }
    }
    framed_ += frame.payload_size;
    if (queue_.front().header.operation == Operation::read_response) {
      bytes_answered_ += frame.size;
    }
    if (frame.last) {
      retire_oldest(unsent_.empty());
    }
  }
}

void Sender::retire_oldest(bool wholly_written) {
  const Message& message = queue_.front();
  if (message.header.operation == Operation::read_request) {
    awaited_.push_back({*message.ticket, message.header.read.sink_key, message.memory});
  } else if (message.header.operation == Operation::read_response) {
    --answers_owed_;
  } else if (!wholly_written) {
    unsent_ticket_ = message.ticket;
  } else if (message.ticket) {
    ledger_.finish(*message.ticket);
  }
  queue_.pop_front();
  framed_ = 0;
}

}  // namespace rpcrdma::fabric::soft
