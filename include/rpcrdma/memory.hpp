#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "rpcrdma/buffer.hpp"
#include "rpcrdma/export.hpp"

namespace rpcrdma {

/// The same bytes, marked so that RDMA registers them as a memory region (MR) and moves them with
/// no copy. Pass Buffer::allocate for the library's memory, or Buffer::wrap for your own. Any
/// thread may call this.
///
/// The mark applies to the buffer and its slices as a message's only bulk item, and as a call's
/// `bulk_destination`, on any client or server. Each client or server registers the memory at first
/// use, within its memory budget, and again after a reconnect. A peer can reach only the bytes of
/// one call, until its reply. Memory that the budget or the device cannot take is copied: see
/// MemoryStatus::in_place.
RPCRDMA_EXPORT Buffer registered(Buffer memory);

/// The registration mode: how a client lets the server reach the memory of a call.
enum class MemoryRegistration : std::uint8_t {
  automatic,  ///< `auto`: one of the following that works on the device.
  /// `windows`: a type 2 memory window is bound for each call, and invalidated before the call's
  /// data is used.
  windows,
  pool,      ///< `pool`: MRs that stay open to that one connection.
  per_call,  ///< `register`: one MR for each call.
};

RPCRDMA_EXPORT std::string_view to_string(MemoryRegistration method) noexcept;
RPCRDMA_EXPORT std::optional<MemoryRegistration> parse_memory_registration(
    std::string_view name) noexcept;

}  // namespace rpcrdma
