#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <random>
#include <span>

#include "lib/base/recycling.hpp"
#include "lib/fabric/fabric.hpp"

namespace rpcrdma::fabric::verbs {

/// Finds an RDMA Read that completed with success and without all of its data.
///
/// When retransmitted responses reach Soft-RoCE in an order that it does not expect, it stops the
/// queue pair but leaves the Read's status as it was. The rest of the sink then holds an earlier
/// call's bytes. A sink is filled from the front, so random bytes at its end show whether it was.
class ReadMarks {
 public:
  /// Before `wr` is posted. It does nothing unless that is a Read.
  void mark(const WorkRequest& wr) {
    if (const std::span<std::byte> end = end_of(wr); !end.empty()) {
      const std::uint64_t value = random_();
      std::memcpy(end.data(), &value, end.size());
      marks_.push_back({end, value});
    }
  }

  /// For each of the last WRs to be marked that the device did not take.
  void unmark(const WorkRequest& wr) {
    if (!end_of(wr).empty()) {
      marks_.pop_back();
    }
  }

  /// The oldest Read that has a sink has completed.
  bool take_is_whole() {
    const Mark oldest = marks_.front();
    marks_.pop_front();
    return std::memcmp(oldest.place.data(), &oldest.value, oldest.place.size()) != 0;
  }

 private:
  struct Mark {
    std::span<std::byte> place;
    std::uint64_t value = 0;
  };

  static std::span<std::byte> end_of(const WorkRequest& wr) {
    std::span<std::byte> sink;
    for (const Sge& sge : wr.opcode == Opcode::rdma_read ? wr.sges() : std::span<const Sge>()) {
      sink = sge.length > 0 ? std::span(sge.data, sge.length) : sink;
    }
    return sink.last(std::min(sink.size(), sizeof(std::uint64_t)));
  }

  std::mt19937_64 random_{std::random_device()()};
  RecycledDeque<Mark> marks_;
};

}  // namespace rpcrdma::fabric::verbs
