#pragma once

#include <algorithm>
#include <deque>
#include <utility>

#include "fuzz/fuzz.hpp"
#include "lib/fabric/soft/protection.hpp"

namespace rpcrdma::fuzz {

/// A fabric with one endpoint, whose far end is the fuzz target. It must outlive that endpoint.
/// It holds its user to a card's rules, with the keys of softrdma.
class ScriptedDevice final : public fabric::Fabric {
 public:
  using Use = fabric::soft::Use;

  Result<std::unique_ptr<fabric::Endpoint>, Fault> connect(const Address&,
                                                           const fabric::PathOptions&) override {
    return std::unique_ptr<fabric::Endpoint>(std::make_unique<NearEnd>(*this));
  }

  Result<std::unique_ptr<fabric::Listener>, Fault> listen(
      const Address&, const fabric::PathOptions&,
      fabric::ListenerEvents<fabric::Endpoint> events) override {
    events.on_connection(std::make_unique<NearEnd>(*this));
    return std::unique_ptr<fabric::Listener>();
  }

  /// `key` is revoked if it is that of a bound window.
  void send(Bytes message, std::uint32_t key) {
    require(!receives_.empty(), "a receive is always posted");
    const fabric::LocalSegment room = receives_.front();
    receives_.pop_front();
    require(message.size() <= room.length, "a receive is as large as was announced");
    std::ranges::copy(message, room.data);
    observer->on_received(
        {static_cast<std::uint32_t>(message.size()), keys_->invalidate_for_peer(key), key});
  }

  /// The memory behind a segment that was advertised to the peer, or none if it is not open now.
  std::span<std::byte> reach(const fabric::RemoteSegment& segment, Use use) const {
    const auto found =
        keys_->resolve({{{segment.key, segment.length, segment.offset}}}, 0, segment.length, use);
    return found && found->count > 0 ? fabric::soft::bytes_of(found->pieces().front())
                                     : std::span<std::byte>();
  }

  /// Runs and completes all that is posted. False if there was nothing.
  bool complete() {
    const std::vector<fabric::Work> works = std::exchange(posted_, {});
    if (works.empty() || observer == nullptr) {
      return false;
    }
    std::ranges::for_each(works, [this](const fabric::Work& work) { execute(work); });
    observer->on_completed(works.size());
    return true;
  }

  fabric::DeviceInfo info{.name = "scripted",
                          .max_queue_depth = 64,
                          .max_transfer_size = 1U << 20,
                          .max_inbound_reads = 4,
                          .max_outbound_reads = 4,
                          .has_windows = true,
                          .has_send_with_invalidate = true};
  fabric::Handshake peer_offer;
  fabric::EndpointObserver* observer = nullptr;  ///< Null once the endpoint is closed.

  /// Gets each Send, Write and Read, with its local memory.
  Function<void(const fabric::Work&, std::span<std::byte>)> on_transfer;

 private:
  class NearEnd final : public fabric::Endpoint {
   public:
    explicit NearEnd(ScriptedDevice& device) : device_(device) {}
    ~NearEnd() override { device_.observer = nullptr; }

    void observe(fabric::EndpointObserver& owner) override { device_.observer = &owner; }
    const fabric::DeviceInfo& device() const override { return device_.info; }
    Result<std::shared_ptr<fabric::Domain>, Fault> create_domain() override {
      return std::shared_ptr<fabric::Domain>(std::make_shared<fabric::soft::SoftDomain>());
    }
    bool can_use(const fabric::Domain&) const override { return true; }
    Result<void, Fault> open_queues(std::shared_ptr<fabric::Domain> domain,
                                    fabric::QueueDepths depths) override {
      device_.keys_.emplace(std::static_pointer_cast<fabric::soft::SoftDomain>(domain));
      depths_ = depths;
      return {};
    }
    Result<void, Fault> establish(const fabric::Handshake&) override { return {}; }
    const fabric::Handshake& negotiated() const override { return device_.peer_offer; }
    Result<fabric::Window, Fault> create_window() override {
      return device_.keys_->create_window();
    }
    int post_receive(fabric::LocalSegment segment) override {
      device_.receives_.push_back(segment);
      require(device_.receives_.size() <= depths_.receive, "the receive queue has room");
      return 0;
    }
    fabric::PostOutcome post(std::span<const fabric::Work> chain) override {
      device_.posted_.insert(device_.posted_.end(), chain.begin(), chain.end());
      require(device_.posted_.size() <= depths_.send, "the send queue has room");
      return {chain.size()};
    }
    void close(fabric::CloseMode) override { device_.observer = nullptr; }
    Address local() const override { return {}; }
    Address peer() const override { return {}; }

   private:
    ScriptedDevice& device_;
    fabric::QueueDepths depths_;
  };

  void execute(const fabric::Work& work) {
    if (work.opcode == fabric::Opcode::bind) {
      require(bool(keys_->bind(work)), "a bind keeps the rules");
    } else if (work.opcode == fabric::Opcode::invalidate) {
      require(bool(keys_->invalidate(work.window)), "an invalidate names a window");
    } else if (work.local_count > 0) {
      const fabric::LocalSegment& local = work.local.front();
      const Use use = work.opcode == fabric::Opcode::read ? Use::local_write : Use::local_read;
      require(work.local_count == 1 && local.length <= info.max_transfer_size &&
                  keys_->resolve(fabric::soft::extents_of({&local, 1}), 0, local.length, use),
              "posted memory is registered, and within the device's limits");
      on_transfer(work, {local.data, local.length});
    }
  }

  std::optional<fabric::soft::Protection> keys_;
  std::deque<fabric::LocalSegment> receives_;
  std::vector<fabric::Work> posted_;
};

}  // namespace rpcrdma::fuzz
