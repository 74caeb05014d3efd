#include "lib/transport/rdma/queues/transfer_plan.hpp"

#include <algorithm>

namespace rpcrdma::transport {
namespace {

/// Hands out a list's bytes from the front.
class LocalCursor {
 public:
  explicit LocalCursor(std::span<const fabric::Sge> sges) : rest_(sges) { skip_spent(); }

  bool empty() const { return rest_.empty(); }

  fabric::Sge take(std::uint32_t at_most) {
    const fabric::Sge& front = rest_.front();
    const fabric::Sge piece{front.data + used_, std::min(at_most, front.length - used_),
                            front.lkey};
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

  std::span<const fabric::Sge> rest_;
  std::uint32_t used_ = 0;
};

}  // namespace

void plan_transfer(fabric::Opcode opcode, std::span<const fabric::Sge> local,
                   std::span<const fabric::RdmaSegment> remote, WrLimits shape, WrList& wrs) {
  if (local.size() == 1 && remote.size() == 1 && local[0].length == remote[0].length &&
      local[0].length > 0 && local[0].length <= shape.max_length) {
    fabric::WorkRequest& wr = wrs.emplace_back();
    wr.opcode = opcode;
    wr.num_sge = 1;
    wr.sg_list[0] = local[0];
    wr.remote = remote[0];
    return;
  }
  const std::size_t max_sges = std::min<std::size_t>(shape.max_sges, fabric::WorkRequest::kMaxSges);
  LocalCursor cursor(local);
  for (fabric::RdmaSegment rest : remote) {
    while (rest.length > 0 && !cursor.empty()) {
      fabric::WorkRequest& wr = wrs.emplace_back();
      wr.opcode = opcode;
      wr.remote = {.rkey = rest.rkey, .offset = rest.offset};
      const std::uint32_t limit = std::min(rest.length, shape.max_length);
      while (wr.remote.length < limit && wr.num_sge < max_sges && !cursor.empty()) {
        const fabric::Sge piece = cursor.take(limit - wr.remote.length);
        wr.sg_list[wr.num_sge++] = piece;
        wr.remote.length += piece.length;
      }
      rest.offset += wr.remote.length;
      rest.length -= wr.remote.length;
    }
  }
}

}  // namespace rpcrdma::transport
