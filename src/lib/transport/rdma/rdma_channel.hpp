#pragma once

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
  RdmaChannel(Resources& resources, std::unique_ptr<fabric::Endpoint> endpoint, Role role);
  ~RdmaChannel() override;

  void observe(ChannelObserver& observer) override { relay_.target = &observer; }
  bool can_call() const override { return state_ == State::open && requester_->can_call(); }
  void send_call(OutgoingCall call) override { requester_->send(std::move(call)); }
  void send_reply(Ticket ticket, Message reply) override;
  bool replying() const override { return state_ == State::open && responder_->replying(); }
  void close(fabric::CloseMode mode) override;
  ConnectionStatus status() const override;
  std::uint32_t slots() const override { return requester_->credits(); }
  std::uint32_t max_slots() const override { return forward_slots_.most(); }

 private:
  enum class State : std::uint8_t { opening, open, closed };

  /// Passes events on until the channel closes.
  struct Relay final : ChannelObserver {
    void on_open() override;
    void on_call(IncomingCall call) override;
    void on_reply(Xid xid, Result<Message> reply) override;
    void on_undeliverable(Xid xid, const std::string& cause) override;
    void on_closed(Fault fault) override { target->on_closed(std::move(fault)); }

    ChannelObserver* target = nullptr;
    bool muted = false;
  };

  /// The reverse direction has a fixed few of the receive buffers (RFC 8167 §4.3),
  struct ReverseSlots final : Slots {
    std::uint32_t available() const override { return count; }
    std::uint32_t most() const override { return count; }
    void want_more() override {}

    std::uint32_t count = 0;
  };

  /// and the forward direction has the rest.
  struct ForwardSlots final : Slots {
    explicit ForwardSlots(RdmaChannel& owner) : channel(owner) {}
    std::uint32_t available() const override;
    std::uint32_t most() const override { return limit; }
    void want_more() override;

    RdmaChannel& channel;
    std::uint32_t limit = 0;
    TimePoint next_try;
  };

  void on_routed() override;
  void on_established() override;
  void on_received(fabric::Arrival arrival) override;
  void on_completed(std::size_t count) override { queue_->on_completed(count); }
  void on_failed(Fault fault) override { fail(std::move(fault)); }

  void set_up(Result<std::shared_ptr<BufferPool::Zone>, Fault> zone);
  void establish_when_admitted();
  Result<void, Fault> establish(std::uint32_t receives, BufferPool::Reservation reservation);
  fabric::Handshake offer() const;
  Terms agreed_terms() const;
  void start_monitor();
  void fail(Fault fault);

  Resources& resources_;
  const Tuning& tuning_;
  Role role_;
  State state_ = State::opening;
  Relay relay_;
  Timer next_turn_;
  BufferPool::Borrower applicant_;
  std::shared_ptr<Task> on_device_tested_;
  std::optional<Exposure> exposure_;
  std::uint32_t send_queue_depth_ = 0;
  ForwardSlots forward_slots_{*this};
  ReverseSlots reverse_slots_;
  Waits waits_;

  // Each of these uses those before it. The destructor ends the endpoint before any of them.
  std::unique_ptr<fabric::Endpoint> endpoint_;
  std::shared_ptr<BufferPool::Zone> zone_;
  std::optional<MessageBuffers> buffers_;
  std::optional<SendQueue> queue_;
  std::optional<Link> link_;
  std::optional<Requester> requester_;
  std::optional<Responder> responder_;
  std::optional<PathMonitor> monitor_;
};

}  // namespace rpcrdma::transport
