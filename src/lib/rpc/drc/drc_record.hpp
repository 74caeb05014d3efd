#pragma once

// A DRC entry as bytes, for a later server. Version 1 is this XDR, and whatever follows is ignored:
//
//   u32 version, u64 sequence, u64 time in nanoseconds, u64 connection
//   u32 XID, program, version, procedure and size of the arguments, u64 digest of the call
//   opaque address of the host, u32 its scope
//   opaque stream of the reply, u32 count of bulk items, and for each a u32 position and an opaque
//   u64 CRC-64/XZ of all that

#include <cstdint>
#include <span>

#include "lib/rpc/drc/drc.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::rpc {

struct DrcRecord {
  std::uint64_t sequence = 0;  ///< Orders the replies of all the servers that shared these records.
  TimePoint made;
  std::uint64_t connection = 0;  ///< Unique among those servers too.
  DrcKey key;
  Message reply;
};

Buffer encode_record(const DrcRecord& record);

/// None if it is damaged, or of another version.
std::optional<DrcRecord> decode_record(std::span<const std::byte> bytes);

}  // namespace rpcrdma::rpc
