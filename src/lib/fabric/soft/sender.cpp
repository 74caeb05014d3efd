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
      Crc32c checksum;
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
  std::array<iovec, 1 + kFramesPerWrite*(WorkRequest::kMaxSges + 2)> pieces_;
  std::size_t frame_count_ = 0;
  std::size_t piece_count_ = 0;
  std::size_t size_ = 0;
};

void Sender::submit(const WorkRequest& wr, CompletionSequencer::WrIndex wr_index) {
  QueuedMessage message{.memory = extents_of(wr.sges()), .wr_index = wr_index};
  message.length = static_cast<std::uint32_t>(total_length(message.memory));
  if (wr.opcode == Opcode::rdma_write) {
    message.header = {
        .opcode = RdmapOpcode::write, .stag = wr.remote.rkey, .offset = wr.remote.offset};
  } else if (wr.opcode == Opcode::rdma_read) {
    // The sink STag only identifies this Read. The peer learns no real STag or address of ours.
    const std::uint32_t msn = next_read_msn_++;
    message.header = {.opcode = RdmapOpcode::read_request,
                      .msn = msn,
                      .read = {.sink_stag = msn,
                               .length = std::exchange(message.length, 0),
                               .source_stag = wr.remote.rkey,
                               .source_offset = wr.remote.offset}};
    ++reads_in_flight_;
  } else if (wr.opcode == Opcode::send_with_invalidate) {
    message.header = {
        .opcode = RdmapOpcode::send_invalidate, .stag = wr.remote.rkey, .msn = next_send_msn_++};
  } else {
    message.header = {.opcode = RdmapOpcode::send, .msn = next_send_msn_++};
  }
  queue_.push_back(message);
}

void Sender::queue_read_response(const ReadRequest& request) {
  queue_.push_back(
      {.header = {.opcode = RdmapOpcode::read_response,
                  .stag = request.sink_stag,
                  .offset = request.sink_offset},
       .memory = {StagRange{request.source_stag, request.length, request.source_offset}},
       .length = request.length});
  ++responses_owed_;
}

void Sender::post_zero_write() { queue_.push_back({.header = {.opcode = RdmapOpcode::write}}); }

void Sender::finish_read() {
  sequencer_.finish(awaited_.front().wr_index);
  awaited_.pop_front();
  --reads_in_flight_;
}

Result<void, Termination> Sender::flush() {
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
      return Termination{written.error()};
    }
    advance(batch, *written);
    if (*written < batch.size()) {
      break;
    }
  }
  return {};
}

void Sender::terminate(TerminateCause cause) {
  queue_.assign(1, {.header = {.opcode = RdmapOpcode::terminate, .msn = 1, .cause = cause}});
  framed_ = 0;
  release();
  (void)flush();
}

Result<void, Termination> Sender::gather(Batch& batch) const {
  std::uint32_t offset = framed_;
  for (auto message = queue_.begin(); released_ && message != queue_.end() && !batch.full();) {
    FrameHeader header = message->header;
    header.payload_size = std::min(message->length - offset, kMaxPayload);
    header.last = offset + header.payload_size == message->length;
    header.offset += offset;
    const AccessKind use = header.opcode == RdmapOpcode::read_response ? AccessKind::remote_read
                                                                       : AccessKind::local_read;
    const auto payload = protection_.resolve(message->memory, offset, header.payload_size, use);
    if (!payload) {
      return blame_stag(payload.error(), use);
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
  if (const auto wr_index = std::exchange(unsent_wr_, std::nullopt)) {
    sequencer_.finish(*wr_index);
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
    if (queue_.front().header.opcode == RdmapOpcode::read_response) {
      response_bytes_ += frame.size;
    }
    if (frame.last) {
      retire_oldest(unsent_.empty());
    }
  }
}

void Sender::retire_oldest(bool wholly_written) {
  const QueuedMessage& message = queue_.front();
  if (message.header.opcode == RdmapOpcode::read_request) {
    awaited_.push_back({*message.wr_index, message.header.read.sink_stag, message.memory});
  } else if (message.header.opcode == RdmapOpcode::read_response) {
    --responses_owed_;
  } else if (!wholly_written) {
    unsent_wr_ = message.wr_index;
  } else if (message.wr_index) {
    sequencer_.finish(*message.wr_index);
  }
  queue_.pop_front();
  framed_ = 0;
}

}  // namespace rpcrdma::fabric::soft
