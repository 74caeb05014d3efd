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
                   Function<bool(ReceiveCompletion)> on_message)
    : stream_(stream),
      protection_(protection),
      sender_(sender),
      on_message_(std::move(on_message)),
      staging_(kStagingSize) {}

void Receiver::enable_crc() {
  crc_ = true;
  staging_.resize(kMaxFrameSize + kStagingSize);
}

Result<void, Termination> Receiver::receive() {
  for (int turn = 0; turn < kReadsPerTurn && !stopped_; ++turn) {
    const auto more = fill();
    if (!more) {
      return more.error();
    }
    if (auto parsed = parse_staged(); !parsed || !*more) {
      return parsed;
    }
  }
  return {};
}

std::uint64_t Receiver::bytes_read() const {
  const bool is_within_one = frame_ && frame_->header.opcode == RdmapOpcode::read_response;
  return bytes_read_ + (is_within_one ? frame_->header.payload_size - frame_->payload_left : 0);
}

Result<bool, Termination> Receiver::fill() {
  if (begin_ < end_) {
    std::memmove(staging_.data(), staging_.data() + begin_, end_ - begin_);
  }
  end_ -= std::exchange(begin_, 0);

  std::array<iovec, WorkRequest::kMaxSges + 1> pieces{};
  std::size_t count = 0;
  std::size_t room = staging_.size() - end_;
  const std::size_t direct = frame_ ? frame_->payload_left : 0;
  if (direct > 0) {  // Nothing is staged then: parse_staged() has placed it.
    const auto memory = protection_.resolve(frame_->memory, frame_->position, direct, frame_->use);
    if (!memory) {
      return blame_stag(memory.error(), frame_->use);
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
    return Termination{received.error()};
  }
  const std::size_t placed = std::min(*received, direct);
  if (placed > 0) {
    frame_->position += placed;
    frame_->payload_left -= placed;
  }
  end_ += *received - placed;
  return *received == direct + room;
}

// Flattened, since the calls and the copies of results would be a third of a small frame's cost.
[[gnu::flatten]] Result<void, Termination> Receiver::parse_staged() {
  while (!stopped_) {
    if (frame_) {
      if (auto placed = place_staged(*frame_);
          !placed || frame_->payload_left > 0 || frame_->trailer_left > 0) {
        return placed;
      }
      if (auto finished = finish_frame(std::exchange(frame_, std::nullopt)->header); !finished) {
        return finished;
      }
      continue;
    }
    const auto decoded = staged_header();
    if (!decoded) {
      return blame_peer(decoded.error());
    }
    if (!*decoded) {
      break;
    }
    const FrameHeader& header = **decoded;
    const bool is_whole_send = is_send(header.opcode) && frame_size(staged()) <= staged().size();
    if (auto taken = is_whole_send ? take_whole_send(header) : start_frame(header); !taken) {
      return taken;
    }
  }
  return {};
}

/// Empty until enough of the next frame is staged.
Result<std::optional<FrameHeader>, TerminateCause> Receiver::staged_header() const {
  if (crc_) {
    const std::optional<std::size_t> size = frame_size(staged());
    if (!size || staged().size() < *size) {
      return std::optional<FrameHeader>();
    }
    if (!has_good_crc(staged().first(*size))) {
      return TerminateCause::bad_crc;
    }
  }
  return decode_header(staged());
}

/// The usual frame, which needs no record of how far it has come.
Result<void, Termination> Receiver::take_whole_send(const FrameHeader& header) {
  if (const auto allowed = check_send(header); !allowed) {
    return blame_peer(allowed.error());
  }
  begin_ += header_size(header.opcode);
  if (header.payload_size > 0) {
    const auto memory = protection_.check(receives_.front(), AccessKind::local_write);
    if (!memory) {
      return blame_stag(memory.error(), AccessKind::local_write);
    }
    std::memcpy(memory->data() + send_progress_, staged().data(), header.payload_size);
  }
  begin_ += header.payload_size + trailer_size(header.payload_size);
  return finish_frame(header);
}

Result<void, Termination> Receiver::start_frame(const FrameHeader& header) {
  if (header.opcode == RdmapOpcode::terminate) {
    return Termination{{Reason::protocol_error, EREMOTEIO,
                        "the peer ended the connection over " + describe(header.cause)}};
  }
  Frame frame{.header = header,
              .payload_left = header.payload_size,
              .trailer_left = trailer_size(header.payload_size)};
  if (const auto located = locate_payload(frame); !located) {
    return blame_peer(located.error());
  }
  begin_ += header_size(header.opcode);
  frame_ = frame;
  return {};
}

Result<void, TerminateCause> Receiver::locate_payload(Frame& frame) const {
  const FrameHeader& header = frame.header;
  if (header.opcode == RdmapOpcode::read_request) {
    return {};
  }
  if (header.opcode == RdmapOpcode::write) {
    frame.memory = {StagRange{header.stag, header.payload_size, header.offset}};
    frame.use = AccessKind::remote_write;
    return {};
  }
  if (header.opcode == RdmapOpcode::read_response) {
    const AwaitedRead* read = sender_.oldest_read();
    if (read == nullptr) {
      return TerminateCause::unexpected_opcode;
    }
    // An empty frame's STag and offset mean nothing (RFC 5041 section 5.2).
    if (header.payload_size > 0 && header.stag != read->sink_stag) {
      return TerminateCause::invalid_sink_stag;
    }
    const std::uint64_t left = total_length(read->sink) - response_progress_;
    if ((header.payload_size > 0 && header.offset != response_progress_) ||
        header.payload_size > left || (header.last && header.payload_size != left)) {
      return TerminateCause::sink_out_of_bounds;
    }
    frame.memory = read->sink;
    frame.position = response_progress_;
    return {};
  }
  if (const auto allowed = check_send(header); !allowed) {
    return allowed;
  }
  frame.memory = {receives_.front()};
  frame.position = send_progress_;
  return {};
}

Result<void, TerminateCause> Receiver::check_send(const FrameHeader& header) const {
  if (header.msn != next_send_msn_) {
    return TerminateCause::invalid_msn;
  }
  if (header.offset != send_progress_) {
    return TerminateCause::wrong_offset;
  }
  if (receives_.empty()) {
    return TerminateCause::no_buffer;
  }
  if (header.payload_size > receives_.front().length - send_progress_) {
    return TerminateCause::too_long;
  }
  return {};
}

Result<void, Termination> Receiver::place_staged(Frame& frame) {
  const std::size_t length = std::min(frame.payload_left, staged().size());
  const auto memory = protection_.resolve(frame.memory, frame.position, length, frame.use);
  if (!memory) {
    return blame_stag(memory.error(), frame.use);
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

Result<void, Termination> Receiver::finish_frame(const FrameHeader& header) {
  heard_ = true;
  sender_.release();
  switch (header.opcode) {
    case RdmapOpcode::write:
      return {};
    case RdmapOpcode::read_request:
      return finish_read_request(header);
    case RdmapOpcode::read_response:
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

Result<void, Termination> Receiver::finish_send(const FrameHeader& header) {
  send_progress_ += header.payload_size;
  if (!header.last) {
    return {};
  }
  ReceiveCompletion wc{.length = std::exchange(send_progress_, 0)};
  if (header.opcode == RdmapOpcode::send_invalidate ||
      header.opcode == RdmapOpcode::send_solicited_invalidate) {
    if (!protection_.invalidate_for_peer(header.stag)) {
      return blame_peer(TerminateCause::cannot_invalidate);
    }
    wc.invalidated = true;
    wc.invalidated_rkey = header.stag;
  }
  ++next_send_msn_;
  receives_.pop_front();
  stopped_ = !on_message_(wc);
  return {};
}

Result<void, Termination> Receiver::finish_read_request(const FrameHeader& header) {
  if (header.msn != next_read_msn_++) {
    return blame_peer(TerminateCause::invalid_msn);
  }
  // Even at depth 0 there is room for the empty Read that says "ready to receive".
  const std::uint32_t depth = header.read.length == 0 ? std::max(read_depth_, 1U) : read_depth_;
  if (sender_.responses_owed() >= depth) {
    return blame_peer(TerminateCause::no_buffer);
  }
  // The sender checks the STag again for each frame. This check stops a later bind from making an
  // invalid Read valid.
  const ReadRequest& read = header.read;
  const auto memory =
      protection_.resolve({StagRange{read.source_stag, read.length, read.source_offset}}, 0,
                          read.length, AccessKind::remote_read);
  if (!memory) {
    return blame_peer(memory.error());
  }
  sender_.queue_read_response(read);
  return {};
}

}  // namespace rpcrdma::fabric::soft
