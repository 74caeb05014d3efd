#pragma once

// Keys, and the checks that a card makes on them.
//
// Nobody keeps a resolved pointer across a turn of the loop. Each read from or write to the stream
// asks again, so a key that is revoked in the middle of a frame protects the rest of it.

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

enum class Use : std::uint8_t { local_read, local_write, remote_read, remote_write };

/// A range of memory as a key names it. Nothing is known about it until it is resolved.
struct Extent {
  std::uint32_t key = 0;
  std::uint32_t length = 0;
  std::uint64_t address = 0;
};

/// The memory of one message. Unused places are empty.
using Extents = std::array<Extent, Work::kMaxSegments>;

Extents extents_of(std::span<const LocalSegment> segments);
std::uint64_t total_length(const Extents& extents);

/// Memory that may be touched until control returns to the loop or to an observer.
struct Resolved {
  std::array<iovec, Work::kMaxSegments> storage{};
  std::size_t count = 0;

  std::span<const iovec> pieces() const { return {storage.data(), count}; }
};

inline std::span<std::byte> bytes_of(const iovec& piece) {
  return {static_cast<std::byte*>(piece.iov_base), piece.iov_len};
}

class SoftDomain final : public Domain, public std::enable_shared_from_this<SoftDomain> {
 public:
  Result<std::unique_ptr<Region>, Fault> register_memory(std::span<std::byte> memory,
                                                         Access access) override;

 private:
  friend class Protection;
  class SoftRegion;

  /// A region or a window.
  struct Grant {
    std::uint32_t key = 0;
    std::span<std::byte> memory;  ///< Empty while a window is unbound.
    Access access;
    const Protection* owner = nullptr;  ///< Windows only: the one endpoint that honours it,
    std::uint32_t region_key = 0;       ///< and the region beneath.
  };

  Result<Grant*, Fault> issue();
  Grant* find(std::uint32_t key);
  void withdraw(std::uint32_t key);

  std::unordered_map<std::uint32_t, Grant> grants_;  ///< By the upper 24 bits of the key.
};

/// One endpoint's view of its domain, with the windows that belong to it.
class Protection {
 public:
  explicit Protection(std::shared_ptr<SoftDomain> domain) : domain_(std::move(domain)) {}
  Protection(const Protection&) = delete;
  Protection& operator=(const Protection&) = delete;
  ~Protection();

  Result<Window, Fault> create_window();
  Result<void, Fault> bind(const Work& work);
  Result<void, Fault> invalidate(Window window);

  /// Only a bound window of this endpoint can be revoked by the peer: a region serves many calls.
  [[nodiscard]] bool invalidate_for_peer(std::uint32_t key);

  /// The `length` bytes from `offset` on, which must lie within `extents`.
  Result<Resolved, Violation> resolve(const Extents& extents, std::uint64_t offset,
                                      std::size_t length, Use use) const;

 private:
  Result<std::span<std::byte>, Violation> check(const Extent& extent, Use use) const;

  std::shared_ptr<SoftDomain> domain_;
  std::vector<SoftDomain::Grant*> windows_;
};

}  // namespace rpcrdma::fabric::soft
