#include "lib/fabric/verbs/shared_queue.hpp"

#include <cerrno>

#include "lib/fabric/verbs/diagnosis.hpp"
#include "lib/fabric/verbs/receive_batch.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::fabric::verbs {

VerbsSharedQueue::VerbsSharedQueue(std::shared_ptr<VerbsDomain> domain, std::uint32_t depth)
    : reference_(domain->shared_device()),
      domain_(std::move(domain)),
      depth_(depth),
      posted_(depth) {}

Result<ibv_srq*, Fault> VerbsSharedQueue::handle() {
  const std::scoped_lock lock(mutex_);
  if (!owned_) {
    const Result<ibv_pd*, Fault> domain = domain_->handle();
    if (!domain) {
      return domain.error();
    }
    ibv_srq_init_attr wanted{.attr = {.max_wr = depth_, .max_sge = 1}};
    owned_.reset(::ibv_create_srq(*domain, &wanted));
    if (!owned_) {
      return explain_verb(errno, "create a shared receive queue", domain_->device().name());
    }
    handle_ = owned_.get();
  }
  return owned_.get();
}

void VerbsSharedQueue::add(Sge buffer) {
  invariant(buffers_.size() < depth_, "a shared receive queue has room for its buffers");
  buffers_.push_back({buffer});
  give_back(static_cast<std::uint32_t>(buffers_.size() - 1));
}

const std::byte* VerbsSharedQueue::take(std::uint32_t index) {
  Slot& slot = buffers_.at(index);
  if (std::exchange(slot.is_passed_over, false)) {
    --passed_over_;
    return slot.buffer.data;
  }
  while (!posted_.empty()) {
    const std::uint32_t oldest = posted_.front();
    posted_.pop_front();
    if (oldest == index) {
      break;
    }
    buffers_[oldest].is_passed_over = true;
    ++passed_over_;
  }
  return slot.buffer.data;
}

void VerbsSharedQueue::give_back(std::uint32_t index) {
  unposted_.push_back(index);
  if (unposted_.size() >= ReceiveBatch::kCapacity || posted_.size() < ReceiveBatch::kCapacity) {
    flush();
  }
}

void VerbsSharedQueue::flush() {
  ibv_srq* const queue = handle_;
  std::size_t done = 0;
  for (int error = 0; queue != nullptr && error == 0 && done < unposted_.size();) {
    ReceiveBatch batch;
    for (std::size_t next = done; next < unposted_.size() && !batch.is_full(); ++next) {
      const WrId id{.kind = WrId::shared_receive,
                    .index = unposted_[next] & WrId::kIndexMask,
                    .owner = owner_ & WrId::kOwnerMask};
      batch.add(buffers_[unposted_[next]].buffer, id);
    }
    const PostResult outcome = batch.post([queue](ibv_recv_wr* wrs, ibv_recv_wr** bad) {
      return ibv_post_srq_recv(queue, wrs, bad);
    });
    for (const std::size_t end = done + outcome.posted; done < end; ++done) {
      posted_.push_back(unposted_[done]);
    }
    error = outcome.error;
    is_broken_ = is_broken_ || error != 0;
  }
  unposted_.erase(unposted_.begin(), unposted_.begin() + static_cast<std::ptrdiff_t>(done));
}

}  // namespace rpcrdma::fabric::verbs
