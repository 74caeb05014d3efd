#pragma once

#include <cstddef>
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

  Pages pages;
  std::unique_ptr<fabric::MemoryRegion> region;
};

/// One MR, allocated in runs of pages.
class Slab {
 public:
  explicit Slab(RegisteredPages memory);

  /// A user MR: the application owns the memory, so the slab has no pages to allocate.
  Slab(std::unique_ptr<fabric::MemoryRegion> region, std::size_t size);

  /// The lowest free run that holds `size` bytes, now taken.
  std::optional<std::span<std::byte>> take(std::size_t size);
  void give_back(std::span<std::byte> run);

  std::size_t size() const { return size_; }
  std::size_t taken() const { return taken_pages_ * kPageSize; }

  /// Null once deregistered.
  const fabric::MemoryRegion* region() const { return memory_.region.get(); }
  void deregister() { memory_.region.reset(); }

 private:
  RegisteredPages memory_;
  std::size_t size_;
  std::vector<char> is_taken_;  ///< One for each page. Bytes search much faster than bits.
  std::size_t taken_pages_ = 0;
};

}  // namespace rpcrdma::transport
