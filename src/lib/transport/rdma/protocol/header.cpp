#include "lib/transport/rdma/protocol/header.hpp"

#include <algorithm>
#include <array>

#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {
namespace {

constexpr std::array kAnnouncementPrefix{std::byte{0xf6}, std::byte{0xab}, std::byte{0x0e},
                                         std::byte{0x18}, std::byte{1}};  // Magic, then version.
constexpr std::size_t kAnnouncementSize = 8;
constexpr std::byte kRemoteInvalidationFlag{0x01};
constexpr std::uint32_t kSizeUnit = 1024;

void put_segment(XdrWriter& writer, const fabric::RemoteSegment& segment) {
  writer.put_u32(segment.key);
  writer.put_u32(segment.length);
  writer.put_u64(segment.offset);
}

void put_chunk(XdrWriter& writer, const Chunk& chunk) {
  writer.put_u32(static_cast<std::uint32_t>(chunk.size()));
  for (const fabric::RemoteSegment& segment : chunk) {
    put_segment(writer, segment);
  }
}

void put_lists(XdrWriter& writer, const Header& header) {
  for (const ReadSegment& read : header.reads) {
    writer.put_bool(true);
    writer.put_u32(read.position);
    put_segment(writer, read.source);
  }
  writer.put_bool(false);
  for (const Chunk& chunk : header.writes) {
    writer.put_bool(true);
    put_chunk(writer, chunk);
  }
  writer.put_bool(false);
  writer.put_bool(header.reply.has_value());
  if (header.reply) {
    put_chunk(writer, *header.reply);
  }
}

fabric::RemoteSegment get_segment(XdrReader& reader) {
  return {.key = reader.get_u32(), .length = reader.get_u32(), .offset = reader.get_u64()};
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

void get_lists(XdrReader& reader, Header& header) {
  while (reader.get_bool()) {
    header.reads.push_back({.position = reader.get_u32(), .source = get_segment(reader)});
  }
  while (reader.get_bool()) {
    header.writes.push_back(get_chunk(reader));
  }
  if (reader.get_bool()) {
    header.reply = get_chunk(reader);
  }
}

}  // namespace

std::uint64_t chunk_size(const Chunk& chunk) {
  std::uint64_t total = 0;
  for (const fabric::RemoteSegment& segment : chunk) {
    total += segment.length;
  }
  return total;
}

std::size_t Header::size() const {
  std::size_t total = kBareHeaderSize + reads.size() * kReadEntrySize;
  for (const Chunk& chunk : writes) {
    total += kWriteChunkOverhead + chunk.size() * kSegmentSize;
  }
  return total + (reply ? kReplyChunkOverhead + reply->size() * kSegmentSize : 0);
}

Buffer encode_message(const Header& header, const Message& body) {
  XdrWriter writer;
  writer.put_u32(header.xid);
  writer.put_u32(header.version);
  writer.put_u32(header.credits);
  writer.put_u32(static_cast<std::uint32_t>(header.kind));
  if (header.kind != MessageKind::error) {
    put_lists(writer, header);
  } else {
    writer.put_u32(static_cast<std::uint32_t>(header.error));
    if (header.error == HeaderError::version) {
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
  using enum DecodedMessage::Verdict;
  XdrReader reader(bytes);
  DecodedMessage decoded{.header = {.xid = reader.get_u32(),
                                    .version = reader.get_u32(),
                                    .credits = reader.get_u32(),
                                    .kind = static_cast<MessageKind>(reader.get_u32())}};
  Header& header = decoded.header;
  // A valid ERR_CHUNK is shorter than any other header, so it is tested for first.
  if (header.kind == MessageKind::error && header.version == kProtocolVersion) {
    header.error = static_cast<HeaderError>(reader.get_u32());
    decoded.verdict = reader.ok() ? sound : ignore;
  } else if (bytes.size() < kBareHeaderSize) {
    decoded.verdict = ignore;
  } else if (header.version != kProtocolVersion) {
    decoded.verdict = wrong_version;
  } else if (header.kind == MessageKind::with_body || header.kind == MessageKind::without_body) {
    get_lists(reader, header);
    decoded.verdict = reader.ok() ? sound : malformed;
    decoded.body = bytes.subspan(reader.offset());
  } else {
    decoded.verdict = header.kind == MessageKind::done ? ignore : malformed;
  }
  return decoded;
}

std::vector<std::byte> encode_announcement(const Announcement& announcement) {
  const auto encode_size = [](std::uint32_t size) {
    return static_cast<std::byte>(size / kSizeUnit - 1);
  };
  std::vector<std::byte> bytes(kAnnouncementSize);
  std::ranges::copy(kAnnouncementPrefix, bytes.begin());
  bytes[5] = announcement.remote_invalidation ? kRemoteInvalidationFlag : std::byte{0};
  bytes[6] = encode_size(announcement.send_size);
  bytes[7] = encode_size(announcement.receive_size);
  return bytes;
}

Announcement decode_announcement(std::span<const std::byte> private_data) {
  // It may follow other layers' private data, at any offset (RFC 8797 §5.2).
  const auto found = std::ranges::search(private_data, kAnnouncementPrefix);
  const std::span<const std::byte> bytes(found.begin(), private_data.end());
  if (bytes.size() < kAnnouncementSize) {
    return {};
  }
  const auto decode_size = [](std::byte size) {
    return (std::to_integer<std::uint32_t>(size) + 1) * kSizeUnit;
  };
  return {.send_size = decode_size(bytes[6]),
          .receive_size = decode_size(bytes[7]),
          .remote_invalidation = (bytes[5] & kRemoteInvalidationFlag) != std::byte{0}};
}

}  // namespace rpcrdma::transport
