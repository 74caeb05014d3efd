#pragma once

// src/lib/transport/rdma/protocol is the wire format of RPC-over-RDMA version 1, as pure functions
// that any thread may call. This file has the transport header (RFC 8166 §4).

#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/channel.hpp"
#include "rpcrdma/message.hpp"

namespace rpcrdma::transport {

inline constexpr std::uint32_t kProtocolVersion = 1;

// Encoded sizes, for deciding what fits inline.
inline constexpr std::size_t kMinimalHeaderSize = 28;
inline constexpr std::size_t kSegmentSize = 16;
inline constexpr std::size_t kReadEntrySize = 8 + kSegmentSize;
inline constexpr std::size_t kWriteChunkOverhead = 8;
inline constexpr std::size_t kReplyChunkOverhead = 4;

enum class RdmaProc : std::uint32_t {
  RDMA_MSG = 0,    ///< The RPC message follows the header.
  RDMA_NOMSG = 1,  ///< The RPC message is in a position-zero Read chunk or a Reply chunk.
  RDMA_DONE = 3,   ///< Obsolete, and never answered.
  RDMA_ERROR = 4,  ///< The responder could not process the call: see RdmaErrorCode.
};

enum class RdmaErrorCode : std::uint32_t { ERR_VERS = 1, ERR_CHUNK = 2 };

/// Chunk lists nearly always have one entry, which this holds with no allocation.
template <typename Entry>
using ShortList = boost::container::small_vector<Entry, 1>;

/// Segments that together hold one item, in order.
using Chunk = ShortList<fabric::RdmaSegment>;

inline std::uint64_t chunk_size(const Chunk& chunk) {
  std::uint64_t total = 0;
  for (const fabric::RdmaSegment& segment : chunk) {
    total += segment.length;
  }
  return total;
}

struct ReadSegment {
  std::uint32_t position = 0;  ///< Where its chunk belongs in the whole RPC message.
  fabric::RdmaSegment source;

  bool operator==(const ReadSegment&) const = default;
};

struct TransportHeader {
  Xid xid = 0;
  std::uint32_t version = kProtocolVersion;
  /// The credit request in a call, and the credit grant in a reply (RFC 8166 §3.3.1).
  std::uint32_t credits = 0;
  RdmaProc proc = RdmaProc::RDMA_MSG;
  ShortList<ReadSegment> read_list;
  ShortList<Chunk> write_list;
  std::optional<Chunk> reply_chunk;
  RdmaErrorCode error = RdmaErrorCode::ERR_CHUNK;  ///< Only for RDMA_ERROR.

  bool has_chunks() const { return !read_list.empty() || !write_list.empty() || reply_chunk; }

  /// The encoded size.
  std::size_t size() const;

  bool operator==(const TransportHeader&) const = default;
};

/// Writes the header where its size() fits, and returns its end.
std::byte* encode_header(const TransportHeader& header, std::byte* out);

struct DecodedMessage {
  enum class Status : std::uint8_t {
    valid,
    ignore,         ///< Too short to answer, or of a kind that is never answered.
    wrong_version,  ///< Only the XID and version are known.
    malformed,      ///< Only the fixed fields are known.
  };

  Status status = Status::ignore;
  TransportHeader header;
  std::span<const std::byte> body;
};

/// The chunk lists that it builds are bounded by the size of `bytes`, whatever counts the header
/// claims.
DecodedMessage decode_message(std::span<const std::byte> bytes);

}  // namespace rpcrdma::transport
