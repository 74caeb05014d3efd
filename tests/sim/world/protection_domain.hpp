#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "world/machine.hpp"

namespace rpcrdma::sim {

/// A simulated protection domain: which lkeys and rkeys reach which bytes, and through which queue
/// pair.
class SimDomain final : public fabric::ProtectionDomain,
                        public std::enable_shared_from_this<SimDomain> {
 public:
  explicit SimDomain(Machine& machine)
      : alive_(machine.cluster), machine_(machine), generation_(machine.device_generation) {}

  Result<std::unique_ptr<fabric::MemoryRegion>, Fault> register_memory(
      std::span<std::byte> memory, fabric::AccessFlags access) override;

  bool is_on_current_device() const { return generation_ == machine_.device_generation; }

  /// Whether the segment is registered, with these rights.
  bool covers(const fabric::Sge& segment, fabric::AccessFlags rights) const;

  /// The bytes, or null if the rkey does not give the peer of `through` these rights to them.
  std::byte* reach(const ConnectionEnd& through, const fabric::RdmaSegment& segment,
                   fabric::AccessFlags rights) const;

  std::uint32_t new_key() { return ++last_index_ << 8; }

  /// These return false if the rules of type 2 windows forbid it.
  bool bind(const ConnectionEnd& owner, const fabric::WorkRequest& wr);
  bool invalidate(const ConnectionEnd& owner, std::uint32_t key);

  void free_windows(const ConnectionEnd& owner);

 private:
  class Registration;

  struct KeyEntry {
    std::span<std::byte> memory;
    fabric::AccessFlags access;
    const ConnectionEnd* window_owner = nullptr;
    std::uint32_t region_key = 0;
  };

  const KeyEntry* find(std::uint32_t key, std::uintptr_t start, std::size_t length,
                       fabric::AccessFlags rights) const;

  LeakCounter alive_;
  Machine& machine_;
  std::uint32_t generation_;
  std::map<std::uint32_t, KeyEntry> entries_;
  std::uint32_t last_index_ = 0;
};

}  // namespace rpcrdma::sim
