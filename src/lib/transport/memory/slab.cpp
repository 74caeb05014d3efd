#include "lib/transport/memory/slab.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "support/wording.hpp"

namespace rpcrdma::transport {

Result<RegisteredPages, Fault> RegisteredPages::create(fabric::ProtectionDomain& domain,
                                                       std::size_t size, fabric::AccessFlags access,
                                                       Pages::Lifetime lifetime) {
  Pages pages(size, lifetime);
  if (pages.bytes().empty()) {
    return Fault{Reason::local_error, ENOMEM, "no memory for a buffer of " + format_bytes(size)};
  }
  auto region = domain.register_memory(pages.bytes(), access);
  if (!region) {
    return region.error();
  }
  return RegisteredPages{std::move(pages), std::move(*region)};
}

Result<RegisteredPages, Fault> RegisteredPages::borrow(fabric::ProtectionDomain& domain,
                                                       std::span<std::byte> bytes,
                                                       fabric::AccessFlags access) {
  auto region = domain.register_memory(bytes, access);
  if (!region) {
    return region.error();
  }
  return RegisteredPages{Pages(), std::move(*region)};
}

Slab::Slab(RegisteredPages memory)
    : memory_(std::move(memory)),
      size_(memory_.pages.bytes().size()),
      is_taken_(pages_for(size_), 0),
      users_(is_taken_.size()) {}

Slab::Slab(std::unique_ptr<fabric::MemoryRegion> region, std::size_t size)
    : memory_{Pages(), std::move(region)}, size_(size) {}

std::optional<std::span<std::byte>> Slab::take(std::size_t size, User user) {
  const std::size_t count = pages_for(size);
  if (count > is_taken_.size() - taken_pages_) {
    return std::nullopt;
  }
  const auto run = std::search_n(is_taken_.begin(), is_taken_.end(), count, 0);
  if (run == is_taken_.end()) {
    return std::nullopt;
  }
  std::fill_n(run, count, 1);
  taken_pages_ += count;
  const auto first = static_cast<std::size_t>(run - is_taken_.begin());
  for (std::size_t page = first; user && page < first + count; ++page) {
    if (std::exchange(users_[page], user).value_or(*user) != *user) {
      std::memset(memory_.pages.bytes().data() + page * kPageSize, 0, kPageSize);
    }
  }
  return memory_.pages.bytes().subspan(first * kPageSize, count * kPageSize);
}

void Slab::give_back(std::span<std::byte> run) {
  const std::ptrdiff_t offset = run.data() - memory_.pages.bytes().data();
  const std::size_t count = pages_for(run.size());
  std::fill_n(is_taken_.begin() + offset / static_cast<std::ptrdiff_t>(kPageSize), count, 0);
  taken_pages_ -= count;
}

}  // namespace rpcrdma::transport
