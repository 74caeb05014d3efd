#pragma once

// STags (iWARP's lkeys and rkeys), and the checks that a card makes on them.
//
// No resolved pointer is kept across a turn of the loop. Each read from or write to the stream
// resolves its STag again, so invalidating an STag in the middle of a frame protects the rest of
// that frame's memory.

#include <sys/uio.h>

#include <array>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "lib/fabric/fabric.hpp"
#include "lib/fabric/soft/frames.hpp"

namespace rpcrdma::fabric::soft {

class Protection;

enum class AccessKind : std::uint8_t { local_read, local_write, remote_read, remote_write };

/// A range of memory under an STag. It is unchecked until it is resolved.
struct StagRange {
  std::uint32_t stag = 0;
  std::uint32_t length = 0;
  std::uint64_t address = 0;
};

/// The memory of one message. Unused elements are empty.
using Extents = std::array<StagRange, WorkRequest::kMaxSges>;

inline StagRange extent_of(const Sge& sge) {
  return {sge.lkey, sge.length, reinterpret_cast<std::uintptr_t>(sge.data)};
}

Extents extents_of(std::span<const Sge> sges);

/// Of extents or of SGEs.
template <typename Pieces>
std::uint64_t total_length(const Pieces& pieces) {
  std::uint64_t total = 0;
  for (const auto& piece : pieces) {
    total += piece.length;
  }
  return total;
}

/// Memory that may be touched until control returns to the loop or to an observer.
struct Resolved {
  std::array<iovec, WorkRequest::kMaxSges> storage{};
  std::size_t count = 0;

  std::span<const iovec> pieces() const { return {storage.data(), count}; }
};

inline std::span<std::byte> bytes_of(const iovec& piece) {
  return {static_cast<std::byte*>(piece.iov_base), piece.iov_len};
}

class SoftDomain final : public ProtectionDomain, public std::enable_shared_from_this<SoftDomain> {
 public:
  Result<std::unique_ptr<MemoryRegion>, Fault> register_memory(std::span<std::byte> memory,
                                                               AccessFlags access) override;

 private:
  friend class Protection;
  class SoftRegion;

  /// What one STag gives access to: a memory region or a memory window.
  struct StagEntry {
    std::uint32_t stag = 0;
    std::span<std::byte> memory;  ///< Empty while a window is unbound.
    AccessFlags access;
    const Protection* owner = nullptr;  ///< For a window: the one endpoint that honours it.
    std::uint32_t region_stag = 0;      ///< For a window: the MR that it is bound to.
  };

  Result<StagEntry*, Fault> issue();
  StagEntry* find(std::uint32_t stag);
  StagEntry* look_up(std::uint32_t stag);
  void deallocate(std::uint32_t stag);

  std::unordered_map<std::uint32_t, StagEntry> entries_;  ///< By STag index: the upper 24 bits.

  /// Entries that were found lately, by the low bits of their index. A look-up in the map divides.
  std::array<StagEntry*, 16> recent_{};
};

/// One endpoint's view of its protection domain, with the memory windows that belong to it.
class Protection {
 public:
  explicit Protection(std::shared_ptr<SoftDomain> domain) : domain_(std::move(domain)) {}
  Protection(const Protection&) = delete;
  Protection& operator=(const Protection&) = delete;
  ~Protection();

  Result<MemoryWindow, Fault> create_window();
  Result<void, Fault> bind(const WorkRequest& wr);
  Result<void, Fault> invalidate(MemoryWindow window);

  /// Handles a Send With Invalidate. The peer may invalidate only a bound window of this endpoint,
  /// since an MR serves many calls.
  [[nodiscard]] bool invalidate_for_peer(std::uint32_t stag);

  /// The `length` bytes from `offset` on, which must lie within `extents`.
  Result<Resolved, TerminateCause> resolve(const Extents& extents, std::uint64_t offset,
                                           std::size_t length, AccessKind use) const;

  /// The whole of one extent.
  Result<std::span<std::byte>, TerminateCause> check(const StagRange& extent, AccessKind use) const;

 private:
  std::shared_ptr<SoftDomain> domain_;
  std::vector<SoftDomain::StagEntry*> windows_;
};

}  // namespace rpcrdma::fabric::soft
