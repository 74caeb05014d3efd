// Opens iWARP connections on streams: outgoing ones, and listeners that wait for the MPA request.

#include <fmt/core.h>

#include <cerrno>
#include <list>

#include "lib/fabric/providers.hpp"
#include "lib/fabric/soft/mpa_reader.hpp"
#include "lib/fabric/soft/soft_endpoint.hpp"

namespace rpcrdma::fabric {
namespace soft {
namespace {

constexpr std::size_t kMaxHandshakes = 256;

/// An accepted stream whose MPA Request is still to come.
class PendingHandshake final : private StreamObserver {
 public:
  /// `on_settled` runs outside any callback of the stream, and may destroy this object.
  PendingHandshake(Scheduler& scheduler, std::unique_ptr<Stream> stream,
                   Function<void(PendingHandshake&)> on_settled)
      : peer_(stream->peer()),
        stream_(std::move(stream)),
        on_settled_(std::move(on_settled)),
        timer_(scheduler) {
    stream_->observe(*this);
    stream_->want(true, false);
    settle_after(kMpaTimeout);
  }

  /// Null unless a good request came.
  std::unique_ptr<Endpoint> take_endpoint(Scheduler& scheduler) {
    if (!request_) {
      return nullptr;
    }
    const bool needs_markers = request_->markers;
    auto endpoint =
        std::make_unique<SoftEndpoint>(scheduler, std::move(stream_), std::move(request_));
    if (needs_markers) {
      fault_ = {Reason::protocol_error, EPROTO, "it wants MPA markers, which softrdma never sends"};
      return nullptr;  // Destroying the endpoint rejects the connection.
    }
    return endpoint;
  }

  const Address& peer() const { return peer_; }

  /// Why there is no endpoint.
  Fault fault() const {
    return fault_.value_or(
        Fault{Reason::timeout, ETIMEDOUT,
              fmt::format("the iWARP handshake took over {} s", kMpaTimeout.count())});
  }

 private:
  void on_connected() override {}
  void on_writable() override {}

  void on_readable() override {
    auto request = reader_.read(*stream_);
    if (request) {
      request_ = std::move(*request);
    } else {
      fault_ = request.error();
    }
    if (!request || request_) {
      stream_->want(false, false);
      settle_after(Duration::zero());
    }
  }

  void on_failed(Fault fault) override {
    fault_ = std::move(fault);
    request_.reset();
    settle_after(Duration::zero());
  }

  void settle_after(Duration delay) {
    timer_.start(delay, [this] { std::exchange(on_settled_, {})(*this); });
  }

  Address peer_;
  std::unique_ptr<Stream> stream_;
  Function<void(PendingHandshake&)> on_settled_;
  MpaReader reader_{MpaFrameKind::request};
  std::optional<MpaFrame> request_;
  std::optional<Fault> fault_;
  Timer timer_;
};

class SoftListener final : public Listener {
 public:
  SoftListener(Scheduler& scheduler, ListenerEvents<Endpoint> events)
      : scheduler_(scheduler), events_(std::move(events)) {}

  Result<void, Fault> start(Network& network, const Address& local, const PathOptions& options) {
    auto listener = network.listen(
        local, options,
        {.on_connection = [this](std::unique_ptr<Stream> stream) { admit(std::move(stream)); },
         .on_lost = [this](Fault fault) { events_.on_lost(std::move(fault)); },
         .on_refused = [this](const Address& peer, const Fault& fault) { report(peer, fault); }});
    if (!listener) {
      return listener.error();
    }
    listener_ = *std::move(listener);
    return {};
  }

  Address address() const override { return listener_->address(); }

 private:
  void admit(std::unique_ptr<Stream> stream) {
    // Drop the oldest handshake, so that silent peers cannot keep out a peer that sends its request
    // at once.
    if (handshakes_.size() >= kMaxHandshakes) {
      report(handshakes_.front().peer(),
             {Reason::local_error, EMFILE,
              fmt::format("it was the oldest of {} unfinished iWARP handshakes", kMaxHandshakes)});
      handshakes_.pop_front();
    }
    handshakes_.emplace_back(scheduler_, std::move(stream),
                             [this](PendingHandshake& handshake) { settle(handshake); });
  }

  void settle(PendingHandshake& handshake) {
    std::unique_ptr<Endpoint> endpoint = handshake.take_endpoint(scheduler_);
    if (!endpoint) {
      report(handshake.peer(), handshake.fault());
    }
    handshakes_.remove_if(
        [&handshake](const PendingHandshake& other) { return &other == &handshake; });
    if (endpoint) {
      events_.on_connection(std::move(endpoint));
    }
  }

  /// A peer that hung up by itself, as a port scan does, is not reported as refused.
  void report(const Address& peer, const Fault& fault) const {
    if (events_.on_refused && fault.reason != Reason::peer_closed &&
        fault.reason != Reason::peer_reset) {
      events_.on_refused(peer, fault);
    }
  }

  Scheduler& scheduler_;
  ListenerEvents<Endpoint> events_;
  std::list<PendingHandshake> handshakes_;
  std::unique_ptr<Listener> listener_;
};

class SoftFabric final : public Fabric {
 public:
  SoftFabric(Scheduler& scheduler, Network& network) : scheduler_(scheduler), network_(network) {}

  Result<std::unique_ptr<Endpoint>, Fault> connect(const Address& peer,
                                                   const PathOptions& options) override {
    auto stream = network_.connect(peer, options);
    if (!stream) {
      return stream.error();
    }
    return std::unique_ptr<Endpoint>(
        std::make_unique<SoftEndpoint>(scheduler_, *std::move(stream), std::nullopt));
  }

  Result<std::unique_ptr<Listener>, Fault> listen(const Address& local, const PathOptions& options,
                                                  ListenerEvents<Endpoint> events) override {
    auto listener = std::make_unique<SoftListener>(scheduler_, std::move(events));
    if (auto started = listener->start(network_, local, options); !started) {
      return started.error();
    }
    return std::unique_ptr<Listener>(std::move(listener));
  }

  Result<std::unique_ptr<Endpoint>, Fault> adopt(DetachedConnection& connection) override {
    auto& detached = static_cast<DetachedIwarp&>(connection);
    auto stream = network_.adopt(*detached.stream);
    if (!stream) {
      return stream.error();
    }
    return std::unique_ptr<Endpoint>(std::make_unique<SoftEndpoint>(scheduler_, *std::move(stream),
                                                                    std::move(detached.request)));
  }

 private:
  Scheduler& scheduler_;
  Network& network_;
};

}  // namespace
}  // namespace soft

std::unique_ptr<Fabric> make_soft_fabric(Scheduler& scheduler, Network& network) {
  return std::make_unique<soft::SoftFabric>(scheduler, network);
}

}  // namespace rpcrdma::fabric
