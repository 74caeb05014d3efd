#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "lib/fabric/soft/termination.hpp"
#include "lib/fabric/soft/frames.hpp"
#include "lib/fabric/soft/protection.hpp"
#include "lib/fabric/stream.hpp"
#include "lib/fabric/completion_sequencer.hpp"

namespace rpcrdma::fabric::soft {

/// One of our Reads, whose request has gone out.
struct AwaitedRead {
  WorkLedger::Ticket ticket = 0;
  std::uint32_t sink_key = 0;
  Extents sink{};
};

/// Cuts messages into frames, and gathers many into each write, straight from their own memory.
/// Messages go out whole and in order, since siw cannot take them interleaved.
///
/// When the stream takes only part of a frame, the rest is copied aside. So nothing here points at
/// registered memory between turns, and a Terminate can always follow.
///
/// The queue is bounded by the send queue's depth plus the inbound Read depth.
class Sender {
 public:
  Sender(Stream& stream, const Protection& protection, WorkLedger& ledger)
      : stream_(stream), protection_(protection), ledger_(ledger) {}

  void enable_crc() { crc_ = true; }

  /// Queues a set-up frame, ahead of everything.
  void begin_with(std::vector<std::byte> frame) { unsent_ = std::move(frame); }

  /// Lets messages out. A responder must first hear from the initiator (RFC 5044 section 7.1.2).
  void release() { released_ = true; }

  /// A Send, Write or Read.
  void submit(const Work& work, WorkLedger::Ticket ticket);
  void answer(const ReadRequest& request);

  /// An empty Write, which any peer takes and ignores.
  void nudge();

  /// Writes until nothing is left, the stream is full, or others deserve a turn.
  Result<void, Breach> flush();

  /// Drops what is queued, and tells the peer why if the stream has room.
  void terminate(Violation violation);

  bool has_output() const { return !unsent_.empty() || (released_ && !queue_.empty()); }
  std::size_t answers_owed() const { return answers_owed_; }

  /// What the stream has been given in answer to the peer's Reads, with the framing.
  std::uint64_t bytes_answered() const { return bytes_answered_; }

  /// Our Reads, from submit() until finish_read().
  std::size_t reads_in_flight() const { return reads_in_flight_; }
  const AwaitedRead* oldest_read() const { return awaited_.empty() ? nullptr : &awaited_.front(); }
  void finish_read();

 private:
  class Batch;

  struct Message {
    FrameHeader header;  ///< Of its first frame.
    Extents memory{};    ///< The payload, or a Read's sink.
    std::uint32_t length = 0;
    std::optional<WorkLedger::Ticket> ticket;
  };

  Result<void, Breach> gather(Batch& batch) const;
  void advance(const Batch& batch, std::size_t written);
  void retire_oldest(bool wholly_written);

  Stream& stream_;
  const Protection& protection_;
  WorkLedger& ledger_;
  bool crc_ = false;
  bool released_ = false;

  std::deque<Message> queue_;
  std::uint32_t framed_ = 0;  ///< Payload bytes of the oldest message that have left the queue.
  std::vector<std::byte> unsent_;
  std::optional<WorkLedger::Ticket> unsent_ticket_;  ///< Work that ends with those bytes.

  std::uint32_t next_send_ = 1;
  std::uint32_t next_read_ = 1;
  std::deque<AwaitedRead> awaited_;
  std::size_t reads_in_flight_ = 0;
  std::size_t answers_owed_ = 0;
  std::uint64_t bytes_answered_ = 0;
};

}  // namespace rpcrdma::fabric::soft
