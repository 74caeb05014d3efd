#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "client/core/waiting.hpp"

namespace rpcrdma::client::v4 {

/// Where the server keeps one call's reply, and the number by which it knows a second copy of that
/// call from the next one (RFC 8881 §2.10.6.1).
struct Slot {
  std::uint32_t index = 0;
  std::uint32_t sequence = 0;
};

/// The slots of one session, and the queue of calls that wait for one.
class SlotTable {
 public:
  SlotTable(Scheduler& scheduler, std::uint32_t count);

  /// The lowest that is free, in order of asking. None after an interruption, at `deadline`, or
  /// once the table is retired.
  Async<std::optional<Slot>> take(Interruption* interruption, std::optional<TimePoint> deadline);

  /// The server has seen this sequence number, so the next call gets the one after it.
  void release_used(Slot slot);
  void release_unused(Slot slot);

  /// The server would like none above this to be used. Slot 0 always is.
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
  std::list<Condition> queue_;
  bool retired_ = false;
};

}  // namespace rpcrdma::client::v4
