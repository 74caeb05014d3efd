#include "lib/transport/rdma/protocol/chunk_plan.hpp"

#include <algorithm>
#include <cerrno>

#include "lib/transport/envelope.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {
namespace {

[[gnu::cold]] Error bad_reply(const char* problem) {
  return {ErrorCode::bad_reply, EPROTO, std::string("the server's reply ") + problem};
}

[[gnu::cold]] Error refusal(RdmaErrorCode error) {
  return {ErrorCode::undeliverable, EIO,
          error == RdmaErrorCode::ERR_VERS
              ? "the server does not speak RPC-over-RDMA version 1 (ERR_VERS)"
              : "the server could not move the call or its reply (ERR_CHUNK): the reply may be "
                "larger than the call left room for; see the server's log"};
}

}  // namespace

ChunkPlan plan_chunks(const OutgoingCall& call, std::size_t call_threshold,
                      std::size_t reply_threshold) {
  ChunkPlan plan;
  std::size_t header_size = kMinimalHeaderSize;
  std::size_t reply_size = call.max_reply_size + xdr_padded(call.max_bulk_size);
  if (header_size + reply_size > reply_threshold && call.max_bulk_size > 0 &&
      !call.no_data_chunks) {
    // Room for the padding too: some older servers write it, though they should not.
    plan.write_chunk_size = xdr_padded(call.max_bulk_size);
    header_size += kWriteChunkOverhead + kSegmentSize;
    reply_size = call.max_reply_size;
  }
  if (header_size + reply_size > reply_threshold) {
    plan.reply_chunk_size = xdr_padded(reply_size);
    header_size += kReplyChunkOverhead + kSegmentSize;
  }

  const Message& message = call.message.body;
  if (header_size + call.message.size() <= call_threshold) {
    return plan;
  }
  const std::size_t reduced_size = header_size + message.bulk.size() * kReadEntrySize +
                                   call.message.header.size() + message.stream.size();
  const bool all_placed = std::ranges::all_of(
      message.bulk, [](const BulkItem& item) { return item.position.has_value(); });
  if (reduced_size <= call_threshold && all_placed && !call.no_data_chunks) {
    plan.form = ChunkPlan::Form::chunked_call;
    plan.read_size = message.size() - message.stream.size();
  } else {
    plan.form = ChunkPlan::Form::long_call;
    plan.read_size = call.message.size();
  }
  return plan;
}

void marshal_call(const ChunkPlan& plan, std::span<std::byte> memory, std::uint32_t rkey,
                  TransportHeader& header, RpcMessage& message) {
  const auto advertise_next = [&](std::size_t size) {
    const fabric::RdmaSegment segment{rkey, static_cast<std::uint32_t>(size),
                                      reinterpret_cast<std::uintptr_t>(memory.data())};
    memory = memory.subspan(xdr_padded(size));
    return segment;
  };
  if (plan.result_in_place) {
    header.write_list.emplace_back().push_back(*plan.result_in_place);
  } else if (plan.write_chunk_size > 0) {
    header.write_list.emplace_back().push_back(advertise_next(plan.write_chunk_size));
  }
  if (plan.reply_chunk_size > 0) {
    header.reply_chunk.emplace().push_back(advertise_next(plan.reply_chunk_size));
  }
  if (plan.form == ChunkPlan::Form::short_call) {
    return;
  }
  if (plan.form == ChunkPlan::Form::long_call) {
    header.proc = RdmaProc::RDMA_NOMSG;
    message.copy_to(memory.data());
    header.read_list.push_back({0, advertise_next(message.size())});
    message = {};
    return;
  }
  // A position counts the chunks before it as if they were in place, padding and all (§3.4.5).
  std::size_t before = message.header.size();
  for (const BulkItem& item : message.body.bulk) {
    const auto position = static_cast<std::uint32_t>(before + *item.position);
    if (plan.argument_in_place) {
      header.read_list.push_back({position, *plan.argument_in_place});
    } else if (!item.data.empty()) {
      std::ranges::copy(item.data.bytes(), memory.data());
      header.read_list.push_back({position, advertise_next(item.data.size())});
      before += xdr_padded(item.data.size());
    }
  }
  message.body.bulk.clear();
}

Result<void> unmarshal_reply(const TransportHeader& header, const ChunkPlan& plan,
                             const Buffer& memory, const Buffer& destination, Message& reply) {
  if (header.proc == RdmaProc::RDMA_ERROR) {
    return refusal(header.error);
  }
  const std::uint64_t written =
      header.write_list.empty() ? 0 : chunk_size(header.write_list.front());
  const std::uint64_t replied = header.reply_chunk ? chunk_size(*header.reply_chunk) : 0;
  const std::size_t write_chunk_size =
      plan.result_in_place ? plan.result_in_place->length : plan.write_chunk_size;
  if (!header.read_list.empty() || header.write_list.size() > 1 || written > write_chunk_size ||
      replied > plan.reply_chunk_size) {
    return bad_reply("names chunks that the call did not offer");
  }
  const bool has_body = header.proc == RdmaProc::RDMA_MSG;
  if (has_body == (replied > 0)) {
    return bad_reply("is both inline and in a chunk, or neither");
  }
  if (!has_body) {
    reply.stream = memory.slice(plan.write_chunk_size, replied);
  }
  if (!is_reply_to(header.xid, reply.stream.bytes())) {
    return bad_reply("does not hold the answer that its header announces");
  }
  if (written > 0) {
    add_bulk(reply.bulk, std::nullopt,
             (plan.result_in_place ? destination : memory).slice(0, written));
  }
  return {};
}

}  // namespace rpcrdma::transport
