#pragma once

// src/lib/transport/rdma is RPC-over-RDMA version 1 (RFC 8166, 8167, 8797). An RdmaChannel joins a
// Requester and a Responder to one queue pair. The wire format is in protocol/, the registration
// modes in registration/, and the send queue and inline buffers in queues/.
//
// Everything here belongs to the loop's thread, and reaches the device only through the fabric.

#include <cstdint>
#include <memory>
#include <optional>

#include "lib/transport/channel.hpp"
#include "lib/transport/rdma/progress_monitor.hpp"
#include "lib/transport/rdma/requester.hpp"
#include "lib/transport/rdma/resources.hpp"
#include "lib/transport/rdma/responder.hpp"

namespace rpcrdma::transport {

/// One RDMA connection: sets it up, routes each message to its requester or responder, and fails.
class RdmaChannel final : public Channel, private fabric::EndpointObserver {
 public:
  RdmaChannel(SharedResources& resources, std::unique_ptr<fabric::Endpoint> endpoint, Role role);
  ~RdmaChannel() override;

  void observe(ChannelObserver& observer) override { observer_ = &observer; }
  bool can_call() const override { return state_ == State::open && requester_->can_call(); }
  void send_call(OutgoingCall& call) override {
    note_work();
    requester_->send(call);
  }
  void send_reply(RequestId request_id, RpcMessage&& reply) override;
  bool replying() const override { return state_ == State::open && responder_->replying(); }
  void close(fabric::CloseMode mode) override;
  void when_released(Task on_released) override {
    endpoint_->when_released(std::move(on_released));
  }
  ConnectionStatus status() const override;
  std::uint32_t credits() const override { return requester_->credits(); }
  std::uint32_t max_credits() const override { return forward_credits_.maximum(); }

 private:
  enum class State : std::uint8_t { opening, open, closed };

  /// The reverse direction has a small fixed number of the receive buffers (RFC 8167 §4.3).
  struct ReverseCredits final : CreditPool {
    std::uint32_t available() const override { return count; }
    std::uint32_t maximum() const override { return count; }
    void grow() override {}

    std::uint32_t count = 0;
  };

  /// The forward direction has the rest, and gains more with demand.
  struct ForwardCredits final : CreditPool {
    explicit ForwardCredits(RdmaChannel& owner) : channel(owner) {}
    std::uint32_t available() const override;
    std::uint32_t maximum() const override { return limit; }
    void grow() override;

    RdmaChannel& channel;
    std::uint32_t limit = 0;
    TimePoint next_try;
  };

  void on_routed() override;
  void on_established() override;
  void on_received(fabric::ReceiveCompletion wc) override;
  void on_completed(std::size_t count) override { queue_->on_completed(count); }
  void on_failed(Fault fault) override { fail(std::move(fault)); }
  void on_verb_disabled(std::string_view verb, const std::string& cause) override;
  void on_probe_refused() override { resources_.note_probe_refused(endpoint_->peer()); }
  void on_port_down() override { observer_->on_port_down(); }

  void set_up(Result<std::shared_ptr<BufferPool::MrPool>, Fault> mr_pool);
  void establish_when_admitted();
  void establish(std::uint32_t receives, BufferPool::Reservation reservation);
  fabric::ConnectionParams offer() const;
  NegotiatedLimits negotiated_limits() const;
  void start_monitor();
  void note_work() {
    if (monitor_) {
      monitor_->note_work();
    }
  }
  void fail(Fault fault);

  SharedResources& resources_;
  const Tuning& tuning_;
  Role role_;
  State state_ = State::opening;
  ChannelObserver* observer_ = nullptr;
  Timer next_turn_;
  BufferPool::MemoryWaiter waiter_;
  std::shared_ptr<Task> on_device_tested_;
  std::optional<RegistrationMode> registration_;
  fabric::QueueDepths depths_;
  int waits_for_room_ = 0;
  ForwardCredits forward_credits_{*this};
  ReverseCredits reverse_credits_;
  Waits waits_;

  // Each of these uses those before it. The destructor ends the endpoint before any of them.
  std::unique_ptr<fabric::Endpoint> endpoint_;
  std::shared_ptr<BufferPool::MrPool> mr_pool_;
  std::optional<MessageBuffers> buffers_;
  std::optional<SendQueue> queue_;
  std::optional<ChannelContext> context_;
  std::optional<Requester> requester_;
  std::optional<Responder> responder_;
  std::optional<ProgressMonitor> monitor_;
};

}  // namespace rpcrdma::transport
