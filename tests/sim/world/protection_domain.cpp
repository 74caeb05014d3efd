#include "world/protection_domain.hpp"

#include <algorithm>

namespace rpcrdma::sim {
namespace {

bool allows(fabric::AccessFlags given, fabric::AccessFlags wanted) {
  return given.local_write >= wanted.local_write && given.remote_read >= wanted.remote_read &&
         given.remote_write >= wanted.remote_write && given.mw_bind >= wanted.mw_bind;
}

}  // namespace

class SimDomain::Registration final : public fabric::MemoryRegion {
 public:
  Registration(std::shared_ptr<SimDomain> domain, std::uint32_t key)
      : alive_(domain->machine_.cluster), domain_(std::move(domain)), key_(key) {}

  ~Registration() override {
    domain_->entries_.erase(key_);
    if (std::erase_if(domain_->entries_,
                      [this](const auto& entry) { return entry.second.region_key == key_; }) > 0) {
      domain_->machine_.cluster.world.violation("a region was destroyed under a bound window");
    }
  }

  std::uint32_t lkey() const override { return key_; }
  std::uint32_t rkey() const override { return key_; }

 private:
  LeakCounter alive_;
  std::shared_ptr<SimDomain> domain_;
  std::uint32_t key_;
};

Result<std::unique_ptr<fabric::MemoryRegion>, Fault> SimDomain::register_memory(
    std::span<std::byte> memory, fabric::AccessFlags access) {
  if (access.remote_write && !access.local_write) {
    machine_.cluster.world.violation("remote write was asked for without local write");
  }
  const std::uint32_t key = new_key();
  entries_[key] = {memory, access};
  return std::unique_ptr<fabric::MemoryRegion>(
      std::make_unique<Registration>(shared_from_this(), key));
}

const SimDomain::KeyEntry* SimDomain::find(std::uint32_t key, std::uintptr_t start,
                                           std::size_t length, fabric::AccessFlags rights) const {
  const auto found = entries_.find(key);
  if (found == entries_.end() || !allows(found->second.access, rights)) {
    return nullptr;
  }
  const std::span<std::byte> memory = found->second.memory;
  const std::uintptr_t offset = start - reinterpret_cast<std::uintptr_t>(memory.data());
  return offset <= memory.size() && length <= memory.size() - offset ? &found->second : nullptr;
}

bool SimDomain::covers(const fabric::Sge& segment, fabric::AccessFlags rights) const {
  const KeyEntry* entry =
      find(segment.lkey, reinterpret_cast<std::uintptr_t>(segment.data), segment.length, rights);
  return entry != nullptr && entry->window_owner == nullptr;
}

std::byte* SimDomain::reach(const ConnectionEnd& through, const fabric::RdmaSegment& segment,
                            fabric::AccessFlags rights) const {
  const KeyEntry* entry = find(segment.rkey, segment.offset, segment.length, rights);
  if (entry == nullptr || (entry->window_owner != nullptr && entry->window_owner != &through)) {
    return nullptr;
  }
  return reinterpret_cast<std::byte*>(segment.offset);
}

bool SimDomain::bind(const ConnectionEnd& owner, const fabric::WorkRequest& wr) {
  const fabric::Sge& range = wr.sg_list[0];
  const auto same_window = entries_.lower_bound(wr.window.rkey & ~0xffU);
  if ((same_window != entries_.end() && same_window->first >> 8 == wr.window.rkey >> 8) ||
      !covers(range, {.local_write = wr.access.remote_write, .mw_bind = true})) {
    return false;
  }
  entries_[wr.window.rkey] = {{range.data, range.length}, wr.access, &owner, range.lkey};
  return true;
}

bool SimDomain::invalidate(const ConnectionEnd& owner, std::uint32_t key) {
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.window_owner != &owner) {
    return false;
  }
  entries_.erase(found);
  return true;
}

void SimDomain::free_windows(const ConnectionEnd& owner) {
  std::erase_if(entries_, [&](const auto& entry) { return entry.second.window_owner == &owner; });
}

}  // namespace rpcrdma::sim
