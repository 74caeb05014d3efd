#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/slab.hpp"

namespace rpcrdma::transport {

/// A registration that runs as one of its domain's commands. Destroying it cancels it, or undoes
/// it.
class PendingRegistration {
 public:
  using Outcome = Result<RegisteredPages, Fault>;
  using Purpose = fabric::ProtectionDomain::Purpose;

  /// `work` may run on another thread. `on_ready` runs only if the registration was not ready when
  /// this returned, and may destroy it.
  PendingRegistration(std::shared_ptr<fabric::ProtectionDomain> domain, Purpose purpose,
                      Function<Outcome(fabric::ProtectionDomain&)> work, Task on_ready);
  PendingRegistration(const PendingRegistration&) = delete;
  PendingRegistration& operator=(const PendingRegistration&) = delete;
  ~PendingRegistration();

  bool is_ready() const { return state_->is_ready; }

  /// Once, when it is ready.
  Outcome take() { return *std::exchange(state_->outcome, std::nullopt); }

 private:
  struct State {
    std::atomic<bool> is_cancelled = false;
    std::optional<Outcome> outcome;  ///< The command's, until `is_ready`.
    bool is_ready = false;
    Task on_ready;
  };

  std::shared_ptr<fabric::ProtectionDomain> domain_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace rpcrdma::transport
