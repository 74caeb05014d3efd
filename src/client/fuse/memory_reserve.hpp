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

  /// A failed allocation on any thread makes this true.
  static bool is_spent() noexcept;

  /// Maps the reserve again, if the same amount would still be free afterwards.
  static bool renew() noexcept;
};

}  // namespace rpcrdma::mount
