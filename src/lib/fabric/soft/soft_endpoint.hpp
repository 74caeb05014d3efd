#pragma once

// src/lib/fabric/soft is `softrdma`: iWARP in user space, on the loop's thread. It reaches the
// network only through Stream, so the simulator runs the same code.

#include <memory>
#include <optional>

#include "lib/base/turn.hpp"
#include "lib/fabric/fabric.hpp"
#include "lib/fabric/soft/mpa_reader.hpp"
#include "lib/fabric/soft/receiver.hpp"
#include "lib/fabric/soft/sender.hpp"
#include "lib/fabric/stream.hpp"

namespace rpcrdma::fabric::soft {

struct DetachedIwarp final : DetachedConnection {
  std::unique_ptr<DetachedConnection> stream;
  std::optional<MpaFrame> request;
};

/// One iWARP connection. Each post() writes to the stream, as it would ring a doorbell, so the
/// caller should gather a turn's WRs. Completions are reported at the end of the turn.
class SoftEndpoint final : public Endpoint, private StreamObserver {
 public:
  /// An incoming endpoint comes with its MPA Request. Without one, the stream is still connecting.
  SoftEndpoint(Scheduler& scheduler, std::unique_ptr<Stream> stream,
               std::optional<MpaFrame> request);
  ~SoftEndpoint() override { close(CloseMode::abort); }

  void observe(EndpointObserver& observer) override { observer_ = &observer; }
  const DeviceInfo& device() const override;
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
  std::unique_ptr<DetachedConnection> detach() override;
  std::optional<std::uint64_t> bytes_moved() const override;
  Address local() const override { return stream_->local(); }
  Address peer() const override { return stream_->peer(); }

 private:
  enum class State : std::uint8_t {
    connecting,  ///< Outgoing: TCP is not open yet.
    routed,      ///< Our owner has yet to call establish().
    requesting,  ///< Outgoing: the MPA Reply is due.
    accepting,   ///< Incoming: our owner has yet to hear that it is established.
    established,
    closed,
  };

  struct Queues {
    Queues(SoftEndpoint& endpoint, std::shared_ptr<SoftDomain> domain, QueueDepths limits);

    QueueDepths depths;
    Protection protection;
    CompletionSequencer sequencer;
    Sender sender;
    Receiver receiver;
  };

  void on_connected() override;
  void on_readable() override;
  void on_writable() override { service(); }
  void on_failed(Fault fault) override { fail({std::move(fault)}); }

  void read_reply();
  void start_exchange(bool crc);
  void schedule_zero_write(Duration delay);
  int post_error_for(const WorkRequest& wr) const;
  void execute(const WorkRequest& wr);
  void service();
  bool deliver(ReceiveCompletion wc);
  void report_completions();
  void fail(Termination termination);

  std::unique_ptr<Stream> stream_;
  std::optional<MpaFrame> request_;
  State state_;
  EndpointObserver* observer_ = nullptr;
  ConnectionParams offer_;
  ConnectionParams negotiated_;
  MpaReader reply_reader_{MpaFrameKind::reply};
  std::optional<Queues> queues_;
  /// A bind or invalidate that failed inside post(), where no callback may be made.
  std::optional<Fault> failed_wr_;
  detail::EndOfTurn service_;
  Timer mpa_timer_;  ///< The MPA Reply's timeout, and then the zero-length Writes.
};

}  // namespace rpcrdma::fabric::soft
