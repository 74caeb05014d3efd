#include "lib/fabric/soft/protection.hpp"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <random>

namespace rpcrdma::fabric::soft {
namespace {

/// A sixteenth of all STag indexes, so that a free index is soon found and a used one seldom
/// guessed.
constexpr std::size_t kMaxStags = std::size_t{1} << 20U;

std::uint32_t index_of(std::uint32_t stag) { return stag >> 8U; }

std::uint32_t random_stag() {
  thread_local std::random_device source;
  return source();
}

std::optional<std::span<std::byte>> part_of(std::span<std::byte> memory, const StagRange& extent) {
  const auto base = reinterpret_cast<std::uintptr_t>(memory.data());
  if (extent.address < base || extent.length > memory.size() ||
      extent.address - base > memory.size() - extent.length) {
    return std::nullopt;
  }
  return memory.subspan(extent.address - base, extent.length);
}

bool allows(AccessFlags access, AccessKind use) {
  return use == AccessKind::local_read || (use == AccessKind::local_write && access.local_write) ||
         (use == AccessKind::remote_read && access.remote_read) ||
         (use == AccessKind::remote_write && access.remote_write);
}

Fault window_fault(const char* detail) { return {Reason::registration, EINVAL, detail}; }

}  // namespace

Extents extents_of(std::span<const Sge> sges) {
  Extents extents{};
  std::ranges::transform(sges, extents.begin(), extent_of);
  return extents;
}

class SoftDomain::SoftRegion final : public MemoryRegion {
 public:
  SoftRegion(std::shared_ptr<SoftDomain> domain, std::uint32_t stag)
      : domain_(std::move(domain)), key_(stag) {}
  SoftRegion(const SoftRegion&) = delete;
  SoftRegion& operator=(const SoftRegion&) = delete;
  ~SoftRegion() override { domain_->deallocate(key_); }

  std::uint32_t lkey() const override { return key_; }
  std::uint32_t rkey() const override { return key_; }

 private:
  std::shared_ptr<SoftDomain> domain_;
  std::uint32_t key_;
};

Result<std::unique_ptr<MemoryRegion>, Fault> SoftDomain::register_memory(
    std::span<std::byte> memory, AccessFlags access) {
  if (access.remote_write && !access.local_write) {
    return Fault{Reason::registration, EINVAL, "remote write access needs local write access"};
  }
  const auto issued = issue();
  if (!issued) {
    return issued.error();
  }
  StagEntry& region = **issued;
  region.memory = memory;
  region.access = access;
  return std::unique_ptr<MemoryRegion>(
      std::make_unique<SoftRegion>(shared_from_this(), region.stag));
}

Result<SoftDomain::StagEntry*, Fault> SoftDomain::issue() {
  if (entries_.size() >= kMaxStags) {
    return Fault{Reason::local_error, ENOMEM, "the protection domain has no keys left"};
  }
  while (true) {
    const std::uint32_t stag = random_stag();
    if (index_of(stag) != 0 && !entries_.contains(index_of(stag))) {
      return &entries_.emplace(index_of(stag), StagEntry{.stag = stag}).first->second;
    }
  }
}

inline SoftDomain::StagEntry* SoftDomain::find(std::uint32_t stag) {
  StagEntry* entry = recent_[index_of(stag) % recent_.size()];
  if (entry != nullptr && entry->stag == stag) [[likely]] {
    return entry;
  }
  return look_up(stag);
}

SoftDomain::StagEntry* SoftDomain::look_up(std::uint32_t stag) {
  const auto found = entries_.find(index_of(stag));
  if (found == entries_.end() || found->second.stag != stag) {
    return nullptr;
  }
  return recent_[index_of(stag) % recent_.size()] = &found->second;
}

void SoftDomain::deallocate(std::uint32_t stag) {
  recent_[index_of(stag) % recent_.size()] = nullptr;
  entries_.erase(index_of(stag));
}

Protection::~Protection() {
  for (const SoftDomain::StagEntry* window : windows_) {
    domain_->deallocate(window->stag);
  }
}

Result<MemoryWindow, Fault> Protection::create_window() {
  const auto issued = domain_->issue();
  if (!issued) {
    return issued.error();
  }
  (*issued)->owner = this;
  windows_.push_back(*issued);
  return MemoryWindow{.index = static_cast<std::uint32_t>(windows_.size() - 1),
                      .rkey = (*issued)->stag};
}

Result<void, Fault> Protection::bind(const WorkRequest& wr) {
  if (wr.window.index >= windows_.size() ||
      index_of(windows_[wr.window.index]->stag) != index_of(wr.window.rkey)) {
    return window_fault("a bind named an unknown window");
  }
  SoftDomain::StagEntry& window = *windows_[wr.window.index];
  if (!window.memory.empty()) {
    return window_fault("a bind named a window that is still bound");
  }
  const SoftDomain::StagEntry* region =
      wr.region != nullptr ? domain_->find(wr.region->rkey()) : nullptr;
  if (region == nullptr || !region->access.mw_bind ||
      (wr.access.remote_write && !region->access.local_write)) {
    return window_fault("a bind named a region that does not allow it");
  }
  const auto memory = part_of(region->memory, extents_of(wr.sges()).front());
  if (!memory || memory->empty()) {
    return window_fault("a bind named memory outside its region");
  }
  window = {wr.window.rkey, *memory, wr.access, this, region->stag};
  return {};
}

Result<void, Fault> Protection::invalidate(MemoryWindow window) {
  if (window.index >= windows_.size() || windows_[window.index]->stag != window.rkey) {
    return window_fault("an invalidate named an unknown key");
  }
  windows_[window.index]->memory = {};
  return {};
}

bool Protection::invalidate_for_peer(std::uint32_t stag) {
  SoftDomain::StagEntry* window = domain_->find(stag);
  if (window == nullptr || window->owner != this || window->memory.empty()) {
    return false;
  }
  window->memory = {};
  return true;
}

Result<Resolved, TerminateCause> Protection::resolve(const Extents& extents, std::uint64_t offset,
                                                     std::size_t length, AccessKind use) const {
  Resolved resolved;
  for (const StagRange& extent : extents) {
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

Result<std::span<std::byte>, TerminateCause> Protection::check(const StagRange& extent,
                                                               AccessKind use) const {
  const SoftDomain::StagEntry* entry = domain_->find(extent.stag);
  if (entry == nullptr) {
    return TerminateCause::invalid_stag;
  }
  if (entry->owner != nullptr) {
    const bool remote = use == AccessKind::remote_read || use == AccessKind::remote_write;
    if (!remote || entry->memory.empty() || domain_->find(entry->region_stag) == nullptr) {
      return TerminateCause::invalid_stag;
    }
    if (entry->owner != this) {
      return TerminateCause::foreign_stag;
    }
  }
  if (!allows(entry->access, use)) {
    return TerminateCause::no_rights;
  }
  const auto memory = part_of(entry->memory, extent);
  if (!memory) {
    return TerminateCause::out_of_bounds;
  }
  return *memory;
}

}  // namespace rpcrdma::fabric::soft
