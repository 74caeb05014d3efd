#pragma once

// The responder's side of chunks: it lays out a call's Read chunks, and fills the Write and Reply
// chunks for the reply. An Error from here is answered with ERR_CHUNK.

#include <cstddef>
#include <cstdint>
#include <optional>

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

  ShortList<ReadChunk> chunks;
  std::size_t read_size = 0;
};

/// `layout` must be empty. The Read list is left sorted by position.
Result<void> lay_out_call(TransportHeader& header, std::size_t body_size, CallLayout& layout);

/// Completes `call`, which holds what came inline, once its chunks have been read into `memory`.
void assemble_call(const CallLayout& layout, const Buffer& memory, Message& call);

/// What a reply puts in one chunk.
struct ChunkTransfer {
  RpcMessage source;              ///< Its plain XDR form, which has no padding at the end,
  const Chunk* target = nullptr;  ///< fills this chunk of the reply's header.
  fabric::Sge registered;         ///< Where the device is to read it, once that is known.
};

/// Turns a call's `header` into its reply's, but for the credit grant. DDP-eligible (bulk) items
/// move from `reply` to `transfers`, for the Write chunks. The rest stays to go inline, or follows
/// them for the Reply chunk.
Result<void> lay_out_reply(TransportHeader& header, RpcMessage& reply, std::size_t threshold,
                           ShortList<ChunkTransfer>& transfers);

/// The rkey to invalidate remotely: that of all the call's chunks, if they share one. Only then is
/// it known to belong to this call alone: Linux ends some Write chunks with a segment whose rkey
/// serves a whole connection.
std::optional<std::uint32_t> sole_rkey(const TransportHeader& call);

}  // namespace rpcrdma::transport
