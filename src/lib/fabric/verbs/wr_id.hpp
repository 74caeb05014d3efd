#pragma once

#include <atomic>
#include <bit>
#include <cstdint>

#include "lib/fabric/fabric.hpp"

namespace rpcrdma::fabric::verbs {

/// What a wr_id holds. Beside the status and the QP number, it is all that a completion in error
/// tells.
struct WrId {
  enum Kind : std::uint8_t { send_queue, nudge, receive, shared_receive };

  static constexpr std::uint32_t kIndexMask = (1U << 20U) - 1;
  static constexpr std::uint32_t kOwnerMask = (1U << 30U) - 1;

  /// For a new queue pair or shared receive queue. A device reuses QP numbers much sooner.
  static std::uint32_t next_owner() {
    static std::atomic<std::uint32_t> last = 0;
    return ++last & kOwnerMask;
  }

  static WrId from(std::uint64_t wr_id) { return std::bit_cast<WrId>(wr_id); }
  std::uint64_t encoded() const { return std::bit_cast<std::uint64_t>(*this); }
  Opcode posted_opcode() const { return static_cast<Opcode>(opcode); }

  std::uint64_t kind : 2 = send_queue;
  std::uint64_t opcode : 3 = 0;
  std::uint64_t is_inline : 1 = 0;
  std::uint64_t is_empty : 1 = 0;
  std::uint64_t unsignalled_before : 7 = 0;  ///< The WRs just before it, which it completes too.
  std::uint64_t index : 20 = 0;              ///< The low bits of its place in its queue.
  std::uint64_t owner : 30 = 0;
};

}  // namespace rpcrdma::fabric::verbs
