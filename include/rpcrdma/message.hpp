#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "rpcrdma/buffer.hpp"
#include "rpcrdma/export.hpp"
#include "rpcrdma/recycler.hpp"

namespace rpcrdma {

/// `size` rounded up to XDR's four-byte unit (RFC 4506 §3).
constexpr std::size_t xdr_padded(std::size_t size) noexcept { return (size + 3) & ~std::size_t{3}; }

/// A DDP-eligible data item (RFC 8166 §3.4): the bytes of an opaque, kept beside the XDR stream so
/// that RDMA can move them in a chunk with no copy. The opaque's length word stays in the stream;
/// its padding is in neither place.
struct BulkItem {
  /// The stream offset just past the length word. A result that arrived by RDMA Write has none,
  /// since only its decoder knows where it belongs (RFC 8166 §3.4.6).
  std::optional<std::size_t> position;
  Buffer data;
};

using BulkItems = std::vector<BulkItem, detail::RecyclingAllocator<BulkItem>>;

/// Encoded arguments or results. XdrWriter makes one and XdrReader takes one apart.
/// It owns shares of its buffers. Any thread may hold it, and several may read it at once.
struct RPCRDMA_EXPORT Message {
  Buffer stream;
  BulkItems bulk;  ///< In stream order.

  /// Another owner of the same bytes.
  Message share() const;

  /// The size as plain XDR, with every bulk item and its padding in place.
  std::size_t size() const noexcept {
    std::size_t total = stream.size();
    for (const BulkItem& item : bulk) {
      total += xdr_padded(item.data.size());
    }
    return total;
  }

  /// Writes the plain XDR form, or as much of its start as fits, and returns the bytes written.
  /// Bulk items with no position go at the end.
  std::size_t copy_to(std::span<std::byte> destination) const noexcept;
};

}  // namespace rpcrdma
