#include "lib/transport/rdma/protocol/header.hpp"

#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {
namespace {

constexpr std::size_t kFixedFieldsSize = 16;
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

fabric::RdmaSegment segment_at(const std::byte* bytes) {
  return {word_at(bytes, 0), word_at(bytes, 1), detail::load_word<std::uint64_t>(bytes + 8)};
}

void get_chunk(XdrReader& reader, Chunk& chunk) {
  const std::size_t count = reader.get_u32();
  const std::span<const std::byte> segments = reader.get_fixed(count * kSegmentSize);
  for (std::size_t offset = 0; offset < segments.size(); offset += kSegmentSize) {
    chunk.push_back(segment_at(segments.data() + offset));
  }
}

/// Returns what follows the lists, unless they are malformed.
std::optional<std::span<const std::byte>> get_lists(std::span<const std::byte> bytes,
                                                    TransportHeader& header) {
  XdrReader reader(bytes);
  while (reader.get_bool()) {
    const std::uint32_t position = reader.get_u32();
    if (const std::span<const std::byte> segment = reader.get_fixed(kSegmentSize); reader.ok()) {
      header.read_list.push_back({position, segment_at(segment.data())});
    }
  }
  while (reader.get_bool()) {
    get_chunk(reader, header.write_list.emplace_back());
  }
  if (reader.get_bool()) {
    get_chunk(reader, header.reply_chunk.emplace());
  }
  return reader.ok() ? std::optional(bytes.subspan(reader.offset())) : std::nullopt;
}

}  // namespace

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
  DecodedMessage decoded;
  if (bytes.size() < kErrorHeaderSize) {
    return decoded;
  }
  const std::byte* words = bytes.data();
  TransportHeader& header = decoded.header;
  header.xid = word_at(words, 0);
  header.version = word_at(words, 1);
  header.credits = word_at(words, 2);
  header.proc = static_cast<RdmaProc>(word_at(words, 3));
  // A valid ERR_CHUNK is shorter than any other header, so it is tested for first.
  if (header.proc == RdmaProc::RDMA_ERROR && header.version == kProtocolVersion) {
    header.error = static_cast<RdmaErrorCode>(word_at(words, 4));
    decoded.status = valid;
  } else if (bytes.size() < kMinimalHeaderSize) {
    decoded.status = ignore;
  } else if (header.version != kProtocolVersion) {
    decoded.status = wrong_version;
  } else if (header.proc != RdmaProc::RDMA_MSG && header.proc != RdmaProc::RDMA_NOMSG) {
    decoded.status = header.proc == RdmaProc::RDMA_DONE ? ignore : malformed;
  } else if ((word_at(words, 4) | word_at(words, 5) | word_at(words, 6)) == kAbsent) {
    decoded.status = valid;
    decoded.body = bytes.subspan(kMinimalHeaderSize);
  } else if (const auto body = get_lists(bytes.subspan(kFixedFieldsSize), header)) {
    decoded.status = valid;
    decoded.body = *body;
  } else {
    decoded.status = malformed;
  }
  return decoded;
}

}  // namespace rpcrdma::transport
