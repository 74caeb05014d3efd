#include "lib/transport/rdma/queues/transfer_plan.hpp"

#include <algorithm>

namespace rpcrdma::transport {
namespace {

/// Hands out a list's bytes from the front.
class LocalCursor {
 public:
  explicit LocalCursor(std::span<const fabric::LocalSegment> segments) : rest_(segments) {
    skip_spent();
  }

  bool empty() const { return rest_.empty(); }

  fabric::LocalSegment take(std::uint32_t at_most) {
    const fabric::LocalSegment& front = rest_.front();
    const fabric::LocalSegment piece{front.data + used_, std::min(at_most, front.length - used_),
                                     front.key};
    used_ += piece.length;
    skip_spent();
    return piece;
  }

 private:
  void skip_spent() {
    while (!rest_.empty() && used_ == rest_.front().length) {
      rest_ = rest_.subspan(1);
      used_ = 0;
    }
  }

  std::span<const fabric::LocalSegment> rest_;
  std::uint32_t used_ = 0;
};

}  // namespace

void plan_transfer(fabric::Opcode opcode, std::span<const fabric::LocalSegment> local,
                   std::span<const fabric::RemoteSegment> remote, WorkShape shape,
                   std::vector<fabric::Work>& works) {
  const std::size_t max_segments =
      std::min<std::size_t>(shape.max_segments, fabric::Work::kMaxSegments);
  LocalCursor cursor(local);
  for (fabric::RemoteSegment rest : remote) {
    while (rest.length > 0 && !cursor.empty()) {
      fabric::Work& work = works.emplace_back();
      work.opcode = opcode;
      work.remote = {.key = rest.key, .offset = rest.offset};
      const std::uint32_t limit = std::min(rest.length, shape.max_length);
      while (work.remote.length < limit && work.local_count < max_segments && !cursor.empty()) {
        const fabric::LocalSegment piece = cursor.take(limit - work.remote.length);
        work.local[work.local_count++] = piece;
        work.remote.length += piece.length;
      }
      rest.offset += work.remote.length;
      rest.length -= work.remote.length;
    }
  }
}

}  // namespace rpcrdma::transport
