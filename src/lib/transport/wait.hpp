#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rpcrdma/status.hpp"

namespace rpcrdma::transport {

/// What work on an RDMA connection can be short of. Each is freed by something outstanding.
enum class Shortage : std::uint8_t {
  buffer,       ///< Registered memory.
  window,       ///< A memory window.
  send_queue,   ///< Room in the send queue.
  send_buffer,  ///< A buffer for an inline message.
  read_depth,   ///< The limit on RDMA Reads in flight.
  device,       ///< The device refused a post.
};

/// Counts, for each shortage, the work that is queued behind it and how often a queue has stopped.
class Waits {
 public:
  /// One queue's part of the counts.
  class Queue {
   public:
    explicit Queue(Waits& waits) : waits_(waits) {}

    void stopped(Shortage cause, std::size_t length) {
      if (cause_ != cause) {
        ++waits_.at(cause).total;
      }
      moving();
      cause_ = cause;
      length_ = length;
      waits_.at(cause).waiting += length;
    }

    void moving() {
      if (cause_) {
        waits_.at(*cause_).waiting -= length_;
        cause_.reset();
      }
    }

   private:
    Waits& waits_;
    std::optional<Shortage> cause_;
    std::size_t length_ = 0;
  };

  std::vector<WaitStatus> status() const {
    std::vector<WaitStatus> all;
    all.reserve(kNames.size());
    for (std::size_t index = 0; index < kNames.size(); ++index) {
      all.push_back({std::string(kNames[index]), counts_[index].waiting, counts_[index].total});
    }
    return all;
  }

 private:
  static constexpr std::array<std::string_view, 6> kNames{"buffer",      "window",     "send_queue",
                                                          "send_buffer", "read_depth", "device"};

  struct Count {
    std::size_t waiting = 0;
    std::uint64_t total = 0;
  };

  Count& at(Shortage cause) { return counts_[static_cast<std::size_t>(cause)]; }

  std::array<Count, kNames.size()> counts_{};
};

}  // namespace rpcrdma::transport
