#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "lib/fabric/completion_sequencer.hpp"
#include "lib/fabric/ring.hpp"
#include "lib/fabric/soft/frames.hpp"
#include "lib/fabric/soft/output_buffer.hpp"
#include "lib/fabric/soft/protection.hpp"
#include "lib/fabric/soft/termination.hpp"
#include "lib/fabric/stream.hpp"

namespace rpcrdma::fabric::soft {

/// One of our Reads, whose request has gone out.
struct AwaitedRead {
  CompletionSequencer::WrIndex wr_index = 0;
  std::uint32_t sink_stag = 0;
  Extents sink{};
};

/// Turns messages into frames, and puts many into each write. Small messages are copied end to end,
/// which costs less than the kernel's handling of three pieces for each. The others are queued, and
/// written straight from their own memory. Messages go out whole and in order, since siw cannot
/// take them interleaved.
///
/// When the stream takes only part of a frame, the rest is copied aside. So nothing here points at
/// registered memory between turns, and a Terminate can always follow.
///
/// The queue is bounded by the send queue's depth plus the inbound Read depth.
class Sender {
 public:
  Sender(Stream& stream, const Protection& protection, CompletionSequencer& sequencer)
      : stream_(stream), protection_(protection), sequencer_(sequencer) {}

  void enable_crc() { crc_ = true; }

  /// Queues an MPA Request or Reply, ahead of everything.
  void begin_with(std::span<const std::byte> frame) { unsent_.add(frame); }

  /// Lets messages out. A responder must first hear from the initiator (RFC 5044 section 7.1.2).
  void release() { released_ = true; }

  /// A Send, Write or Read.
  void submit(const WorkRequest& wr, CompletionSequencer::WrIndex wr_index);
  void queue_read_response(const ReadRequest& request);

  /// Queues a zero-length Write, which any peer takes and ignores. See zero_length_write.hpp.
  void post_zero_write();

  /// Writes until nothing is left, the stream is full, or other connections are due a turn.
  Result<void, Termination> flush();

  /// Drops what is queued, and tells the peer why if the stream has room.
  void terminate(TerminateCause cause);

  bool has_output() const { return !unsent_.empty() || (released_ && !queue_.empty()); }
  std::size_t responses_owed() const { return responses_owed_; }

  /// The bytes written to the stream as Read Responses, with their framing.
  std::uint64_t response_bytes() const { return response_bytes_; }

  /// Our Reads, from submit() until finish_read().
  std::size_t reads_in_flight() const { return reads_in_flight_; }
  const AwaitedRead* oldest_read() const { return awaited_.empty() ? nullptr : &awaited_.front(); }
  void finish_read();

 private:
  class Batch;

  struct QueuedMessage {
    FrameHeader header;  ///< As if one frame could hold the whole payload.
    Extents memory{};    ///< The payload, or a Read's sink.
    std::optional<CompletionSequencer::WrIndex> wr_index;
  };

  FrameHeader begin_message(const WorkRequest& wr, std::uint32_t length);
  bool copy_frame(const FrameHeader& header, std::span<const Sge> sges);
  Result<void, Termination> write_unsent();
  Result<void, Termination> write_batch();
  std::size_t advance_unsent(std::size_t written);
  Result<void, Termination> gather(Batch& batch) const;
  void advance(const Batch& batch, std::size_t written);
  void retire_oldest(bool wholly_written);

  Stream& stream_;
  const Protection& protection_;
  CompletionSequencer& sequencer_;
  bool crc_ = false;
  bool released_ = false;
  bool stream_is_full_ = false;  ///< It took less than the last write offered.

  Ring<QueuedMessage> queue_;
  std::uint32_t framed_ = 0;  ///< Payload bytes of the oldest message that have left the queue.
  OutputBuffer unsent_;       ///< Goes out before the queue.
  /// The WRs that complete when `unsent_` has been written.
  std::vector<CompletionSequencer::WrIndex> unsent_wrs_;

  std::uint32_t next_send_msn_ = 1;
  std::uint32_t next_read_msn_ = 1;
  Ring<AwaitedRead> awaited_;
  std::size_t reads_in_flight_ = 0;
  std::size_t responses_owed_ = 0;
  std::uint64_t response_bytes_ = 0;
};

}  // namespace rpcrdma::fabric::soft
