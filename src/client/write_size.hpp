#pragma once

#include <cstddef>
#include <memory>

#include "client/channel.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::client {

/// The most that one WRITE may carry now. A server whose device refuses RDMA Reads can still take
/// data that travels inside the call, so after such a failure the size is lowered for a while.
class WriteSize {
 public:
  /// Then the full size is tried again.
  static constexpr Duration kLoweredFor = std::chrono::minutes(1);

  WriteSize(const Channel& channel, std::size_t full, std::shared_ptr<Logger> logger)
      : channel_(channel), full_(full), logger_(std::move(logger)) {}

  std::size_t get() const { return is_lowered() ? lowered_ : full_; }

  /// A WRITE of that size could not be delivered. True if get() is now smaller.
  bool fall_back_from(std::size_t failed_size);

 private:
  bool is_lowered() const { return lowered_ > 0 && channel_.now() < lowered_until_; }

  const Channel& channel_;
  std::size_t full_;
  std::shared_ptr<Logger> logger_;
  std::size_t lowered_ = 0;
  TimePoint lowered_until_;
};

}  // namespace rpcrdma::client
