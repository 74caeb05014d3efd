#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "client/core/waiting.hpp"

namespace rpcrdma::client::v4 {

/// A slot id and its sequence id. The server caches one reply in each slot, and tells a
/// retransmission from the next call by the sequence id (RFC 8881 §2.10.6.1).
struct Slot {
  std::uint32_t index = 0;
  std::uint32_t sequence = 0;
};

/// The slots of one session, and the queue of calls that wait for one.
class SlotTable {
 public:
  SlotTable(Scheduler& scheduler, std::uint32_t count);

  /// Gives the lowest free slot, to callers in the order of their arrival. None after an
  /// interruption, at `deadline`, or once the table is retired.
  Async<std::optional<Slot>> take(Interruption* interruption, std::optional<TimePoint> deadline);

  /// The server has seen this sequence number, so the next call gets the one after it.
  void release_used(Slot slot);
  void release_unused(Slot slot);

  /// Applies the server's target for the highest slot id. Slot 0 is always usable.
  void limit_to(std::uint32_t highest);

  std::uint32_t highest_in_use() const noexcept;

  void retire();

 private:
  struct Entry {
    std::uint32_t next_sequence = 1;
    bool in_use = false;
  };

  std::optional<Slot> take_free();
  void wake_first();

  Scheduler& scheduler_;
  std::vector<Entry> entries_;
  std::size_t usable_;
  PooledList<Condition> queue_;
  bool retired_ = false;
};

}  // namespace rpcrdma::client::v4
