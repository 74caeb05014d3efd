#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "rpcrdma/buffer.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::client {

/// Memory for the data of WRITEs, from which RDMA sends with no copy.
///
/// Each registered() range costs a registration, so there are a few large ones, cut into slots that
/// are used again and again. The slices of a range share one count and cannot tell when one slot is
/// free. So allocate() gives a buffer that has a count of its own and is not marked as registered,
/// and in_place() gives the marked view of the same bytes for one call.
class WriteMemory {
 public:
  /// The largest WRITE, and a page for the FUSE header in front of it.
  static constexpr std::size_t kSlotSize = (std::size_t{1} << 20) + 4096;
  static constexpr std::size_t kSlotsPerRange = 4;
  static constexpr std::size_t kRangeSize = kSlotsPerRange * kSlotSize;

  /// Less than this is copied faster than its range is looked up.
  static constexpr std::size_t kLeastSize = 16384;

  /// Each range but the first is freed once it has been unused for one to two of these.
  static constexpr Duration kTrimPeriod = std::chrono::seconds(5);

  explicit WriteMemory(Scheduler& scheduler) : trim_timer_(scheduler) {}

  /// The most memory to send from. It starts at zero. Buffers that are in use stay valid.
  void set_limit(std::size_t bytes) noexcept { most_ranges_ = bytes / kRangeSize; }

  /// With unspecified contents. It is ordinary memory if no slot is free. The buffer may outlive
  /// this object, and be dropped on any thread.
  Buffer allocate(std::size_t size);

  /// The same bytes as a registered() buffer, or an empty one if they are not from a slot. It does
  /// not keep the slot from being reused: hold `data` until the call that carries it is settled.
  Buffer in_place(const Buffer& data) const;

 private:
  struct Range;

  Buffer take_slot();
  bool add_range();
  void trim();

  std::size_t most_ranges_ = 0;
  std::vector<std::shared_ptr<Range>> ranges_;
  Buffer rest_;  ///< What smaller buffers have left of one slot.
  Timer trim_timer_;
};

}  // namespace rpcrdma::client
