#pragma once

#include <memory>
#include <optional>

#include "lib/fabric/fabric.hpp"
#include "lib/fabric/soft/receiver.hpp"
#include "lib/fabric/soft/sender.hpp"
#include "lib/fabric/soft/mpa_reader.hpp"
#include "lib/fabric/stream.hpp"

namespace rpcrdma::fabric::soft {

/// One iWARP connection. Posting only queues; all that one turn of the loop posts is written
/// together at its end.
class SoftEndpoint final : public Endpoint, private StreamObserver {
 public:
  /// An incoming endpoint comes with its request. Without one, the stream is still connecting.
  SoftEndpoint(Scheduler& scheduler, std::unique_ptr<Stream> stream,
               std::optional<SetupFrame> request);
  ~SoftEndpoint() override { close(CloseMode::abort); }

  void observe(EndpointObserver& observer) override { observer_ = &observer; }
  const DeviceInfo& device() const override;
  Result<std::shared_ptr<Domain>, Fault> create_domain() override;
  bool can_use(const Domain& domain) const override;
  Result<void, Fault> open_queues(std::shared_ptr<Domain> domain, QueueDepths depths) override;
  Result<void, Fault> establish(const Handshake& offer) override;
  const Handshake& negotiated() const override { return negotiated_; }
  Result<Window, Fault> create_window() override;
  int post_receive(LocalSegment segment) override;
  PostOutcome post(std::span<const Work> chain) override;
  void close(CloseMode mode) override;
  std::optional<std::uint64_t> bytes_moved() const override;
  Address local() const override { return stream_->local(); }
  Address peer() const override { return stream_->peer(); }

 private:
  enum class State : std::uint8_t {
    connecting,  ///< Outgoing: TCP is not open yet.
    routed,      ///< Our owner has yet to call establish().
    requesting,  ///< Outgoing: the reply is due.
    accepting,   ///< Incoming: our owner has yet to hear that it is established.
    established,
    closed,
  };

  struct Queues {
    Queues(SoftEndpoint& endpoint, std::shared_ptr<SoftDomain> domain, QueueDepths limits);

    QueueDepths depths;
    Protection protection;
    WorkLedger ledger;
    Sender sender;
    Receiver receiver;
  };

  void on_connected() override;
  void on_readable() override;
  void on_writable() override { service(); }
  void on_failed(Fault fault) override { fail({std::move(fault)}); }

  void read_reply();
  void start_exchange(bool crc);
  void nudge_after(Duration delay);
  int refusal_of(const Work& work) const;
  void execute(const Work& work);
  void schedule_service();
  void service();
  bool deliver(Arrival arrival);
  void report_completions();
  void fail(Breach breach);

  std::unique_ptr<Stream> stream_;
  std::optional<SetupFrame> request_;
  State state_;
  EndpointObserver* observer_ = nullptr;
  Handshake offer_;
  Handshake negotiated_;
  SetupReader reply_reader_{SetupKind::reply};
  std::optional<Queues> queues_;
  std::optional<Fault> failed_work_;  ///< Found inside post(), where no callback may be made.
  Timer service_timer_;
  Timer setup_timer_;  ///< The deadline for the reply, and then the nudges.
};

}  // namespace rpcrdma::fabric::soft
