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
  static Result<RegisteredPages, Fault> create(fabric::Domain& domain, std::size_t size,
                                               fabric::Access access,
                                               Pages::Stay stay = Pages::Stay::any);

  Pages pages;
  std::unique_ptr<fabric::Region> region;
};

/// One registration, lent out in runs of pages.
class Slab {
 public:
  explicit Slab(RegisteredPages memory);

  /// The registration of memory that is somebody else's. It has no pages to lend.
  Slab(std::unique_ptr<fabric::Region> region, std::size_t size);

  /// The lowest free run that holds `size` bytes, now taken.
  std::optional<std::span<std::byte>> take(std::size_t size);
  void give_back(std::span<std::byte> run);

  std::size_t size() const { return size_; }
  std::size_t taken() const { return taken_pages_ * kPageSize; }

  /// Null once revoked.
  const fabric::Region* region() const { return memory_.region.get(); }
  void revoke() { memory_.region.reset(); }

 private:
  RegisteredPages memory_;
  std::size_t size_;
  std::vector<char> is_taken_;  ///< One for each page. Bytes search much faster than bits.
  std::size_t taken_pages_ = 0;
};

}  // namespace rpcrdma::transport
