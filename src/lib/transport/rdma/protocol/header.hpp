#pragma once

// The RPC-over-RDMA version 1 header (RFC 8166 §4) and connection private data (RFC 8797).

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/channel.hpp"
#include "rpcrdma/message.hpp"

namespace rpcrdma::transport {

inline constexpr std::uint32_t kProtocolVersion = 1;

// Encoded sizes, for deciding what fits inline.
inline constexpr std::size_t kBareHeaderSize = 28;
inline constexpr std::size_t kSegmentSize = 16;
inline constexpr std::size_t kReadEntrySize = 8 + kSegmentSize;
inline constexpr std::size_t kWriteChunkOverhead = 8;
inline constexpr std::size_t kReplyChunkOverhead = 4;

enum class MessageKind : std::uint32_t {
  with_body = 0,     ///< RDMA_MSG: the RPC message follows the header.
  without_body = 1,  ///< RDMA_NOMSG: it is in a position-zero or Reply chunk.
  done = 3,          ///< RDMA_DONE: obsolete, and never answered.
  error = 4,         ///< RDMA_ERROR
};

enum class HeaderError : std::uint32_t { version = 1, chunk = 2 };

/// Segments that together hold one item, in order.
using Chunk = std::vector<fabric::RemoteSegment>;

std::uint64_t chunk_size(const Chunk& chunk);

struct ReadSegment {
  std::uint32_t position = 0;  ///< Where its chunk belongs in the whole RPC message.
  fabric::RemoteSegment source;

  bool operator==(const ReadSegment&) const = default;
};

struct Header {
  Xid xid = 0;
  std::uint32_t version = kProtocolVersion;
  std::uint32_t credits = 0;
  MessageKind kind = MessageKind::with_body;
  std::vector<ReadSegment> reads;
  std::vector<Chunk> writes;
  std::optional<Chunk> reply;
  HeaderError error = HeaderError::chunk;  ///< Only for MessageKind::error.

  bool has_chunks() const { return !reads.empty() || !writes.empty() || reply; }

  /// The encoded size, for kinds other than `error`.
  std::size_t size() const;

  bool operator==(const Header&) const = default;
};

/// The header followed by the plain XDR form of `body`.
Buffer encode_message(const Header& header, const Message& body = {});

struct DecodedMessage {
  enum class Verdict : std::uint8_t {
    sound,
    ignore,         ///< Too short to answer, or of a kind that is never answered.
    wrong_version,  ///< Only the XID and version are known.
    malformed,      ///< Only the fixed fields are known.
  };

  Verdict verdict = Verdict::ignore;
  Header header;
  std::span<const std::byte> body;
};

/// The lists it builds are bounded by the size of `bytes`, whatever counts those claim.
DecodedMessage decode_message(std::span<const std::byte> bytes);

/// What one end announces while connecting. The defaults are what silence means.
struct Announcement {
  std::uint32_t send_size = 1024;
  std::uint32_t receive_size = 1024;
  bool remote_invalidation = false;

  bool operator==(const Announcement&) const = default;
};

/// Sizes must be whole KiB, from 1 to 256.
std::vector<std::byte> encode_announcement(const Announcement& announcement);
Announcement decode_announcement(std::span<const std::byte> private_data);

}  // namespace rpcrdma::transport
