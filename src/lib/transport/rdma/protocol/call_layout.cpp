#include "lib/transport/rdma/protocol/call_layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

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

[[gnu::cold]] Error chunk_error(std::string message) {
  return {ErrorCode::undeliverable, EIO, std::move(message)};
}

[[gnu::cold]] Error too_small(const char* what, std::size_t size, std::uint64_t room) {
  return chunk_error(fmt::format("the {} is {} and the call left room for {}", what,
                                 format_bytes(size), format_bytes(room)));
}

}  // namespace

Result<void> lay_out_call(TransportHeader& header, std::size_t body_size, CallLayout& layout) {
  ShortList<ReadSegment>& reads = header.read_list;
  const auto by_position = [](const ReadSegment& left, const ReadSegment& right) {
    return left.position < right.position;
  };
  // An insertion sort, which keeps the order of a chunk's segments and allocates nothing.
  for (std::size_t sorted = 1; sorted < reads.size(); ++sorted) {
    const auto read = reads.nth(sorted);
    std::rotate(std::upper_bound(reads.begin(), read, *read, by_position), read, read + 1);
  }
  if ((!reads.empty() && reads.front().position == 0) != (header.proc == RdmaProc::RDMA_NOMSG)) {
    return chunk_error("the call is both inline and in a position-zero chunk, or neither");
  }
  std::size_t stream_size = body_size;
  std::size_t taken_out = 0;
  std::size_t earliest = 0;
  for (auto read = reads.begin(); read != reads.end();) {
    const std::size_t position = read->position;
    CallLayout::ReadChunk& chunk = layout.chunks.emplace_back();
    for (; read != reads.end() && read->position == position; ++read) {
      chunk.source.push_back(read->source);
    }
    const std::uint64_t size = chunk_size(chunk.source);
    if (layout.read_size + size > kMaxMessageSize) {
      return chunk_error("the call is over the limit of " + format_bytes(kMaxMessageSize));
    }
    chunk.offset = layout.read_size;
    chunk.size = size;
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
  }
  return {};
}

void assemble_call(const CallLayout& layout, const Buffer& memory, Message& call) {
  for (const CallLayout::ReadChunk& chunk : layout.chunks) {
    Buffer bytes = memory.slice(chunk.offset, chunk.size);
    if (chunk.position) {
      add_bulk(call.bulk, chunk.position, std::move(bytes));
    } else {
      call.stream = std::move(bytes);
    }
  }
}

Result<void> lay_out_reply(TransportHeader& header, RpcMessage& reply, std::size_t threshold,
                           ShortList<ChunkTransfer>& transfers) {
  header.proc = RdmaProc::RDMA_MSG;
  header.read_list.clear();
  BulkItems& items = reply.body.bulk;
  auto item = items.begin();
  for (Chunk& chunk : header.write_list) {
    if (item == items.end()) {
      fill(chunk, 0);
    } else if (chunk.empty()) {
      ++item;  // A chunk with no segments asks for its item inline (§4.3.2.3).
    } else if (item->data.size() > chunk_size(chunk)) {
      return too_small("bulk result", item->data.size(), chunk_size(chunk));
    } else {
      fill(chunk, item->data.size());
      if (!item->data.empty()) {
        ChunkTransfer& transfer = transfers.emplace_back();
        transfer.source.body.stream = std::move(item->data);
        transfer.target = &chunk;
      }
      item = items.erase(item);
    }
  }

  std::optional<Chunk>& reply_chunk = header.reply_chunk;
  const std::size_t size = reply.size();
  const std::size_t inline_room = threshold - std::min(threshold, header.size());
  if (size <= inline_room) {
    if (reply_chunk) {
      fill(*reply_chunk, 0);
    }
    return {};
  }
  if (!reply_chunk || size > chunk_size(*reply_chunk)) {
    return too_small("reply", size, reply_chunk ? chunk_size(*reply_chunk) : inline_room);
  }
  fill(*reply_chunk, size);
  header.proc = RdmaProc::RDMA_NOMSG;
  transfers.push_back({std::exchange(reply, {}), &*reply_chunk});
  return {};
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
