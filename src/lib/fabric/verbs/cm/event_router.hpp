#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "lib/fabric/verbs/completions.hpp"
#include "lib/fabric/verbs/device.hpp"
#include "lib/fabric/verbs/handles.hpp"
#include "rpcrdma/event_loop.hpp"

namespace rpcrdma::fabric::verbs {

/// An rdma_cm_id, with the event channel that must outlive it. Any thread may destroy it.
struct CmId {
  std::shared_ptr<rdma_event_channel> channel;
  OwnedId handle;
};

/// A connection manager's event, copied and acknowledged.
struct CmEvent {
  rdma_cm_event_type type = RDMA_CM_EVENT_ADDR_ERROR;
  int status = 0;
  ConnectionParams handshake;
  CmId request_id;  ///< The new id of a connect request.
};

/// An endpoint or a listener.
class EventHandler {
 public:
  virtual ~EventHandler() = default;
  virtual void on_cm_event(CmEvent event) = 0;
  virtual void on_device_event(DeviceEvent event) = 0;
  virtual void on_device_lost(const Fault& fault) = 0;
};

/// Reads one fabric's connection manager (CM) events and asynchronous device events on its loop. It
/// acknowledges each event before it calls the handler, so a handler is free to call rdma-core, and
/// to destroy the very id that the event named.
class EventRouter {
 public:
  explicit EventRouter(EventLoop& loop);
  ~EventRouter();

  EventLoop& loop() const { return loop_; }

  const std::shared_ptr<Commands>& commands() const { return commands_; }

  /// It lasts as long as an endpoint holds it.
  Result<std::shared_ptr<CompletionPoller>, Fault> poller_for(
      const std::shared_ptr<Device>& device);

  Result<CmId, Fault> create_id(const PathOptions& options);

  /// Has the events of another router's id come here. One that the other has already read is lost,
  /// and for a connect request that can only be its withdrawal, which fails the accept.
  Result<void, Fault> migrate(CmId& id);

  /// The handler gets the id's CM events until leave().
  HandlerId join(rdma_cm_id& id, EventHandler& handler);
  void leave(HandlerId handler_id) { members_.erase(handler_id); }

  /// From now on the handler also gets the events of the device.
  Result<void, Fault> attach(HandlerId handler_id, const std::shared_ptr<Device>& device);

 private:
  class DeviceWatch;

  struct Member {
    EventHandler* handler = nullptr;
    const Device* device = nullptr;
  };

  Result<void, Fault> open_channel();
  void read_cm_events();
  void dispatch(Device& device, DeviceEvent event);
  void check_presence(Device& device);
  template <typename Visitor>
  void for_each_on(const Device& device, Visitor visit);
  void report_loss(const Device& device, const Fault& fault);

  EventLoop& loop_;
  std::shared_ptr<Commands> commands_;
  std::shared_ptr<rdma_event_channel> channel_;
  EventLoop::Watch watch_;
  std::unordered_map<HandlerId, Member> members_;

  /// Each device once used is watched until it is removed, since librdmacm keeps it open that long.
  std::map<const Device*, std::shared_ptr<DeviceWatch>> devices_;
  std::map<const Device*, std::weak_ptr<CompletionPoller>> pollers_;
};

}  // namespace rpcrdma::fabric::verbs
