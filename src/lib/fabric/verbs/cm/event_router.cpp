#include "lib/fabric/verbs/cm/event_router.hpp"

#include <atomic>
#include <cerrno>
#include <vector>

#include "lib/fabric/faults.hpp"
#include "lib/fabric/verbs/diagnosis.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

constexpr int kEventsPerTurn = 16;
constexpr Duration kPresenceInterval = std::chrono::seconds(1);

ConnectionParams params_of(const rdma_conn_param& param) {
  const auto* data = static_cast<const std::byte*>(param.private_data);
  return {.private_data = {data, data + (data != nullptr ? param.private_data_len : 0)},
          .ird = param.responder_resources,
          .ord = param.initiator_depth};
}

}  // namespace

/// Brings one device's events to one loop.
class EventRouter::DeviceWatch : public std::enable_shared_from_this<DeviceWatch> {
 public:
  DeviceWatch(EventRouter& router, std::shared_ptr<Device> device)
      : router_(router),
        device_(std::move(device)),
        device_reference_(device_),
        presence_(router.loop_) {}
  ~DeviceWatch() { device_->unsubscribe(this); }

  Device& device() const { return *device_; }

  Result<void, Fault> start() {
    // A loop can watch a descriptor only once, and may serve several fabrics.
    events_.reset(::fcntl(device_->context()->async_fd, F_DUPFD_CLOEXEC, 0));
    if (!events_) {
      return local_fault(errno, "watch an RDMA device");
    }
    EventLoop& loop = router_.loop_;
    auto watch = loop.watch(events_.get(), {.readable = true}, [this](Readiness ready) {
      device_->read_events();
      if (ready.broken) {
        device_->mark_removed();
      }
      router_.check_presence(*device_);
    });
    if (!watch) {
      return local_fault(watch.error().number, "watch an RDMA device");
    }
    watch_ = *std::move(watch);
    device_->subscribe(this, [&loop, weak = weak_from_this()](DeviceEvent event) {
      loop.post([weak, event] {
        if (const auto self = weak.lock()) {
          self->router_.dispatch(*self->device_, event);
        }
      });
    });
    schedule_check();
    return {};
  }

 private:
  void schedule_check() {
    presence_.start(kPresenceInterval, [this] {
      schedule_check();
      router_.check_presence(*device_);
    });
  }

  EventRouter& router_;
  std::shared_ptr<Device> device_;
  Device::Reference device_reference_;
  UniqueFd events_;
  EventLoop::Watch watch_;
  Timer presence_;
};

EventRouter::EventRouter(EventLoop& loop)
    : loop_(loop), commands_(std::make_shared<Commands>(loop)) {}

EventRouter::~EventRouter() { commands_->stop(); }

Result<void, Fault> EventRouter::open_channel() {
  if (channel_) {
    return {};
  }
  OwnedEventChannel channel(::rdma_create_event_channel());
  if (!channel || !make_nonblocking(channel->fd)) {
    return explain_no_rdma(errno);
  }
  auto watch =
      loop_.watch(channel->fd, {.readable = true}, [this](Readiness) { read_cm_events(); });
  if (!watch) {
    return local_fault(watch.error().number, "watch the RDMA connection manager");
  }
  channel_ = std::move(channel);
  watch_ = *std::move(watch);
  return {};
}

Result<CmId, Fault> EventRouter::create_id(const PathOptions& options) {
  if (const auto opened = open_channel(); !opened) {
    return opened.error();
  }
  rdma_cm_id* created = nullptr;
  if (::rdma_create_id(channel_.get(), &created, nullptr, RDMA_PS_TCP) != 0) {
    return explain_no_rdma(errno);
  }
  CmId id{channel_, OwnedId(created)};
  if (auto traffic_class = options.traffic_class;
      traffic_class && ::rdma_set_option(created, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
                                         &*traffic_class, sizeof *traffic_class) != 0) {
    return local_fault(errno, "set the traffic class");
  }
  return id;
}

Result<void, Fault> EventRouter::migrate(CmId& id) {
  if (auto opened = open_channel(); !opened || id.channel == channel_) {
    return opened;
  }
  if (::rdma_migrate_id(id.handle.get(), channel_.get()) != 0) {
    return local_fault(errno, "move a connection to another thread");
  }
  id.channel = channel_;
  return {};
}

