#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lib/fabric/ring.hpp"
#include "lib/fabric/soft/frames.hpp"
#include "lib/fabric/soft/protection.hpp"
#include "lib/fabric/soft/sender.hpp"
#include "lib/fabric/soft/termination.hpp"
#include "lib/fabric/stream.hpp"

namespace rpcrdma::fabric::soft {

/// Checks incoming frames and places their payloads, however the stream cuts them up.
///
/// Small frames come many to a read, through a staging buffer. Once a header is known, the rest of
/// its payload is read straight into place. With CRC, each frame is staged whole and verified
/// first, because a damaged header could steer good bytes onto the wrong memory.
class Receiver {
 public:
  /// `on_message` returns whether to go on.
  Receiver(Stream& stream, Protection& protection, Sender& sender,
           Function<bool(ReceiveCompletion)> on_message);

  void enable_crc();
  void allow_reads(std::uint32_t depth) { read_depth_ = depth; }

  void post(Sge sge) { append(receives_, extent_of(sge)); }
  std::size_t posted() const { return receives_.size(); }

  /// Reads until the stream is empty, or other connections are due a turn.
  Result<void, Termination> receive();

  bool heard_from_peer() const { return heard_; }

  /// The bytes that our RDMA Reads have fetched so far.
  std::uint64_t bytes_read() const;

 private:
  /// The frame that is arriving.
  struct Frame {
    FrameHeader header;
    Extents memory{};
    AccessKind use = AccessKind::local_write;
    std::uint64_t position = 0;  ///< Where in `memory` the next byte goes.
    std::size_t payload_left = 0;
    std::size_t trailer_left = 0;
  };

  std::span<const std::byte> staged() const { return {staging_.data() + begin_, end_ - begin_}; }

  /// Returns whether the stream may hold more.
  Result<bool, Termination> fill();
  Result<void, Termination> parse_staged();
  Result<std::optional<FrameHeader>, TerminateCause> staged_header() const;
  Result<void, Termination> start_frame(const FrameHeader& header);
  Result<void, Termination> take_whole_send(const FrameHeader& header);
  Result<void, TerminateCause> check_send(const FrameHeader& header) const;
  Result<void, TerminateCause> locate_payload(Frame& frame) const;
  Result<void, Termination> place_staged(Frame& frame);
  Result<void, Termination> finish_frame(const FrameHeader& header);
  Result<void, Termination> finish_send(const FrameHeader& header);
  Result<void, Termination> finish_read_request(const FrameHeader& header);

  Stream& stream_;
  Protection& protection_;
  Sender& sender_;
  Function<bool(ReceiveCompletion)> on_message_;
  bool crc_ = false;
  bool heard_ = false;
  bool stopped_ = false;
  std::uint32_t read_depth_ = 0;

  std::vector<std::byte> staging_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::optional<Frame> frame_;

  Ring<StagRange> receives_;
  std::uint32_t next_send_msn_ = 1;
  std::uint32_t next_read_msn_ = 1;
  std::uint32_t send_progress_ = 0;
  std::uint32_t response_progress_ = 0;
  std::uint64_t bytes_read_ = 0;  ///< By whole frames.
};

}  // namespace rpcrdma::fabric::soft
