#pragma once

#include <algorithm>
#include <deque>
#include <utility>

#include "fuzz/rig/fuzz.hpp"
#include "lib/fabric/soft/protection.hpp"

namespace rpcrdma::fuzz {

/// A fabric with one endpoint, whose far end is the fuzz target. It must outlive that endpoint. It
/// holds its user to a card's rules, with softrdma's STag checks.
class ScriptedDevice final : public fabric::Fabric {
 public:
  using AccessKind = fabric::soft::AccessKind;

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

  Result<std::unique_ptr<fabric::Endpoint>, Fault> adopt(fabric::DetachedConnection&) override {
    return std::unique_ptr<fabric::Endpoint>(std::make_unique<NearEnd>(*this));
  }

  /// `key` is invalidated if it is that of a bound window.
  void send(Bytes message, std::uint32_t key) {
    require(!receives_.empty(), "a receive is always posted");
    const fabric::Sge room = receives_.front();
    receives_.pop_front();
    require(message.size() <= room.length, "a receive is as large as was announced");
    std::ranges::copy(message, room.data);
    observer->on_received(
        {static_cast<std::uint32_t>(message.size()), keys_->invalidate_for_peer(key), key});
  }

  /// The memory behind a segment that was advertised to the peer, or none if it is not open now.
  std::span<std::byte> reach(const fabric::RdmaSegment& sge, AccessKind use) const {
    const auto found = keys_->resolve({{{sge.rkey, sge.length, sge.offset}}}, 0, sge.length, use);
    return found && found->count > 0 ? fabric::soft::bytes_of(found->pieces().front())
                                     : std::span<std::byte>();
  }

  /// Runs and completes all that is posted. False if there was nothing.
  bool complete() {
    const std::vector<fabric::WorkRequest> wrs = std::exchange(posted_, {});
    if (wrs.empty() || observer == nullptr) {
      return false;
    }
    std::ranges::for_each(wrs, [this](const fabric::WorkRequest& wr) { execute(wr); });
    observer->on_completed(wrs.size());
    return true;
  }

  fabric::DeviceInfo info{.name = "scripted",
                          .max_queue_depth = 64,
                          .max_transfer_size = 1U << 20,
                          .max_ird = 4,
                          .max_ord = 4,
                          .has_memory_windows = true,
                          .has_send_with_invalidate = true};
  fabric::ConnectionParams peer_offer;
  fabric::EndpointObserver* observer = nullptr;  ///< Null once the endpoint is closed.

  /// Gets each Send, Write and Read, with its local memory.
  Function<void(const fabric::WorkRequest&, std::span<std::byte>)> on_transfer;

 private:
  class NearEnd final : public fabric::Endpoint {
   public:
    explicit NearEnd(ScriptedDevice& device) : device_(device) {}
    ~NearEnd() override { device_.observer = nullptr; }

    void observe(fabric::EndpointObserver& owner) override { device_.observer = &owner; }
    const fabric::DeviceInfo& device() const override { return device_.info; }
    Result<std::shared_ptr<fabric::ProtectionDomain>, Fault> create_domain() override {
      return std::shared_ptr<fabric::ProtectionDomain>(
          std::make_shared<fabric::soft::SoftDomain>());
    }
    bool can_use(const fabric::ProtectionDomain&) const override { return true; }
    Result<void, Fault> open_queues(std::shared_ptr<fabric::ProtectionDomain> domain,
                                    fabric::QueueDepths depths) override {
      device_.keys_.emplace(std::static_pointer_cast<fabric::soft::SoftDomain>(domain));
      depths_ = depths;
      return {};
    }
    Result<void, Fault> establish(const fabric::ConnectionParams&) override { return {}; }
    const fabric::ConnectionParams& negotiated() const override { return device_.peer_offer; }
    Result<fabric::MemoryWindow, Fault> create_window() override {
      return device_.keys_->create_window();
    }
    int post_receive(fabric::Sge sge) override {
      device_.receives_.push_back(sge);
      require(device_.receives_.size() <= depths_.receive, "the receive queue has room");
      return 0;
    }
    fabric::PostResult post(std::span<const fabric::WorkRequest> chain) override {
      device_.posted_.insert(device_.posted_.end(), chain.begin(), chain.end());
      require(device_.posted_.size() <= depths_.send, "the send queue has room");
      return {chain.size()};
    }
    void close(fabric::CloseMode) override { device_.observer = nullptr; }
    std::unique_ptr<fabric::DetachedConnection> detach() override {
      return std::make_unique<fabric::DetachedConnection>();
    }
    Address local() const override { return {}; }
    Address peer() const override { return {}; }

   private:
    ScriptedDevice& device_;
    fabric::QueueDepths depths_;
  };

  void execute(const fabric::WorkRequest& wr) {
    if (wr.opcode == fabric::Opcode::bind_mw) {
      require(bool(keys_->bind(wr)), "a bind keeps the rules");
    } else if (wr.opcode == fabric::Opcode::local_inv) {
      require(bool(keys_->invalidate(wr.window)), "an invalidate names a window");
    } else if (wr.num_sge > 0) {
      const fabric::Sge& local = wr.sg_list.front();
      const AccessKind use =
          wr.opcode == fabric::Opcode::rdma_read ? AccessKind::local_write : AccessKind::local_read;
      require(wr.num_sge == 1 && local.length <= info.max_transfer_size &&
                  keys_->resolve(fabric::soft::extents_of({&local, 1}), 0, local.length, use),
              "posted memory is registered, and within the device's limits");
      on_transfer(wr, {local.data, local.length});
    }
  }

  std::optional<fabric::soft::Protection> keys_;
  std::deque<fabric::Sge> receives_;
  std::vector<fabric::WorkRequest> posted_;
};

}  // namespace rpcrdma::fuzz