HandlerId EventRouter::join(rdma_cm_id& id, EventHandler& handler) {
  static std::atomic<HandlerId> next_handler_id = 1;
  const HandlerId handler_id = next_handler_id++;
  id.context = reinterpret_cast<void*>(handler_id);
  members_.emplace(handler_id, Member{&handler});
  return handler_id;
}

Result<void, Fault> EventRouter::attach(HandlerId handler_id,
                                        const std::shared_ptr<Device>& device) {
  // The connection manager offers a device until its removal ends, which a new user would hold up.
  if (device->is_removed()) {
    return device_removed(device->name());
  }
  if (!devices_.contains(device.get())) {
    auto watch = std::make_shared<DeviceWatch>(*this, device);
    if (auto started = watch->start(); !started) {
      return started;
    }
    devices_.emplace(device.get(), std::move(watch));
  }
  members_.at(handler_id).device = device.get();
  return {};
}

Result<std::shared_ptr<CompletionPoller>, Fault> EventRouter::poller_for(
    const std::shared_ptr<Device>& device) {
  std::erase_if(pollers_, [](const auto& entry) { return entry.second.expired(); });
  if (auto known = pollers_[device.get()].lock(); known && !known->is_broken()) {
    return known;
  }
  auto created = CompletionPoller::create(loop_, device, commands_);
  if (created) {
    pollers_[device.get()] = *created;
  }
  return created;
}

void EventRouter::read_cm_events() {
  rdma_cm_event* raw = nullptr;
  for (int turn = 0; turn < kEventsPerTurn && ::rdma_get_cm_event(channel_.get(), &raw) == 0;
       ++turn) {
    CmEvent event{raw->event, raw->status, params_of(raw->param.conn)};
    const bool is_request = event.type == RDMA_CM_EVENT_CONNECT_REQUEST;
    const auto handler_id =
        reinterpret_cast<HandlerId>((is_request ? raw->listen_id : raw->id)->context);
    if (is_request) {
      raw->id->context = nullptr;  // It began as the listener's.
      event.request_id = {channel_, OwnedId(raw->id)};
    }
    ::rdma_ack_cm_event(raw);

    const auto member = members_.find(handler_id);
    if (member == members_.end()) {
      continue;
    }
    const auto watch = devices_.find(member->second.device);
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL && watch != devices_.end()) {
      watch->second->device().mark_removed();
      check_presence(watch->second->device());
    } else {
      member->second.handler->on_cm_event(std::move(event));
    }
  }
}

void EventRouter::dispatch(Device& device, DeviceEvent event) {
  if (event.type == IBV_EVENT_DEVICE_FATAL) {
    report_loss(device, device.is_removed() ? device_removed(device.name())
                                            : explain_async(event.type, device.name()));
  } else if (event.type == IBV_EVENT_CQ_ERR || event.type == IBV_EVENT_SRQ_ERR) {
    if (const auto poller = pollers_[&device].lock()) {
      poller->fail(explain_async(event.type, device.name()));
    }
  } else if (event.target == 0) {
    for_each_on(device, [event](EventHandler& handler) { handler.on_device_event(event); });
  } else if (const auto member = members_.find(event.target); member != members_.end()) {
    member->second.handler->on_device_event(event);
  }
}

void EventRouter::check_presence(Device& device) {
  if (device.is_removed()) {
    const auto last_watch = devices_.extract(&device);
    report_loss(device, device_removed(device.name()));
  }
}

void EventRouter::report_loss(const Device& device, const Fault& fault) {
  for_each_on(device, [&fault](EventHandler& handler) { handler.on_device_lost(fault); });
}

template <typename Visitor>
void EventRouter::for_each_on(const Device& device, Visitor visit) {
  std::vector<HandlerId> affected;  // Each handler may make others join or leave.
  for (const auto& [handler_id, member] : members_) {
    if (member.device == &device) {
      affected.push_back(handler_id);
    }
  }
  for (const HandlerId handler_id : affected) {
    if (const auto member = members_.find(handler_id); member != members_.end()) {
      visit(*member->second.handler);
    }
  }
}

}  // namespace rpcrdma::fabric::verbs
