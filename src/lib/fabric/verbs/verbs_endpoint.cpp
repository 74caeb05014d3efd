#include "lib/fabric/verbs/verbs_endpoint.hpp"

#include <algorithm>
#include <cerrno>

#include "lib/fabric/faults.hpp"
#include "lib/fabric/verbs/diagnosis.hpp"
#include "lib/fabric/zero_length_write.hpp"

namespace rpcrdma::fabric::verbs {

Result<std::shared_ptr<ProtectionDomain>, Fault> VerbsEndpoint::create_domain() {
  OwnedPd domain(::ibv_alloc_pd(device_->context()));
  if (!domain) {
    return explain_verb(errno, "create a protection domain", info_.name);
  }
  return std::shared_ptr<ProtectionDomain>(
      std::make_shared<VerbsDomain>(device_, std::move(domain)));
}

bool VerbsEndpoint::can_use(const ProtectionDomain& domain) const {
  const auto* ours = dynamic_cast<const VerbsDomain*>(&domain);
  return ours != nullptr && &ours->device() == device_.get();
}

Result<void, Fault> VerbsEndpoint::open_queues(std::shared_ptr<ProtectionDomain> domain,
                                               QueueDepths depths) {
  if (state_ != State::routed || queues_ || !domain || !can_use(*domain) ||
      std::max(depths.send, depths.receive) > info_.max_queue_depth) {
    return misuse("cannot open queues of that depth in that domain");
  }
  auto queues = QueuePair::create(*id_.handle, device_,
                                  std::static_pointer_cast<VerbsDomain>(std::move(domain)), depths,
                                  info_.max_send_sge);
  if (!queues) {
    return queues.error();
  }
  queues_ = *std::move(queues);
  return {};
}

Result<MemoryWindow, Fault> VerbsEndpoint::create_window() {
  if (!queues_) {
    return misuse("cannot create a window before the queues");
  }
  return queues_->create_window();
}

int VerbsEndpoint::post_receive(Sge sge) {
  if (!queues_ || state_ == State::closed) {
    return ENOTCONN;
  }
  return state_ == State::flushed ? 0 : queues_->post_receive(sge);
}

PostResult VerbsEndpoint::post(std::span<const WorkRequest> chain) {
  if (state_ == State::flushed) {
    return {.posted = chain.size()};  // These WRs would be flushed too; on_failed() is coming.
  }
  if (state_ != State::established) {
    return {.error = ENOTCONN};
  }
  const PostResult outcome = queues_->post(chain);
  if (const int number = queues_->doorbell_error(); number != 0) {
    fail_unless_explained(explain_verb(number, "post work", info_.name), Duration::zero());
    return {.posted = chain.size()};
  }
  return outcome;
}

void VerbsEndpoint::schedule_zero_write(Duration delay) {
  zero_write_timer_.start(delay, [this, delay] {
    queues_->post_zero_write();
    if (delay * 2 <= kLastZeroWriteDelay) {
      schedule_zero_write(delay * 2);
    }
  });
}

}  // namespace rpcrdma::fabric::verbs
