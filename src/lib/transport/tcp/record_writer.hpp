#pragma once

#include <cstddef>
#include <deque>

#include "lib/fabric/stream.hpp"
#include "lib/transport/envelope.hpp"
#include "lib/transport/tcp/record_reader.hpp"
#include "rpcrdma/message.hpp"

namespace rpcrdma::transport {

/// Records that wait for a stream. They leave by gathered writes, straight from their own memory.
class RecordWriter {
 public:
  void add(Message message, Direction direction);

  /// Writes until the stream is full or nothing is left, and returns the bytes written.
  Result<std::size_t, Fault> flush(fabric::Stream& stream);

  bool empty() const { return records_.empty(); }
  std::size_t size() const { return records_.size(); }
  std::size_t replies() const { return replies_; }
  std::size_t bytes() const { return bytes_; }  ///< Of the messages that it still holds.

 private:
  struct Record {
    RecordMark mark;
    Message message;
    Direction direction;
  };

  void advance(std::size_t written);

  std::deque<Record> records_;
  std::size_t front_written_ = 0;
  std::size_t replies_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace rpcrdma::transport
