#include "lib/transport/rdma/protocol/chunk_plan.hpp"

#include <algorithm>
#include <cerrno>

#include "lib/transport/envelope.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {
namespace {

Error bad_reply(const char* problem) {
  return {ErrorCode::bad_reply, EPROTO, std::string("the server's reply ") + problem};
}

Error refusal(HeaderError error) {
  return {ErrorCode::undeliverable, EIO,
          error == HeaderError::version
              ? "the server does not speak RPC-over-RDMA version 1 (ERR_VERS)"
              : "the server could not move the call or its reply (ERR_CHUNK): the reply may be "
                "larger than the call left room for; see the server's log"};
}

}  // namespace

ChunkPlan plan_chunks(const OutgoingCall& call, std::size_t call_threshold,
                      std::size_t reply_threshold) {
  ChunkPlan plan;
  std::size_t header_size = kBareHeaderSize;
  std::size_t reply_size = call.max_reply_size + xdr_padded(call.max_bulk_size);
  if (header_size + reply_size > reply_threshold && call.max_bulk_size > 0 && !call.plainest) {
    // Room for the padding too: some older servers write it, though they should not.
    plan.write_room = xdr_padded(call.max_bulk_size);
    header_size += kWriteChunkOverhead + kSegmentSize;
    reply_size = call.max_reply_size;
  }
  if (header_size + reply_size > reply_threshold) {
    plan.reply_room = xdr_padded(reply_size);
    header_size += kReplyChunkOverhead + kSegmentSize;
  }

  const Message& message = call.message;
  if (header_size + message.size() <= call_threshold) {
    return plan;
  }
  const std::size_t reduced_size =
      header_size + message.bulk.size() * kReadEntrySize + message.stream.size();
  const bool all_placed = std::ranges::all_of(
      message.bulk, [](const BulkItem& item) { return item.position.has_value(); });
  if (reduced_size <= call_threshold && all_placed && !call.plainest) {
    plan.form = ChunkPlan::Form::bulk_by_read;
    plan.read_size = message.size() - message.stream.size();
  } else {
    plan.form = ChunkPlan::Form::whole_by_read;
    plan.read_size = message.size();
  }
  return plan;
}

Buffer marshal_call(const OutgoingCall& call, const ChunkPlan& plan, std::uint32_t credits,
                    std::span<std::byte> memory, std::uint32_t key) {
  const auto advertise_next = [&](std::size_t size) {
    const fabric::RemoteSegment segment{key, static_cast<std::uint32_t>(size),
                                        reinterpret_cast<std::uintptr_t>(memory.data())};
    memory = memory.subspan(xdr_padded(size));
    return segment;
  };
  Header header{.xid = call.xid, .credits = credits};
  if (plan.result_in_place) {
    header.writes.push_back({*plan.result_in_place});
  } else if (plan.write_room > 0) {
    header.writes.push_back({advertise_next(plan.write_room)});
  }
  if (plan.reply_room > 0) {
    header.reply = Chunk{advertise_next(plan.reply_room)};
  }
  if (plan.form == ChunkPlan::Form::all_inline) {
    return encode_message(header, call.message);
  }
  if (plan.form == ChunkPlan::Form::whole_by_read) {
    header.kind = MessageKind::without_body;
    header.reads.push_back({0, advertise_next(call.message.copy_to(memory))});
    return encode_message(header);
  }
  // A position counts the chunks before it as if they were in place, padding and all (§3.4.5).
  std::size_t moved = 0;
  for (const BulkItem& item : call.message.bulk) {
    if (plan.argument_in_place) {
      header.reads.push_back({static_cast<std::uint32_t>(*item.position), *plan.argument_in_place});
    } else if (!item.data.empty()) {
      std::ranges::copy(item.data.bytes(), memory.data());
      header.reads.push_back(
          {static_cast<std::uint32_t>(*item.position + moved), advertise_next(item.data.size())});
      moved += xdr_padded(item.data.size());
    }
  }
  return encode_message(header, {.stream = call.message.stream.share()});
}

Result<Message> unmarshal_reply(const Header& header, Buffer body, const ChunkPlan& plan,
                                const Buffer& memory, const Buffer& destination) {
  if (header.kind == MessageKind::error) {
    return refusal(header.error);
  }
  const std::uint64_t written = header.writes.empty() ? 0 : chunk_size(header.writes.front());
  const std::uint64_t replied = header.reply ? chunk_size(*header.reply) : 0;
  const std::size_t write_room =
      plan.result_in_place ? plan.result_in_place->length : plan.write_room;
  if (!header.reads.empty() || header.writes.size() > 1 || written > write_room ||
      replied > plan.reply_room) {
    return bad_reply("names chunks that the call did not offer");
  }
  const bool has_body = header.kind == MessageKind::with_body;
  if (has_body == (replied > 0)) {
    return bad_reply("is both inline and in a chunk, or neither");
  }
  Message reply{.stream = has_body ? std::move(body) : memory.slice(plan.write_room, replied)};
  const std::optional<Envelope> envelope = read_envelope(reply.stream.bytes());
  if (!envelope || envelope->xid != header.xid || envelope->direction != Direction::reply) {
    return bad_reply("does not hold the answer that its header announces");
  }
  if (written > 0) {
    reply.bulk.push_back(
        {std::nullopt, (plan.result_in_place ? destination : memory).slice(0, written)});
  }
  return reply;
}

}  // namespace rpcrdma::transport
