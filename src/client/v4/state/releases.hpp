#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <memory>
#include <vector>

#include "client/v4/state/held_state.hpp"

namespace rpcrdma::client::v4 {

/// Gives state back to the server: CLOSE, DELEGRETURN and FREE_STATEID. Closes and returns wait a
/// little, so that one COMPOUND can carry many.
class Releases {
 public:
  using StatePtr = std::shared_ptr<HeldState>;

  // How long a release may wait for others.
  static constexpr Duration kAtOnce{};
  static constexpr Duration kSoon = std::chrono::milliseconds(5);
  /// For state that nobody waits for: an open for reading, or what a recall would hasten.
  static constexpr Duration kAtLeisure = std::chrono::seconds(1);

  /// `on_returned` runs once the server no longer has a delegation.
  Releases(Session& session, Function<void(HeldState&)> on_returned);

  void close(StatePtr open, Duration linger);
  void return_delegation(StatePtr delegation, Duration linger);

  /// The server goes on reporting revoked state until it gets FREE_STATEID (RFC 8881 §18.38).
  void free_stateid(const HeldStateid& stateid);

  /// Sends all that waits within `linger`.
  void hasten(Duration linger);

  /// Sends all that waits, and ends when the server knows, or at `deadline`.
  Async<void> drain(TimePoint deadline);

  /// For the end of the mount.
  void abandon_returns() { returns_.clear(); }

  std::size_t returns_waiting() const noexcept { return returns_.size(); }

 private:
  struct Release {
    StatePtr state;
    bool is_return = false;
  };

  std::size_t batch_size() const;
  std::size_t waiting() const noexcept { return closes_.size() + returns_.size(); }
  void send();
  std::vector<Release> take_batch();
  Async<void> send_batch(const Caller& task, std::vector<Release> batch);
  Async<void> send_free_stateid(const Caller& task, HeldStateid stateid);
  void conclude(const Release& release) const;

  Session& session_;
  Function<void(HeldState&)> on_returned_;
  std::deque<StatePtr> closes_;
  std::deque<StatePtr> returns_;
  std::size_t calls_ = 0;
  bool is_due_ = false;  ///< What waits must go even if it does not fill a call.
  TimePoint due_at_;     ///< When `timer_` fires, if it is armed.
  Timer timer_;
  Condition call_ended_;
};

}  // namespace rpcrdma::client::v4
