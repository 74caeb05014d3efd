#pragma once

// src/lib/fabric/verbs implements the fabric on real devices, through libibverbs and librdmacm. It
// runs on the loop's thread, except that Device is shared by all loops and an iWARP connect runs as
// a background job.

#include <future>
#include <memory>
#include <optional>

#include "lib/fabric/fabric.hpp"
#include "lib/fabric/verbs/cm/address_check.hpp"
#include "lib/fabric/verbs/cm/event_router.hpp"
#include "lib/fabric/verbs/queue_pair.hpp"

namespace rpcrdma::fabric::verbs {

/// One RDMA connection. verbs_endpoint.cpp has its resources and posts its WRs,
/// verbs_endpoint_cm.cpp opens and closes it, and verbs_endpoint_cq.cpp polls its completions.
class VerbsEndpoint final : public Endpoint, private EventHandler {
 public:
  static Result<std::unique_ptr<Endpoint>, Fault> connect(EventRouter& router, const Address& peer,
                                                          const PathOptions& options);

  /// Null if the request's device is unusable, and the request is then rejected.
  static std::unique_ptr<Endpoint> answer(EventRouter& router, CmEvent request);

  ~VerbsEndpoint() override;

  void observe(EndpointObserver& observer) override { observer_ = &observer; }
  const DeviceInfo& device() const override { return info_; }
  Result<std::shared_ptr<ProtectionDomain>, Fault> create_domain() override;
  bool can_use(const ProtectionDomain& domain) const override;
  Result<void, Fault> open_queues(std::shared_ptr<ProtectionDomain> domain,
                                  QueueDepths depths) override;
  Result<void, Fault> establish(const ConnectionParams& offer) override;
  const ConnectionParams& negotiated() const override { return negotiated_; }
  Result<MemoryWindow, Fault> create_window() override;
  int post_receive(Sge sge) override;
  PostResult post(std::span<const WorkRequest> chain) override;
  void close(CloseMode mode) override;
  Address local() const override { return local_; }
  Address peer() const override { return peer_; }

 private:
  enum class Role : std::uint8_t { outgoing, incoming };
  enum class State : std::uint8_t {
    resolving,
    routed,
    checking,  ///< An incoming request's address is being verified: see AddressCheck.
    handshaking,
    established,
    flushed,  ///< The queue pair has stopped, and the cause may still be on its way.
    closed,
  };

  VerbsEndpoint(EventRouter& router, CmId id, Role role);

  void on_cm_event(CmEvent event) override;
  void on_device_event(ibv_event_type type) override;
  void on_device_lost(const Fault& fault) override { fail(fault); }

  Result<void, Fault> find_device();
  Result<void, Fault> accept(const ConnectionParams& offer);
  Result<void, Fault> check_and_accept(const ConnectionParams& offer);
  Result<void, Fault> connect_in_background(const ConnectionParams& offer);
  void poll_connect();
  void finish_handshake(ConnectionParams answer);
  void schedule_zero_write(Duration delay);
  bool is_polling() const { return state_ == State::established || state_ == State::flushed; }
  void on_completions();
  void poll_for_a_turn();
  bool keeps_polling(bool found_any);
  std::size_t poll_once();
  void on_bad_completion(const ibv_wc& completion);
  void on_disconnected();
  void fail_unless_explained(Fault fault, Duration timeout);
  void drain();
  void fail_after_draining(Fault fault);
  void fail(Fault fault);

  EventRouter& router_;
  Role role_;
  State state_ = State::resolving;
  EndpointObserver* observer_ = nullptr;
  Address local_;
  Address peer_;
  DeviceInfo info_;
  ConnectionParams negotiated_;

  std::shared_ptr<Device> device_;
  CmId id_;
  HandlerId handler_id_;
  std::unique_ptr<QueuePair> queues_;
  std::unique_ptr<AddressCheck> address_check_;
  std::shared_future<int>
      background_connect_;  ///< Valid from an iWARP connect until it is established.
  EventLoop::Watch watch_;
  std::optional<TimePoint> empty_since_;  ///< Since when it has been polling an empty CQ.
  Timer poll_timer_;                      ///< Polls the background connect, and later a busy CQ.
  Timer cause_timer_;
  Timer zero_write_timer_;
};

}  // namespace rpcrdma::fabric::verbs
