#include "lib/transport/memory/pending_registration.hpp"

namespace rpcrdma::transport {

PendingRegistration::PendingRegistration(std::shared_ptr<fabric::ProtectionDomain> domain,
                                         Purpose purpose,
                                         Function<Outcome(fabric::ProtectionDomain&)> work,
                                         Task on_ready)
    : domain_(std::move(domain)) {
  domain_->run_command(
      purpose,
      [state = state_, where = domain_, run = std::move(work)] {
        if (!state->is_cancelled) {
          state->outcome.emplace(run(*where));
        }
      },
      [weak = std::weak_ptr(state_)] {
        if (const auto state = weak.lock()) {
          state->is_ready = true;
          if (const Task ready = std::move(state->on_ready)) {
            ready();
          }
        }
      });
  state_->on_ready = std::move(on_ready);
}

PendingRegistration::~PendingRegistration() {
  state_->is_cancelled = true;
  state_->on_ready = {};
  if (!state_->is_ready || state_->outcome) {
    domain_->release_later(std::move(state_));
  }
}

}  // namespace rpcrdma::transport
