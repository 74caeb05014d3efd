#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "lib/fabric/verbs/wr_id.hpp"

namespace rpcrdma::fabric::verbs {

inline ibv_sge to_ibv_sge(const Sge& sge) {
  return {reinterpret_cast<std::uintptr_t>(sge.data), sge.length, sge.lkey};
}

/// Providers return an errno value, its negation, or -1.
inline int errno_of(int status) { return status == -1 && errno != 0 ? errno : std::abs(status); }

/// Receives that go to the device with one ring of its doorbell.
class ReceiveBatch {
 public:
  static constexpr std::size_t kCapacity = 16;

  bool empty() const { return size_ == 0; }
  bool is_full() const { return size_ == kCapacity; }

  void add(Sge buffer, WrId id) {
    entries_[size_] = to_ibv_sge(buffer);
    const bool has_room = buffer.length > 0;
    requests_[size_] = {.wr_id = id.encoded(),
                        .next = requests_.data() + size_ + 1,
                        .sg_list = has_room ? &entries_[size_] : nullptr,
                        .num_sge = has_room ? 1 : 0};
    ++size_;
  }

  /// Leaves the batch empty, which it must not be before.
  template <typename Verb>
  PostResult post(Verb verb) {
    const std::size_t size = std::exchange(size_, 0);
    requests_[size - 1].next = nullptr;
    ibv_recv_wr* bad_wr = requests_.data();
    const int status = verb(requests_.data(), &bad_wr);
    const bool took_all = status == 0 || bad_wr == nullptr;
    return {took_all ? size : static_cast<std::size_t>(bad_wr - requests_.data()),
            errno_of(status)};
  }

 private:
  std::array<ibv_recv_wr, kCapacity> requests_;
  std::array<ibv_sge, kCapacity> entries_;
  std::size_t size_ = 0;
};

}  // namespace rpcrdma::fabric::verbs
