#include "lib/transport/rdma/protocol/header.hpp"

#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {
namespace {

constexpr std::size_t kErrorHeaderSize = 20;
constexpr std::size_t kVersionRangeSize = 8;

// The discriminators of an XDR optional, of which lists are made (RFC 4506 §4.19).
constexpr std::uint32_t kAbsent = 0;
constexpr std::uint32_t kPresent = 1;

std::byte* put_segment(std::byte* out, const fabric::RdmaSegment& segment) {
  out = put_words(out, segment.rkey, segment.length);
  detail::store_word(out, segment.offset);
  return out + sizeof segment.offset;
}

std::byte* put_chunk(std::byte* out, const Chunk& chunk) {
  out = put_words(out, kPresent, static_cast<std::uint32_t>(chunk.size()));
  for (const fabric::RdmaSegment& segment : chunk) {
    out = put_segment(out, segment);
  }
  return out;
}

std::byte* put_lists(std::byte* out, const TransportHeader& header) {
  for (const ReadSegment& read : header.read_list) {
    out = put_segment(put_words(out, kPresent, read.position), read.source);
  }
  out = put_words(out, kAbsent);
  for (const Chunk& chunk : header.write_list) {
    out = put_chunk(out, chunk);
  }
  out = put_words(out, kAbsent);
  return header.reply_chunk ? put_chunk(out, *header.reply_chunk) : put_words(out, kAbsent);
}

fabric::RdmaSegment get_segment(XdrReader& reader) {
  return {.rkey = reader.get_u32(), .length = reader.get_u32(), .offset = reader.get_u64()};
}

void get_chunk(XdrReader& reader, Chunk& chunk) {
  std::size_t count = reader.get_u32();
  if (count > reader.remaining() / kSegmentSize) {
    reader.fail();
    return;
  }
  for (; count > 0; --count) {
    chunk.push_back(get_segment(reader));
  }
}

void get_lists(XdrReader& reader, TransportHeader& header) {
  while (reader.get_bool()) {
    header.read_list.push_back({.position = reader.get_u32(), .source = get_segment(reader)});
  }
  while (reader.get_bool()) {
    get_chunk(reader, header.write_list.emplace_back());
  }
  if (reader.get_bool()) {
    get_chunk(reader, header.reply_chunk.emplace());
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
  if (proc == RdmaProc::RDMA_ERROR) {
    return kErrorHeaderSize + (error == RdmaErrorCode::ERR_VERS ? kVersionRangeSize : 0);
  }
  std::size_t total = kMinimalHeaderSize + read_list.size() * kReadEntrySize;
  for (const Chunk& chunk : write_list) {
    total += kWriteChunkOverhead + chunk.size() * kSegmentSize;
  }
  return total + (reply_chunk ? kReplyChunkOverhead + reply_chunk->size() * kSegmentSize : 0);
}

std::byte* encode_header(const TransportHeader& header, std::byte* out) {
  out = put_words(out, header.xid, header.version, header.credits, header.proc);
  if (header.proc != RdmaProc::RDMA_ERROR) {
    return put_lists(out, header);
  }
  out = put_words(out, header.error);
  // ERR_VERS gives the lowest version that we speak, and the highest.
  return header.error == RdmaErrorCode::ERR_VERS
             ? put_words(out, kProtocolVersion, kProtocolVersion)
             : out;
}

DecodedMessage decode_message(std::span<const std::byte> bytes) {
  using enum DecodedMessage::Status;
  XdrReader reader(bytes);
  DecodedMessage decoded;
  TransportHeader& header = decoded.header;
  header.xid = reader.get_u32();
  header.version = reader.get_u32();
  header.credits = reader.get_u32();
  header.proc = static_cast<RdmaProc>(reader.get_u32());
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
