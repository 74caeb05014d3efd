#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "lib/transport/channel.hpp"
#include "lib/transport/rdma/protocol/header.hpp"

namespace rpcrdma::transport {

/// How a call and its reply will travel (RFC 8166 §3.5). A call's chunks are parts of one pooled
/// buffer under one key: Write room, then Reply room, then what the responder reads. The exceptions
/// are the two that may lie in the caller's own memory, and then take no room there.
struct ChunkPlan {
  enum class Form : std::uint8_t {
    all_inline,
    bulk_by_read,   ///< Each bulk item is a Read chunk, and the stream goes inline.
    whole_by_read,  ///< The whole call is a position-zero Read chunk.
  };

  Form form = Form::all_inline;
  std::size_t write_room = 0;
  std::size_t reply_room = 0;
  std::size_t read_size = 0;
  std::optional<fabric::RemoteSegment> argument_in_place;
  std::optional<fabric::RemoteSegment> result_in_place;

  std::size_t size() const { return write_room + reply_room + read_size; }
};

ChunkPlan plan_chunks(const OutgoingCall& call, std::size_t call_threshold,
                      std::size_t reply_threshold);

/// Copies into `memory`, which the peer reaches under `key`, whatever the plan has it read, and
/// returns the message to send.
Buffer marshal_call(const OutgoingCall& call, const ChunkPlan& plan, std::uint32_t credits,
                    std::span<std::byte> memory, std::uint32_t key);

/// Puts a reply together from its inline `body` and the chunks that `header` says were filled.
/// `destination` is the memory of the plan's `result_in_place`.
Result<Message> unmarshal_reply(const Header& header, Buffer body, const ChunkPlan& plan,
                                const Buffer& memory, const Buffer& destination = {});

}  // namespace rpcrdma::transport
