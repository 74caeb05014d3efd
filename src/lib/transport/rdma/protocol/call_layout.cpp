#include "lib/transport/rdma/protocol/call_layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <map>

#include "rpcrdma/call.hpp"
#include "rpcrdma/xdr.hpp"
#include "support/wording.hpp"

namespace rpcrdma::transport {
namespace {

/// Cuts the chunk's lengths down to what `size` bytes fill. Unused segments stay, empty (§4.3.2).
void fill(Chunk& chunk, std::size_t size) {
  for (fabric::RdmaSegment& segment : chunk) {
    segment.length = static_cast<std::uint32_t>(std::min<std::size_t>(segment.length, size));
    size -= segment.length;
  }
}

Error chunk_error(std::string message) {
  return {ErrorCode::undeliverable, EIO, std::move(message)};
}

Error too_small(const char* what, std::size_t size, std::uint64_t room) {
  return chunk_error(fmt::format("the {} is {} and the call left room for {}", what,
                                 format_bytes(size), format_bytes(room)));
}

}  // namespace

Result<CallLayout> lay_out_call(const TransportHeader& header, std::size_t body_size) {
  std::map<std::size_t, Chunk> by_position;
  for (const ReadSegment& read : header.read_list) {
    by_position[read.position].push_back(read.source);
  }
  if (by_position.contains(0) != (header.proc == RdmaProc::RDMA_NOMSG)) {
    return chunk_error("the call is both inline and in a position-zero chunk, or neither");
  }
  CallLayout layout;
  std::size_t stream_size = body_size;
  std::size_t taken_out = 0;
  std::size_t earliest = 0;
  for (auto& [position, source] : by_position) {
    const std::uint64_t size = chunk_size(source);
    if (layout.read_size + size > kMaxMessageSize) {
      return chunk_error("the call is over the limit of " + format_bytes(kMaxMessageSize));
    }
    CallLayout::ReadChunk chunk{std::move(source), layout.read_size, size};
    if (position == 0) {
      stream_size = size;
    } else if (position % 4 != 0 || position < earliest || position - taken_out > stream_size) {
      return chunk_error(fmt::format("a Read chunk has the impossible position {}", position));
    } else {
      chunk.position = position - taken_out;
      taken_out += xdr_padded(size);
      earliest = position + xdr_padded(size);
    }
    layout.read_size += xdr_padded(size);
    layout.chunks.push_back(std::move(chunk));
  }
  return layout;
}

Message assemble_call(const CallLayout& layout, Buffer body, const Buffer& memory) {
  Message call{.stream = std::move(body)};
  for (const CallLayout::ReadChunk& chunk : layout.chunks) {
    Buffer bytes = memory.slice(chunk.offset, chunk.size);
    if (chunk.position) {
      call.bulk.push_back({chunk.position, std::move(bytes)});
    } else {
      call.stream = std::move(bytes);
    }
  }
  return call;
}

Result<ReplyLayout> lay_out_reply(const TransportHeader& call, Message reply,
                                  std::size_t threshold) {
  ReplyLayout layout{
      .header = {.xid = call.xid, .write_list = call.write_list, .reply_chunk = call.reply_chunk},
      .body = {.stream = std::move(reply.stream)}};
  std::vector<Chunk>& writes = layout.header.write_list;
  for (std::size_t index = 0; index < reply.bulk.size(); ++index) {
    BulkItem& item = reply.bulk[index];
    // A chunk with no segments asks for its item inline (§4.3.2.3).
    if (index >= writes.size() || writes[index].empty()) {
      layout.body.bulk.push_back(std::move(item));
      continue;
    }
    if (item.data.size() > chunk_size(writes[index])) {
      return too_small("bulk result", item.data.size(), chunk_size(writes[index]));
    }
    fill(writes[index], item.data.size());
    if (!item.data.empty()) {
      layout.transfers.push_back({{.stream = std::move(item.data)}, writes[index]});
    }
  }
  for (std::size_t unused = reply.bulk.size(); unused < writes.size(); ++unused) {
    fill(writes[unused], 0);
  }

  std::optional<Chunk>& reply_chunk = layout.header.reply_chunk;
  const std::size_t size = layout.body.size();
  const std::size_t inline_room = threshold - std::min(threshold, layout.header.size());
  if (size <= inline_room) {
    if (reply_chunk) {
      fill(*reply_chunk, 0);
    }
    return layout;
  }
  if (!reply_chunk || size > chunk_size(*reply_chunk)) {
    return too_small("reply", size, reply_chunk ? chunk_size(*reply_chunk) : inline_room);
  }
  fill(*reply_chunk, size);
  layout.header.proc = RdmaProc::RDMA_NOMSG;
  layout.transfers.push_back({std::exchange(layout.body, {}), *reply_chunk});
  return layout;
}

std::optional<std::uint32_t> sole_rkey(const TransportHeader& call) {
  std::optional<std::uint32_t> rkey;
  bool is_sole = true;
  const auto meet = [&](const fabric::RdmaSegment& segment) {
    is_sole = is_sole && rkey.value_or(segment.rkey) == segment.rkey;
    rkey = segment.rkey;
  };
  for (const ReadSegment& read : call.read_list) {
    meet(read.source);
  }
  for (const Chunk& chunk : call.write_list) {
    std::ranges::for_each(chunk, meet);
  }
  if (call.reply_chunk) {
    std::ranges::for_each(*call.reply_chunk, meet);
  }
  return is_sole ? rkey : std::nullopt;
}

}  // namespace rpcrdma::transport
