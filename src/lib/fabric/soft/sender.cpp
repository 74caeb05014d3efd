#include "lib/fabric/soft/sender.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace rpcrdma::fabric::soft {
namespace {

constexpr std::size_t kFramesPerWrite = 64;
constexpr int kWritesPerTurn = 4;

/// The largest NFS transfer and the reply that follows it make one write.
constexpr std::size_t kBytesPerWrite = (1024 + 64) * std::size_t{1024};

/// The largest message that is copied, and the most that such copies add up to.
constexpr std::uint32_t kMaxCopiedMessage = 1024;
constexpr std::size_t kMaxCopiedBytes = 32 * std::size_t{1024};

/// A zero-length Write's STag means nothing (RFC 5041 section 5.2), but Chelsio's cards end the
/// connection if it is 0.
constexpr FrameHeader kZeroWrite{.opcode = RdmapOpcode::write, .stag = 1};

/// Fills `room`, which has kMaxTrailerSize bytes, with the pad and CRC that follow `covered`: a
/// frame's header and payload. Returns the trailer's size.
std::size_t put_trailer(std::byte* room, std::span<const iovec> covered, std::size_t payload_size,
                        bool crc) {
  std::memset(room, 0, kMaxTrailerSize);
  const std::size_t pad = trailer_size(payload_size) - kCrcSize;
  if (crc) {
    Crc32c checksum;
    for (const iovec& piece : covered) {
      checksum.add(bytes_of(piece));
    }
    checksum.add({room, pad});
    std::ranges::copy(checksum.bytes(), room + pad);
  }
  return pad + kCrcSize;
}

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
    add_piece(
        {frame.trailer.data(), put_trailer(frame.trailer.data(), pieces().subspan(first_piece),
                                           header.payload_size, crc)});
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

[[gnu::flatten]] void Sender::submit(const WorkRequest& wr, CompletionSequencer::WrIndex wr_index) {
  const auto length = static_cast<std::uint32_t>(total_length(wr.sges()));
  const FrameHeader header = begin_message(wr, length);
  if (wr.opcode != Opcode::rdma_read && copy_frame(header, wr.sges())) {
    unsent_wrs_.push_back(wr_index);
  } else {
    append(queue_, {header, extents_of(wr.sges()), wr_index});
  }
}

FrameHeader Sender::begin_message(const WorkRequest& wr, std::uint32_t length) {
  if (wr.opcode == Opcode::rdma_write) {
    return length == 0 ? kZeroWrite
                       : FrameHeader{.opcode = RdmapOpcode::write,
                                     .payload_size = length,
                                     .stag = wr.remote.rkey,
                                     .offset = wr.remote.offset};
  }
  if (wr.opcode == Opcode::rdma_read) {
    // The sink STag only identifies this Read. The peer learns no real STag or address of ours.
    const std::uint32_t msn = next_read_msn_++;
    ++reads_in_flight_;
    return {.opcode = RdmapOpcode::read_request,
            .msn = msn,
            .read = {.sink_stag = msn,
                     .length = length,
                     .source_stag = wr.remote.rkey,
                     .source_offset = wr.remote.offset}};
  }
  const bool invalidates = wr.opcode == Opcode::send_with_invalidate;
  return {.opcode = invalidates ? RdmapOpcode::send_invalidate : RdmapOpcode::send,
          .payload_size = length,
          .stag = invalidates ? wr.remote.rkey : 0,
          .msn = next_send_msn_++};
}

/// False if the message must be queued. That is also where a bad lkey gets reported.
bool Sender::copy_frame(const FrameHeader& header, std::span<const Sge> sges) {
  if (header.payload_size > kMaxCopiedMessage || !queue_.empty() || !released_ || stream_is_full_ ||
      unsent_.size() >= kMaxCopiedBytes) {
    return false;
  }
  const auto room = unsent_.prepare(kMaxHeaderSize + header.payload_size + kMaxTrailerSize);
  std::size_t size = encode(header, room.first<kMaxHeaderSize>()).size();
  for (const Sge& sge : sges) {
    const auto memory = protection_.check(extent_of(sge), AccessKind::local_read);
    if (!memory) {
      return false;
    }
    std::copy_n(memory->data(), memory->size(), room.data() + size);
    size += memory->size();
  }
  const iovec covered{room.data(), size};
  unsent_.commit(size + put_trailer(room.data() + size, {&covered, 1}, header.payload_size, crc_));
  return true;
}

void Sender::queue_read_response(const ReadRequest& request) {
  append(queue_,
         {.header = {.opcode = RdmapOpcode::read_response,
                     .payload_size = request.length,
                     .stag = request.sink_stag,
                     .offset = request.sink_offset},
          .memory = {StagRange{request.source_stag, request.length, request.source_offset}}});
  ++responses_owed_;
}

void Sender::post_zero_write() { append(queue_, {.header = kZeroWrite}); }

void Sender::finish_read() {
  sequencer_.finish(awaited_.front().wr_index);
  awaited_.pop_front();
  --reads_in_flight_;
}

Result<void, Termination> Sender::flush() {
  for (int turn = 0; turn < kWritesPerTurn && has_output(); ++turn) {
    if (auto written = queue_.empty() ? write_unsent() : write_batch();
        !written || stream_is_full_) {
      return written;
    }
  }
  return {};
}

Result<void, Termination> Sender::write_unsent() {
  const iovec piece{unsent_.bytes().data(), unsent_.size()};
  const auto written = stream_.write({&piece, 1});
  if (!written) {
    return Termination{written.error()};
  }
  stream_is_full_ = *written < piece.iov_len;
  advance_unsent(*written);
  return {};
}

Result<void, Termination> Sender::write_batch() {
  unsent_.reserve(kMaxFrameSize);  // For the rest of a frame, should the stream take only a part.
  Batch batch;
  if (!unsent_.empty()) {
    batch.add_piece({unsent_.bytes().data(), unsent_.size()});
  }
  if (auto gathered = gather(batch); !gathered) {
    return gathered;
  }
  const auto written = stream_.write(batch.pieces());
  if (!written) {
    return Termination{written.error()};
  }
  stream_is_full_ = *written < batch.size();
  advance(batch, advance_unsent(*written));
  return {};
}

void Sender::terminate(TerminateCause cause) {
  queue_.clear();
  append(queue_, {.header = {.opcode = RdmapOpcode::terminate, .msn = 1, .cause = cause}});
  framed_ = 0;
  release();
  (void)flush();
}

Result<void, Termination> Sender::gather(Batch& batch) const {
  std::uint32_t offset = framed_;
  for (auto message = queue_.begin(); released_ && message != queue_.end() && !batch.full();) {
    FrameHeader header = message->header;
    header.payload_size = std::min(header.payload_size - offset, kMaxPayload);
    header.last = offset + header.payload_size == message->header.payload_size;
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

/// Returns how much of `written` came after `unsent_`.
std::size_t Sender::advance_unsent(std::size_t written) {
  const std::size_t taken = std::min(written, unsent_.size());
  unsent_.consume(taken);
  if (unsent_.empty()) {
    for (const CompletionSequencer::WrIndex wr_index : unsent_wrs_) {
      sequencer_.finish(wr_index);
    }
    unsent_wrs_.clear();
  }
  return written - taken;
}

void Sender::advance(const Batch& batch, std::size_t written) {
  for (const Batch::Frame& frame : batch.frames()) {
    if (written == 0) {
      break;
    }
    if (written >= frame.size) {
      written -= frame.size;
    } else {
      for (const iovec& piece : frame.pieces) {
        const std::span<const std::byte> bytes = bytes_of(piece);
        const std::span<const std::byte> rest = bytes.subspan(std::min(written, bytes.size()));
        unsent_.add(rest);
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
    append(awaited_, {*message.wr_index, message.header.read.sink_stag, message.memory});
  } else if (message.header.opcode == RdmapOpcode::read_response) {
    --responses_owed_;
  } else if (message.wr_index && wholly_written) {
    sequencer_.finish(*message.wr_index);
  } else if (message.wr_index) {
    unsent_wrs_.push_back(*message.wr_index);
  }
  queue_.pop_front();
  framed_ = 0;
}

}  // namespace rpcrdma::fabric::soft
