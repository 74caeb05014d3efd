#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "world/machine.hpp"

namespace rpcrdma::sim {

/// A simulated protection domain: which keys open which bytes, to whom.
class Keys final : public fabric::Domain, public std::enable_shared_from_this<Keys> {
 public:
  explicit Keys(Machine& machine)
      : alive_(machine.cluster), machine_(machine), generation_(machine.device_generation) {}

  Result<std::unique_ptr<fabric::Region>, Fault> register_memory(std::span<std::byte> memory,
                                                                 fabric::Access access) override;

  bool is_on_current_device() const { return generation_ == machine_.device_generation; }

  /// Whether the segment is registered, with these rights.
  bool covers(const fabric::LocalSegment& segment, fabric::Access rights) const;

  /// The bytes, or null if the key does not give the peer of `through` these rights to them.
  std::byte* reach(const End& through, const fabric::RemoteSegment& segment,
                   fabric::Access rights) const;

  std::uint32_t new_key() { return ++last_index_ << 8; }

  /// These return false if the rules of type 2 windows forbid it.
  bool bind(const End& owner, const fabric::Work& work);
  bool invalidate(const End& owner, std::uint32_t key);

  void free_windows(const End& owner);

 private:
  class Registration;

  struct Grant {
    std::span<std::byte> memory;
    fabric::Access access;
    const End* window_owner = nullptr;
    std::uint32_t region_key = 0;
  };

  const Grant* find(std::uint32_t key, std::uintptr_t start, std::size_t length,
                    fabric::Access rights) const;

  Alive alive_;
  Machine& machine_;
  std::uint32_t generation_;
  std::map<std::uint32_t, Grant> grants_;
  std::uint32_t last_index_ = 0;
};

}  // namespace rpcrdma::sim
