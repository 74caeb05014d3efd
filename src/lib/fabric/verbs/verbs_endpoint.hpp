#pragma once

#include <future>
#include <memory>
#include <optional>

#include "lib/fabric/fabric.hpp"
#include "lib/fabric/verbs/address_check.hpp"
#include "lib/fabric/verbs/event_router.hpp"
#include "lib/fabric/verbs/queue_pair.hpp"

namespace rpcrdma::fabric::verbs {

class VerbsEndpoint final : public Endpoint, private Recipient {
 public:
  static Result<std::unique_ptr<Endpoint>, Fault> connect(Dispatcher& dispatcher,
                                                          const Address& peer,
                                                          const PathOptions& options);

  /// Null if the request's device is unusable, and the request is then rejected.
  static std::unique_ptr<Endpoint> answer(Dispatcher& dispatcher, ManagerEvent request);

  ~VerbsEndpoint() override;

  void observe(EndpointObserver& observer) override { observer_ = &observer; }
  const DeviceInfo& device() const override { return info_; }
  Result<std::shared_ptr<Domain>, Fault> create_domain() override;
  bool can_use(const Domain& domain) const override;
  Result<void, Fault> open_queues(std::shared_ptr<Domain> domain, QueueDepths depths) override;
  Result<void, Fault> establish(const Handshake& offer) override;
  const Handshake& negotiated() const override { return negotiated_; }
  Result<Window, Fault> create_window() override;
  int post_receive(LocalSegment segment) override;
  PostOutcome post(std::span<const Work> chain) override;
  void close(CloseMode mode) override;
  Address local() const override { return local_; }
  Address peer() const override { return peer_; }

 private:
  enum class Role : std::uint8_t { outgoing, incoming };
  enum class State : std::uint8_t {
    resolving,
    routed,
    checking,  ///< The address that an incoming request names.
    handshaking,
    established,
    flushed,  ///< The queue pair has stopped, and the cause may still be on its way.
    closed,
  };

  VerbsEndpoint(Dispatcher& dispatcher, ManagedId id, Role role);

  void on_manager_event(ManagerEvent event) override;
  void on_device_event(ibv_event_type type) override;
  void on_device_lost(const Fault& fault) override { fail(fault); }

  Result<void, Fault> find_device();
  Result<void, Fault> accept(const Handshake& offer);
  Result<void, Fault> check_and_accept(const Handshake& offer);
  Result<void, Fault> dial_aside(const Handshake& offer);
  void watch_dial();
  void finish_handshake(Handshake answer);
  void nudge_after(Duration delay);
  bool is_polling() const { return state_ == State::established || state_ == State::flushed; }
  void on_completions();
  void poll_for_a_turn();
  bool keeps_polling(bool found_any);
  std::size_t poll_once();
  void on_bad_completion(const ibv_wc& completion);
  void on_disconnected();
  void fail_unless_explained(Fault fault, Duration patience);
  void drain();
  void fail_after_draining(Fault fault);
  void fail(Fault fault);

  Dispatcher& dispatcher_;
  Role role_;
  State state_ = State::resolving;
  EndpointObserver* observer_ = nullptr;
  Address local_;
  Address peer_;
  DeviceInfo info_;
  Handshake negotiated_;

  std::shared_ptr<Device> device_;
  ManagedId id_;
  Token token_;
  std::unique_ptr<QueuePair> queues_;
  std::unique_ptr<AddressCheck> address_check_;
  std::shared_future<int> dial_;  ///< Valid from an iWARP connect until it is established.
  EventLoop::Watch watch_;
  std::optional<TimePoint> dry_since_;  ///< While it polls a queue that was empty.
  Timer poll_timer_;  ///< Polls the dial, and later a completion queue with a backlog.
  Timer cause_timer_;
  Timer nudge_timer_;
};

}  // namespace rpcrdma::fabric::verbs
