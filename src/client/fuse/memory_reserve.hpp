#pragma once

#include <cstddef>

namespace rpcrdma::mount {

/// Keeps a failed allocation from ending the process, and with it the data that is queued.
///
/// Address space is set aside, and given up when an allocation first fails. The mount then holds as
/// little data as it can until the reserve is back. If an allocation fails even so, its thread
/// waits for memory. There can be only one at a time.
class MemoryReserve {
 public:
  static constexpr std::size_t kSize = std::size_t{64} << 20;

  MemoryReserve();
  MemoryReserve(const MemoryReserve&) = delete;
  MemoryReserve& operator=(const MemoryReserve&) = delete;
  ~MemoryReserve();

  /// Any thread's allocation may make this so.
  static bool is_spent() noexcept;

  /// Takes the reserve again, if as much would be left besides.
  static bool renew() noexcept;
};

}  // namespace rpcrdma::mount
