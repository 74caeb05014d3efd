#pragma once

// The memory that a queue pins, as the mlx5 provider sizes it.

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>
#include <cstddef>

namespace rpcrdma::standin {

constexpr std::size_t kSegmentSize = 16;

constexpr std::size_t round_up(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}

constexpr std::size_t footprint_of_cq(std::size_t entries) {
  return round_up(std::bit_ceil(entries + 1) * 64, 4096);
}

constexpr std::size_t footprint_of_srq(const ibv_srq_attr& srq) {
  return round_up(std::bit_ceil(std::size_t{srq.max_wr} + 1) *
                      std::bit_ceil(kSegmentSize * (std::max(srq.max_sge, 1U) + 1)),
                  4096);
}

/// Every send entry has room for a window's bind.
constexpr std::size_t footprint_of_qp(const ibv_qp_cap& cap) {
  constexpr std::size_t kBindSize = 192;
  const std::size_t data =
      std::max(kSegmentSize * cap.max_send_sge,
               cap.max_inline_data > 0 ? round_up(cap.max_inline_data + 4, kSegmentSize) : 0);
  const std::size_t sends = std::bit_ceil(cap.max_send_wr * round_up(kBindSize + data, 64));
  const std::size_t receives =
      cap.max_recv_wr > 0 ? std::bit_ceil(std::size_t{cap.max_recv_wr}) *
                                std::bit_ceil(kSegmentSize * std::max(cap.max_recv_sge, 1U))
                          : 0;
  return round_up(sends + receives, 4096);
}

}  // namespace rpcrdma::standin
