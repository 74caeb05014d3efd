#include "lib/fabric/soft/receiver.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace rpcrdma::fabric::soft {
namespace {

constexpr std::size_t kStagingSize = 16 * std::size_t{1024};
constexpr int kReadsPerTurn = 32;

/// Within a message of frames this large, another read costs less than copying the next one.
constexpr std::size_t kBulkPayload = 8 * std::size_t{1024};

}  // namespace

Receiver::Receiver(Stream& stream, Protection& protection, Sender& sender,
                   Function<bool(Arrival)> on_message)
    : stream_(stream),
      protection_(protection),
      sender_(sender),
      on_message_(std::move(on_message)),
      staging_(kStagingSize) {}

void Receiver::enable_crc() {
  crc_ = true;
  staging_.resize(kMaxFrameSize + kStagingSize);
}

Result<void, Breach> Receiver::receive() {
  for (int turn = 0; turn < kReadsPerTurn && !stopped_; ++turn) {
    const auto more = fill();
    if (!more) {
      return more.error();
    }
    if (auto digested = digest(); !digested || !*more) {
      return digested;
    }
  }
  return {};
}

std::uint64_t Receiver::bytes_read() const {
  const bool is_within_one = frame_ && frame_->header.operation == Operation::read_response;
  return bytes_read_ + (is_within_one ? frame_->header.payload_size - frame_->payload_left : 0);
}

Result<bool, Breach> Receiver::fill() {
  std::memmove(staging_.data(), staging_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);

  std::array<iovec, Work::kMaxSegments + 1> pieces{};
  std::size_t count = 0;
  std::size_t room = staging_.size() - end_;
  const std::size_t direct = frame_ ? frame_->payload_left : 0;
  if (direct > 0) {  // Nothing is staged then: digest() has placed it.
    const auto memory = protection_.resolve(frame_->memory, frame_->position, direct, frame_->use);
    if (!memory) {
      return blame_key(memory.error(), frame_->use);
    }
    std::ranges::copy(memory->pieces(), pieces.begin());
    count = memory->count;
    if (!frame_->header.last && frame_->header.payload_size >= kBulkPayload) {
      room = kMaxTrailerSize + kMaxHeaderSize;
    }
  }
  pieces[count++] = {staging_.data() + end_, room};

  const auto received = stream_.read({pieces.data(), count});
  if (!received) {
    return Breach{received.error()};
  }
  const std::size_t placed = std::min(*received, direct);
  if (placed > 0) {
    frame_->position += placed;
    frame_->payload_left -= placed;
  }
  end_ += *received - placed;
  return *received == direct + room;
}

Result<void, Breach> Receiver::digest() {
  while (!stopped_) {
    if (!frame_) {
      if (auto started = start_frame(); !started || !frame_) {
        return started;
      }
    }
    if (auto placed = place_staged(*frame_); !placed) {
      return placed;
    }
    if (frame_->payload_left > 0 || frame_->trailer_left > 0) {
      break;
    }
    if (auto finished = finish_frame(std::exchange(frame_, std::nullopt)->header); !finished) {
      return finished;
    }
  }
  return {};
}

Result<void, Breach> Receiver::start_frame() {
  if (crc_) {
    const std::optional<std::size_t> size = frame_size(staged());
    if (!size || staged().size() < *size) {
      return {};
    }
    if (!has_good_crc(staged().first(*size))) {
      return blame_peer(Violation::bad_crc);
    }
  }
  const auto decoded = decode_header(staged());
  if (!decoded) {
    return blame_peer(decoded.error());
  }
  if (!*decoded) {
    return {};
  }
  const FrameHeader& header = **decoded;
  if (header.operation == Operation::terminate) {
    return Breach{{Reason::protocol_error, EREMOTEIO,
                   "the peer ended the connection over " + describe(header.violation)}};
  }
  Frame frame{.header = header,
              .payload_left = header.payload_size,
              .trailer_left = trailer_size(header.payload_size)};
  if (const auto aimed = aim(frame); !aimed) {
    return blame_peer(aimed.error());
  }
  begin_ += header_size(header.operation);
  frame_ = frame;
  return {};
}

