#include "lib/fabric/soft/protection.hpp"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <random>

namespace rpcrdma::fabric::soft {
namespace {

/// One in sixteen of all indexes, so that a free one is soon found and a used one seldom guessed.
constexpr std::size_t kMaxGrants = std::size_t{1} << 20U;

std::uint32_t index_of(std::uint32_t key) { return key >> 8U; }

std::uint32_t random_key() {
  thread_local std::random_device source;
  return source();
}

std::optional<std::span<std::byte>> part_of(std::span<std::byte> memory, const Extent& extent) {
  const auto base = reinterpret_cast<std::uintptr_t>(memory.data());
  if (extent.address < base || extent.length > memory.size() ||
      extent.address - base > memory.size() - extent.length) {
    return std::nullopt;
  }
  return memory.subspan(extent.address - base, extent.length);
}

bool allows(Access access, Use use) {
  return use == Use::local_read || (use == Use::local_write && access.local_write) ||
         (use == Use::remote_read && access.remote_read) ||
         (use == Use::remote_write && access.remote_write);
}

Fault window_fault(const char* detail) { return {Reason::registration, EINVAL, detail}; }

}  // namespace

Extents extents_of(std::span<const LocalSegment> segments) {
  Extents extents{};
  std::ranges::transform(segments, extents.begin(), [](const LocalSegment& segment) {
    return Extent{segment.key, segment.length, reinterpret_cast<std::uintptr_t>(segment.data)};
  });
  return extents;
}

std::uint64_t total_length(const Extents& extents) {
  std::uint64_t total = 0;
  for (const Extent& extent : extents) {
    total += extent.length;
  }
  return total;
}

class SoftDomain::SoftRegion final : public Region {
 public:
  SoftRegion(std::shared_ptr<SoftDomain> domain, std::uint32_t key)
      : domain_(std::move(domain)), key_(key) {}
  SoftRegion(const SoftRegion&) = delete;
  SoftRegion& operator=(const SoftRegion&) = delete;
  ~SoftRegion() override { domain_->withdraw(key_); }

  std::uint32_t local_key() const override { return key_; }
  std::uint32_t remote_key() const override { return key_; }

 private:
  std::shared_ptr<SoftDomain> domain_;
  std::uint32_t key_;
};

Result<std::unique_ptr<Region>, Fault> SoftDomain::register_memory(std::span<std::byte> memory,
                                                                   Access access) {
  if (access.remote_write && !access.local_write) {
    return Fault{Reason::registration, EINVAL, "remote write access needs local write access"};
  }
  const auto issued = issue();
  if (!issued) {
    return issued.error();
  }
  Grant& region = **issued;
  region.memory = memory;
  region.access = access;
  return std::unique_ptr<Region>(std::make_unique<SoftRegion>(shared_from_this(), region.key));
}

Result<SoftDomain::Grant*, Fault> SoftDomain::issue() {
  if (grants_.size() >= kMaxGrants) {
    return Fault{Reason::local_error, ENOMEM, "the protection domain has no keys left"};
  }
  while (true) {
    const std::uint32_t key = random_key();
    if (index_of(key) != 0 && !grants_.contains(index_of(key))) {
      return &grants_.emplace(index_of(key), Grant{.key = key}).first->second;
    }
  }
}

SoftDomain::Grant* SoftDomain::find(std::uint32_t key) {
  const auto found = grants_.find(index_of(key));
  return found != grants_.end() && found->second.key == key ? &found->second : nullptr;
}

void SoftDomain::withdraw(std::uint32_t key) { grants_.erase(index_of(key)); }

Protection::~Protection() {
  for (const SoftDomain::Grant* window : windows_) {
    domain_->withdraw(window->key);
  }
}

Result<Window, Fault> Protection::create_window() {
  const auto issued = domain_->issue();
  if (!issued) {
    return issued.error();
  }
  (*issued)->owner = this;
  windows_.push_back(*issued);
  return Window{.index = static_cast<std::uint32_t>(windows_.size() - 1), .key = (*issued)->key};
}

Result<void, Fault> Protection::bind(const Work& work) {
  if (work.window.index >= windows_.size() ||
      index_of(windows_[work.window.index]->key) != index_of(work.window.key)) {
    return window_fault("a bind named an unknown window");
  }
  SoftDomain::Grant& window = *windows_[work.window.index];
  if (!window.memory.empty()) {
    return window_fault("a bind named a window that is still bound");
  }
  const SoftDomain::Grant* region =
      work.region != nullptr ? domain_->find(work.region->remote_key()) : nullptr;
  if (region == nullptr || !region->access.bind_windows ||
      (work.access.remote_write && !region->access.local_write)) {
    return window_fault("a bind named a region that does not allow it");
  }
  const auto memory = part_of(region->memory, extents_of(work.segments()).front());
  if (!memory || memory->empty()) {
    return window_fault("a bind named memory outside its region");
  }
  window = {work.window.key, *memory, work.access, this, region->key};
  return {};
}

Result<void, Fault> Protection::invalidate(Window window) {
  if (window.index >= windows_.size() || windows_[window.index]->key != window.key) {
    return window_fault("an invalidate named an unknown key");
  }
  windows_[window.index]->memory = {};
  return {};
}

bool Protection::invalidate_for_peer(std::uint32_t key) {
  SoftDomain::Grant* window = domain_->find(key);
  if (window == nullptr || window->owner != this || window->memory.empty()) {
    return false;
  }
  window->memory = {};
  return true;
}

Result<Resolved, Violation> Protection::resolve(const Extents& extents, std::uint64_t offset,
                                                std::size_t length, Use use) const {
  Resolved resolved;
  for (const Extent& extent : extents) {
    if (length == 0) {
      break;
    }
    if (offset >= extent.length) {
      offset -= extent.length;
      continue;
    }
    const auto memory = check(extent, use);
    if (!memory) {
      return memory.error();
    }
    const std::span<std::byte> rest = memory->subspan(std::exchange(offset, 0));
    const std::size_t size = std::min(rest.size(), length);
    resolved.storage[resolved.count++] = {rest.data(), size};
    length -= size;
  }
  return resolved;
}

Result<std::span<std::byte>, Violation> Protection::check(const Extent& extent, Use use) const {
  const SoftDomain::Grant* grant = domain_->find(extent.key);
  if (grant == nullptr) {
    return Violation::unknown_key;
  }
  if (grant->owner != nullptr) {
    const bool remote = use == Use::remote_read || use == Use::remote_write;
    if (!remote || grant->memory.empty() || domain_->find(grant->region_key) == nullptr) {
      return Violation::unknown_key;
    }
    if (grant->owner != this) {
      return Violation::foreign_key;
    }
  }
  if (!allows(grant->access, use)) {
    return Violation::no_rights;
  }
  const auto memory = part_of(grant->memory, extent);
  if (!memory) {
    return Violation::out_of_bounds;
  }
  return *memory;
}

}  // namespace rpcrdma::fabric::soft
