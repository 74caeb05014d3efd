#pragma once

#include <cstddef>
#include <span>

#include "lib/base/recycling.hpp"
#include "lib/fabric/stream.hpp"
#include "lib/transport/envelope.hpp"
#include "lib/transport/tcp/record_reader.hpp"
#include "rpcrdma/message.hpp"

namespace rpcrdma::transport {

/// Records that wait for a stream. Small ones are packed together, since the kernel pays for
/// each piece of a gathered write. Large ones leave straight from their own memory.
class RecordWriter {
 public:
  void add(RpcMessage&& message, Direction direction);

  /// Writes until the stream is full or nothing is left, and returns the bytes written.
  Result<std::size_t, Fault> flush(fabric::Stream& stream);

  bool empty() const { return records_.empty(); }
  std::size_t size() const { return records_.size(); }
  std::size_t replies() const { return replies_; }
  std::size_t bytes() const { return bytes_; }  ///< Of the messages that it still holds.

 private:
  struct Record {
    std::size_t size = 0;
    Direction direction = Direction::call;
    Message body;  ///< Empty if it was packed.
  };

  struct Piece {
    std::span<const std::byte> bytes;
    Buffer block;  ///< Empty if the bytes are a record's own.
  };

  std::byte* pack(std::size_t size);
  void advance(std::size_t written);

  RecycledDeque<Record> records_;
  RecycledDeque<Piece> pieces_;
  Buffer block_room_;  ///< What is left of the newest block.
  std::size_t front_written_ = 0;
  std::size_t replies_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace rpcrdma::transport
