#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/pages.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::transport {

/// Pages and their registration. The pages stay usable as ordinary memory once `region` is reset.
struct RegisteredPages {
  static Result<RegisteredPages, Fault> create(fabric::ProtectionDomain& domain, std::size_t size,
                                               fabric::AccessFlags access,
                                               Pages::Lifetime lifetime = Pages::Lifetime::any);

  /// Registers memory that has another owner, so `pages` is empty.
  static Result<RegisteredPages, Fault> borrow(fabric::ProtectionDomain& domain,
                                               std::span<std::byte> bytes,
                                               fabric::AccessFlags access);

  Pages pages;
  std::unique_ptr<fabric::MemoryRegion> region;
};

/// On whose behalf a requester uses memory. A peer that claims to have written more than it did
/// leaves the memory's earlier bytes in the reply, and those must never be another user's. A
/// responder, which sends only what it has written, gives none.
using User = std::optional<std::uint64_t>;

/// One MR, allocated in runs of pages.
class Slab {
 public:
  explicit Slab(RegisteredPages memory);

  /// A user MR: the application owns the memory, so the slab has no pages to allocate.
  Slab(std::unique_ptr<fabric::MemoryRegion> region, std::size_t size);

  /// The lowest free run that holds `size` bytes, now taken and cleared of other users' bytes.
  std::optional<std::span<std::byte>> take(std::size_t size, User user);
  void give_back(std::span<std::byte> run);

  std::size_t size() const { return size_; }
  std::size_t taken() const { return taken_pages_ * kPageSize; }

  /// Null once deregistered.
  const fabric::MemoryRegion* region() const { return memory_.region.get(); }
  std::unique_ptr<fabric::MemoryRegion> take_region() { return std::move(memory_.region); }

 private:
  RegisteredPages memory_;
  std::size_t size_;
  std::vector<char> is_taken_;  ///< One for each page. Bytes search much faster than bits.
  std::vector<User> users_;     ///< The latest of each page.
  std::size_t taken_pages_ = 0;
};

}  // namespace rpcrdma::transport
