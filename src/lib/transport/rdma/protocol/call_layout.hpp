#pragma once

// The responder's side of chunks: it lays out a call's Read chunks, and fills the Write and Reply
// chunks for the reply. An Error from here is answered with ERR_CHUNK.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "lib/transport/rdma/protocol/header.hpp"
#include "rpcrdma/message.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::transport {

/// The Read chunks of a call, placed one after another in one buffer.
struct CallLayout {
  struct ReadChunk {
    Chunk source;
    std::size_t offset = 0;  ///< In the buffer.
    std::size_t size = 0;

    /// The item's offset in the reduced stream. None for a position-zero chunk, which is the
    /// stream.
    std::optional<std::size_t> position;
  };

  std::vector<ReadChunk> chunks;
  std::size_t read_size = 0;
};

Result<CallLayout> lay_out_call(const TransportHeader& header, std::size_t body_size);

/// The call, once its chunks have been read into `memory`.
Message assemble_call(const CallLayout& layout, Buffer body, const Buffer& memory);

struct ReplyLayout {
  struct Transfer {
    Message source;  ///< Its plain XDR form, which has no padding at the end, fills `target`.
    Chunk target;
  };

  TransportHeader header;  ///< Complete but for the credit grant.
  Message body;            ///< What follows the header inline.
  std::vector<Transfer> transfers;
};

/// Puts DDP-eligible (bulk) items in the call's Write chunks, and the rest inline or in its Reply
/// chunk.
Result<ReplyLayout> lay_out_reply(const TransportHeader& call, Message reply,
                                  std::size_t threshold);

/// The rkey to invalidate remotely: that of all the call's chunks, if they share one. Only then is
/// it known to belong to this call alone: Linux ends some Write chunks with a segment whose rkey
/// serves a whole connection.
std::optional<std::uint32_t> sole_rkey(const TransportHeader& call);

}  // namespace rpcrdma::transport
