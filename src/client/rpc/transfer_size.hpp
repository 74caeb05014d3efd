#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "rpcrdma/log.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::client {

/// The most that one call may carry now, in one direction. A server that cannot register memory, or
/// whose device refuses RDMA Reads or Writes, can still move data that travels inside the message.
/// A path with a wrong MTU can still carry small messages. So after such a failure the size is
/// lowered for a while.
class TransferSize {
 public:
  enum class Direction : std::uint8_t { read, write };

  /// After this long, the full size is tried again.
  static constexpr Duration kLoweredFor = std::chrono::minutes(1);

  TransferSize(const Scheduler& clock, Direction direction, std::size_t full,
               std::shared_ptr<Logger> logger)
      : clock_(clock), direction_(direction), full_(full), logger_(std::move(logger)) {}

  bool is_lowered() const { return lowered_ > 0 && clock_.now() < lowered_until_; }
  std::size_t get() const { return is_lowered() ? lowered_ : full_; }

  /// Call it when `failed_size` could not be delivered. `inline_size` is the connection's inline
  /// threshold, or 0 if that is unknown. Returns true if get() is now smaller than `failed_size`.
  bool fall_back_from(std::size_t failed_size, std::size_t inline_size);

 private:
  const Scheduler& clock_;
  Direction direction_;
  std::size_t full_;
  std::shared_ptr<Logger> logger_;
  std::size_t lowered_ = 0;
  TimePoint lowered_until_;
};

}  // namespace rpcrdma::client