Result<void, Violation> Receiver::aim(Frame& frame) const {
  const FrameHeader& header = frame.header;
  if (header.operation == Operation::read_request) {
    return {};
  }
  if (header.operation == Operation::write) {
    frame.memory = {Extent{header.key, header.payload_size, header.offset}};
    frame.use = Use::remote_write;
    return {};
  }
  if (header.operation == Operation::read_response) {
    const AwaitedRead* read = sender_.oldest_read();
    if (read == nullptr) {
      return Violation::unexpected_operation;
    }
    // An empty frame's key and offset mean nothing (RFC 5041 section 5.2).
    if (header.payload_size > 0 && header.key != read->sink_key) {
      return Violation::unknown_sink;
    }
    const std::uint64_t left = total_length(read->sink) - response_progress_;
    if ((header.payload_size > 0 && header.offset != response_progress_) ||
        header.payload_size > left || (header.last && header.payload_size != left)) {
      return Violation::sink_out_of_bounds;
    }
    frame.memory = read->sink;
    frame.position = response_progress_;
    return {};
  }
  if (header.sequence != next_send_) {
    return Violation::wrong_sequence;
  }
  if (header.offset != send_progress_) {
    return Violation::wrong_offset;
  }
  if (receives_.empty()) {
    return Violation::no_buffer;
  }
  if (header.payload_size > total_length(receives_.front()) - send_progress_) {
    return Violation::too_long;
  }
  frame.memory = receives_.front();
  frame.position = send_progress_;
  return {};
}

Result<void, Breach> Receiver::place_staged(Frame& frame) {
  const std::size_t length = std::min(frame.payload_left, staged().size());
  const auto memory = protection_.resolve(frame.memory, frame.position, length, frame.use);
  if (!memory) {
    return blame_key(memory.error(), frame.use);
  }
  for (const iovec& piece : memory->pieces()) {
    std::memcpy(piece.iov_base, staged().data(), piece.iov_len);
    begin_ += piece.iov_len;
  }
  frame.position += length;
  frame.payload_left -= length;

  const std::size_t skipped = std::min(frame.trailer_left, staged().size());
  begin_ += skipped;
  frame.trailer_left -= skipped;
  return {};
}

Result<void, Breach> Receiver::finish_frame(const FrameHeader& header) {
  heard_ = true;
  sender_.release();
  switch (header.operation) {
    case Operation::write:
      return {};
    case Operation::read_request:
      return finish_read_request(header);
    case Operation::read_response:
      bytes_read_ += header.payload_size;
      response_progress_ += header.payload_size;
      if (header.last) {
        response_progress_ = 0;
        sender_.finish_read();
      }
      return {};
    default:
      return finish_send(header);
  }
}

Result<void, Breach> Receiver::finish_send(const FrameHeader& header) {
  send_progress_ += header.payload_size;
  if (!header.last) {
    return {};
  }
  Arrival arrival{.length = std::exchange(send_progress_, 0)};
  if (header.operation == Operation::send_invalidate ||
      header.operation == Operation::send_solicited_invalidate) {
    if (!protection_.invalidate_for_peer(header.key)) {
      return blame_peer(Violation::cannot_invalidate);
    }
    arrival.invalidated = true;
    arrival.invalidated_key = header.key;
  }
  ++next_send_;
  receives_.pop_front();
  stopped_ = !on_message_(arrival);
  return {};
}

Result<void, Breach> Receiver::finish_read_request(const FrameHeader& header) {
  if (header.sequence != next_read_++) {
    return blame_peer(Violation::wrong_sequence);
  }
  // Even at depth 0 there is room for the empty Read that says "ready to receive".
  const std::uint32_t depth = header.read.length == 0 ? std::max(read_depth_, 1U) : read_depth_;
  if (sender_.answers_owed() >= depth) {
    return blame_peer(Violation::no_buffer);
  }
  // The sender checks again, frame by frame. This check keeps a later bind from excusing the Read.
  const ReadRequest& read = header.read;
  const auto memory = protection_.resolve(
      {Extent{read.source_key, read.length, read.source_offset}}, 0, read.length, Use::remote_read);
  if (!memory) {
    return blame_peer(memory.error());
  }
  sender_.answer(read);
  return {};
}

}  // namespace rpcrdma::fabric::soft
