#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "lib/fabric/verbs/device.hpp"
#include "lib/fabric/verbs/handles.hpp"
#include "rpcrdma/event_loop.hpp"
#include "support/polling.hpp"

namespace rpcrdma::fabric::verbs {

/// An id, with the channel that must outlive it. Any thread may destroy it.
struct ManagedId {
  std::shared_ptr<rdma_event_channel> channel;
  OwnedId handle;
};

/// A connection manager's event, copied and acknowledged.
struct ManagerEvent {
  rdma_cm_event_type type = RDMA_CM_EVENT_ADDR_ERROR;
  int status = 0;
  Handshake handshake;
  ManagedId caller;  ///< Of a connect request.
};

/// An endpoint or a listener.
class Recipient {
 public:
  virtual ~Recipient() = default;
  virtual void on_manager_event(ManagerEvent event) = 0;
  virtual void on_device_event(ibv_event_type type) = 0;
  virtual void on_device_lost(const Fault& fault) = 0;
};

/// Reads one fabric's connection-manager and device events on its loop, and hands each to its
/// recipient once the libraries have been told that we are done with it. So a recipient is free to
/// call them, and to destroy the very id that the event named.
class Dispatcher {
 public:
  explicit Dispatcher(EventLoop& loop);
  ~Dispatcher();

  EventLoop& loop() const { return loop_; }

  /// One for all connections, so that many quiet ones waste no more time than one.
  PollingPolicy& polling() { return polling_; }

  Result<ManagedId, Fault> create_id(const PathOptions& options);

  /// The recipient gets the id's events until it leaves.
  Token join(rdma_cm_id& id, Recipient& recipient);
  void leave(Token token) { members_.erase(token); }

  /// From now on it also gets those of the device that the id is bound to.
  Result<std::shared_ptr<Device>, Fault> attach(Token token, rdma_cm_id& id);

 private:
  class DeviceWatch;

  struct Member {
    Recipient* recipient = nullptr;
    const Device* device = nullptr;
  };

  Result<void, Fault> open_channel();
  void read_manager_events();
  void dispatch(Device& device, DeviceEvent event);
  void check_presence(Device& device);
  void report_loss(const Device& device, const Fault& fault);

  EventLoop& loop_;
  PollingPolicy polling_;
  std::shared_ptr<rdma_event_channel> channel_;
  EventLoop::Watch watch_;
  std::unordered_map<Token, Member> members_;

  /// Each device once used is watched until it is removed, since librdmacm keeps it open that long.
  std::map<const Device*, std::shared_ptr<DeviceWatch>> devices_;
};

}  // namespace rpcrdma::fabric::verbs
