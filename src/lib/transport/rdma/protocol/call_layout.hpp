#pragma once

// What a responder makes of the chunks in a call, and how it fills those for the reply.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lib/transport/rdma/protocol/header.hpp"
#include "rpcrdma/message.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::transport {

/// Why a call gets ERR_CHUNK.
using ChunkProblem = std::string;

/// The Read chunks of a call, placed one after another in one buffer.
struct CallLayout {
  struct ReadChunk {
    Chunk source;
    std::size_t offset = 0;  ///< In the buffer.
    std::size_t size = 0;

    /// In the stream once all chunks are taken out of it. None for the chunk that is the stream.
    std::optional<std::size_t> position;
  };

  std::vector<ReadChunk> chunks;
  std::size_t read_size = 0;
};

Result<CallLayout, ChunkProblem> lay_out_call(const Header& header, std::size_t body_size);

/// The call, once its chunks have been read into `memory`.
Message assemble_call(const CallLayout& layout, Buffer body, const Buffer& memory);

struct ReplyLayout {
  struct Transfer {
    Message source;  ///< Its plain XDR form, which has no padding at the end, fills `target`.
    Chunk target;
  };

  Header header;  ///< Complete but for the credits.
  Message body;   ///< What follows the header inline.
  std::vector<Transfer> transfers;
};

/// Puts bulk items in the call's Write chunks, and the rest inline or in its Reply chunk.
Result<ReplyLayout, ChunkProblem> lay_out_reply(const Header& call, Message reply,
                                                std::size_t threshold);

/// The key of all the call's chunks, if they share one. Only then is it known to belong to this
/// call alone: Linux ends some Write chunks with a segment whose key serves a whole connection.
std::optional<std::uint32_t> sole_key(const Header& call);

}  // namespace rpcrdma::transport
