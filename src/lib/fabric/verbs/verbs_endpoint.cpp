#include "lib/fabric/verbs/verbs_endpoint.hpp"

#include <algorithm>
#include <cerrno>

#include "lib/fabric/faults.hpp"
#include "lib/fabric/verbs/diagnosis.hpp"
#include "lib/fabric/zero_length_write.hpp"

namespace rpcrdma::fabric::verbs {

Result<std::shared_ptr<ProtectionDomain>, Fault> VerbsEndpoint::create_domain() {
  return std::shared_ptr<ProtectionDomain>(
      std::make_shared<VerbsDomain>(device_, router_.commands(), options_.relaxed_ordering));
}

bool VerbsEndpoint::can_use(const ProtectionDomain& domain) const {
  const auto* ours = dynamic_cast<const VerbsDomain*>(&domain);
  return ours != nullptr && &ours->device() == device_.get();
}

Result<void, Fault> VerbsEndpoint::open_queues(std::shared_ptr<ProtectionDomain> domain,
                                               QueueDepths depths) {
  if (state_ != State::routed || config_ || !domain || !can_use(*domain) ||
      std::max(depths.send, depths.receive) > info_.max_queue_depth) {
    return misuse("cannot open queues of that depth in that domain");
  }
  auto poller = router_.poller_for(device_);
  if (!poller) {
    return poller.error();
  }
  poller_ = *std::move(poller);
  read_marks_ = device_->is_soft_roce() ? std::make_unique<ReadMarks>() : nullptr;
  auto shared = std::static_pointer_cast<VerbsSharedQueue>(std::exchange(depths.shared, nullptr));
  config_ = {.domain = std::static_pointer_cast<VerbsDomain>(std::move(domain)),
             .completions = poller_->queues(),
             .shared = std::move(shared),
             .depths = std::move(depths),
             .max_sges = info_.max_send_sge,
             .handler_id = handler_id_};
  return {};
}

Result<MemoryWindow, Fault> VerbsEndpoint::create_window() {
  if (!is_polling()) {
    return misuse("cannot create a window before the connection is established");
  }
  return queues_->create_window();
}

int VerbsEndpoint::post_receive(Sge sge) {
  if (!config_ || state_ == State::closed) {
    return ENOTCONN;
  }
  if (queues_ == nullptr) {
    if (unposted_receives_.size() == config_->depths.receive) {
      return ENOMEM;
    }
    unposted_receives_.push_back(sge);
    return 0;
  }
  const int number = state_ == State::flushed ? 0 : queues_->add_receive(sge);
  return number != 0 || is_in_batch_ ? number : queues_->flush_receives();
}

PostResult VerbsEndpoint::post(std::span<const WorkRequest> chain) {
  if (is_in_batch_) {
    on_batch_end();  // The peer may answer at once, and counts on the Receives.
  }
  if (state_ != State::established) {
    // When flushed, these WRs would be too, and on_failed() is coming.
    return state_ == State::flushed ? PostResult{chain.size()} : PostResult{.error = ENOTCONN};
  }
  QueuePair::Trouble trouble;
  const PostResult outcome =
      read_marks_ ? post_marked(chain, trouble) : queues_->post(chain, trouble);
  if ((trouble.doorbell_error | trouble.unsignalled_error | trouble.invalidate_error |
       trouble.inline_error) != 0) {
    handle_trouble(trouble);
  }
  return state_ == State::flushed ? PostResult{chain.size()} : outcome;
}

PostResult VerbsEndpoint::post_marked(std::span<const WorkRequest> chain,
                                      QueuePair::Trouble& trouble) {
  for (const WorkRequest& wr : chain) {
    read_marks_->mark(wr);
  }
  const PostResult outcome = queues_->post(chain, trouble);
  for (const WorkRequest& wr : chain.subspan(outcome.posted)) {
    read_marks_->unmark(wr);
  }
  return outcome;
}

void VerbsEndpoint::handle_trouble(const QueuePair::Trouble& trouble) {
  if (trouble.invalidate_error != 0) {
    disable(
        Feature::send_with_invalidate,
        explain_verb(trouble.invalidate_error, "post a Send With Invalidate", info_.name).detail);
  }
  if (trouble.inline_error != 0) {
    disable(Feature::inline_send,
            explain_verb(trouble.inline_error, "post an inline Send", info_.name).detail);
  }
  if (const int number = std::max(trouble.doorbell_error, trouble.unsignalled_error); number != 0) {
    Fault fault = explain_verb(number, "post work", info_.name);
    if (trouble.unsignalled_error != 0) {
      disable(Feature::unsignalled_send, fault.detail);
    }
    fail_unless_explained(std::move(fault), Duration::zero());
  }
}

void VerbsEndpoint::disable(Feature feature, const std::string& cause) {
  if (device_->disable(feature)) {
    observer_->on_verb_disabled(to_string(feature), cause);
  }
}

void VerbsEndpoint::describe(ConnectionStatus& status) const {
  status.gid = gid_;
  status.link = link_;
  status.setup = steps_;
}

void VerbsEndpoint::schedule_nudge(Duration delay) {
  nudge_timer_.start(delay, [this, delay] {
    queues_->post_nudge();
    if (delay * 2 <= kLastZeroWriteDelay) {
      schedule_nudge(delay * 2);
    }
  });
}

}  // namespace rpcrdma::fabric::verbs
