#include "lib/transport/rdma/protocol/header.hpp"

#include <algorithm>

#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {
namespace {

void put_segment(XdrWriter& writer, const fabric::RdmaSegment& segment) {
  writer.put_u32(segment.rkey);
  writer.put_u32(segment.length);
  writer.put_u64(segment.offset);
}

void put_chunk(XdrWriter& writer, const Chunk& chunk) {
  writer.put_u32(static_cast<std::uint32_t>(chunk.size()));
  for (const fabric::RdmaSegment& segment : chunk) {
    put_segment(writer, segment);
  }
}

void put_lists(XdrWriter& writer, const TransportHeader& header) {
  for (const ReadSegment& read : header.read_list) {
    writer.put_bool(true);
    writer.put_u32(read.position);
    put_segment(writer, read.source);
  }
  writer.put_bool(false);
  for (const Chunk& chunk : header.write_list) {
    writer.put_bool(true);
    put_chunk(writer, chunk);
  }
  writer.put_bool(false);
  writer.put_bool(header.reply_chunk.has_value());
  if (header.reply_chunk) {
    put_chunk(writer, *header.reply_chunk);
  }
}

fabric::RdmaSegment get_segment(XdrReader& reader) {
  return {.rkey = reader.get_u32(), .length = reader.get_u32(), .offset = reader.get_u64()};
}

Chunk get_chunk(XdrReader& reader) {
  const std::size_t count = reader.get_u32();
  if (count > reader.remaining() / kSegmentSize) {
    reader.fail();
    return {};
  }
  Chunk chunk(count);
  std::ranges::generate(chunk, [&] { return get_segment(reader); });
  return chunk;
}

void get_lists(XdrReader& reader, TransportHeader& header) {
  while (reader.get_bool()) {
    header.read_list.push_back({.position = reader.get_u32(), .source = get_segment(reader)});
  }
  while (reader.get_bool()) {
    header.write_list.push_back(get_chunk(reader));
  }
  if (reader.get_bool()) {
    header.reply_chunk = get_chunk(reader);
  }
}

}  // namespace

std::uint64_t chunk_size(const Chunk& chunk) {
  std::uint64_t total = 0;
  for (const fabric::RdmaSegment& segment : chunk) {
    total += segment.length;
  }
  return total;
}

std::size_t TransportHeader::size() const {
  std::size_t total = kMinimalHeaderSize + read_list.size() * kReadEntrySize;
  for (const Chunk& chunk : write_list) {
    total += kWriteChunkOverhead + chunk.size() * kSegmentSize;
  }
  return total + (reply_chunk ? kReplyChunkOverhead + reply_chunk->size() * kSegmentSize : 0);
}

Buffer encode_message(const TransportHeader& header, const Message& body) {
  XdrWriter writer;
  writer.put_u32(header.xid);
  writer.put_u32(header.version);
  writer.put_u32(header.credits);
  writer.put_u32(static_cast<std::uint32_t>(header.proc));
  if (header.proc != RdmaProc::RDMA_ERROR) {
    put_lists(writer, header);
  } else {
    writer.put_u32(static_cast<std::uint32_t>(header.error));
    if (header.error == RdmaErrorCode::ERR_VERS) {
      writer.put_u32(kProtocolVersion);  // The lowest that we speak,
      writer.put_u32(kProtocolVersion);  // and the highest.
    }
  }
  const Buffer front = writer.finish().stream;
  Buffer whole = Buffer::allocate(front.size() + body.size());
  std::ranges::copy(front.bytes(), whole.data());
  body.copy_to(whole.bytes().subspan(front.size()));
  return whole;
}

DecodedMessage decode_message(std::span<const std::byte> bytes) {
  using enum DecodedMessage::Status;
  XdrReader reader(bytes);
  DecodedMessage decoded{.header = {.xid = reader.get_u32(),
                                    .version = reader.get_u32(),
                                    .credits = reader.get_u32(),
                                    .proc = static_cast<RdmaProc>(reader.get_u32())}};
  TransportHeader& header = decoded.header;
  // A valid ERR_CHUNK is shorter than any other header, so it is tested for first.
  if (header.proc == RdmaProc::RDMA_ERROR && header.version == kProtocolVersion) {
    header.error = static_cast<RdmaErrorCode>(reader.get_u32());
    decoded.status = reader.ok() ? valid : ignore;
  } else if (bytes.size() < kMinimalHeaderSize) {
    decoded.status = ignore;
  } else if (header.version != kProtocolVersion) {
    decoded.status = wrong_version;
  } else if (header.proc == RdmaProc::RDMA_MSG || header.proc == RdmaProc::RDMA_NOMSG) {
    get_lists(reader, header);
    decoded.status = reader.ok() ? valid : malformed;
    decoded.body = bytes.subspan(reader.offset());
  } else {
    decoded.status = header.proc == RdmaProc::RDMA_DONE ? ignore : malformed;
  }
  return decoded;
}

}  // namespace rpcrdma::transport
