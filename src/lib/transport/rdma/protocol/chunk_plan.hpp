#pragma once

// The requester's side of chunks: it chooses them, marshals the call, and checks the reply against
// what the call offered.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "lib/transport/channel.hpp"
#include "lib/transport/rdma/protocol/header.hpp"

namespace rpcrdma::transport {

/// How a call and its reply will travel (RFC 8166 §3.5). A call's chunks are parts of one pooled
/// buffer under one rkey: the Write chunk, then the Reply chunk, then the Read chunks. A
/// DDP-eligible argument or result that lies in the caller's own registered() memory has an rkey of
/// its own, and takes no room in that buffer.
struct ChunkPlan {
  enum class Form : std::uint8_t {
    short_call,
    chunked_call,  ///< Each DDP-eligible item is a Read chunk, and the rest goes inline.
    long_call,     ///< The whole call is a position-zero Read chunk.
  };

  Form form = Form::short_call;
  std::size_t write_chunk_size = 0;
  std::size_t reply_chunk_size = 0;
  std::size_t read_size = 0;
  std::optional<fabric::RdmaSegment> argument_in_place;
  std::optional<fabric::RdmaSegment> result_in_place;

  std::size_t size() const { return write_chunk_size + reply_chunk_size + read_size; }
};

ChunkPlan plan_chunks(const OutgoingCall& call, std::size_t call_threshold,
                      std::size_t reply_threshold);

/// Adds the plan's chunks to `header`, and moves what they carry from `message` into `memory`,
/// which the peer reaches under `rkey`. What is left of the message goes inline.
void marshal_call(const ChunkPlan& plan, std::span<std::byte> memory, std::uint32_t rkey,
                  TransportHeader& header, RpcMessage& message);

/// Completes `reply`, which holds what came inline, with the chunks that `header` says were filled.
/// `destination` is the memory of the plan's `result_in_place`.
Result<void> unmarshal_reply(const TransportHeader& header, const ChunkPlan& plan,
                             const Buffer& memory, const Buffer& destination, Message& reply);

}  // namespace rpcrdma::transport
