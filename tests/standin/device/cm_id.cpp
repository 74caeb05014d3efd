// The connection manager's ids: their options, addresses and events.

#include "standin/device/cm_id.hpp"

#include <fcntl.h>
#include <poll.h>

#include "standin/fabric/manager.hpp"

namespace rpcrdma::standin {
namespace {

constexpr std::uint16_t kFirstUnreservedPort = 1024;

struct Event : rdma_cm_event {
  Offer offer;
  CmId* counted;
};

Index index_of_channel(rdma_event_channel* channel) {
  return channel != nullptr
             ? Process::get().fabric->channels.index_of(static_cast<EventChannel*>(channel)->record)
             : 0;
}

bool has_obstacle(Fabric& fabric, Index device, unsigned obstacle) {
  return (fabric->devices[device].obstacles & obstacle) != 0;
}

int bind_id(Manager& manager, IdRecord& id, const SocketAddress& local) {
  Fabric& fabric = Process::get().fabric;
  const Index device = local.ip.is_wildcard() ? 0 : fabric.device_with(local.ip);
  if (id.holds_port || id.state != CmState::idle) {
    return EINVAL;
  }
  if (!local.ip.is_wildcard() && (device == 0 || fabric->devices[device].host != id.host)) {
    return EADDRNOTAVAIL;
  }
  if (has_obstacle(fabric, device, DeviceRecord::kRemoved)) {
    return ENODEV;
  }
  if (local.port != 0 && local.port < kFirstUnreservedPort && ::geteuid() != 0) {
    return EACCES;
  }
  const int error = manager.bind(id, local);
  id.device = error == 0 ? device : 0;
  return error;
}

/// The route leads through the address that has the longest prefix in common with the target.
std::optional<Ip> source_for(const Ip& target) {
  Process& process = Process::get();
  std::optional<Ip> best;
  for (const Index index : process.devices) {
    const DeviceRecord& device = process.fabric->devices[index];
    for (const Ip& own : std::span(device.addresses).first(device.address_count)) {
      if (own.is_v4() == target.is_v4() &&
          (!best || own.common_octets(target) > best->common_octets(target))) {
        best = own;
      }
    }
  }
  return best;
}

/// Returns 0, or the errno value for an ADDR_ERROR event.
int resolve(IdRecord& id, const SocketAddress& remote) {
  Fabric& fabric = Process::get().fabric;
  const std::optional<Ip> source = id.device != 0 ? id.local.ip : source_for(remote.ip);
  const Index device = source ? fabric.device_with(*source) : 0;
  const Index peer = fabric.device_with(remote.ip);
  if (has_obstacle(fabric, device, DeviceRecord::kRemoved)) {
    return ENODEV;
  }
  if (device == 0 || has_obstacle(fabric, device, DeviceRecord::kPortDown)) {
    return ENETUNREACH;
  }
  if (peer == 0) {
    return EHOSTUNREACH;
  }
  id.local.ip = *source;
  id.remote = remote;
  id.device = device;
  id.peer_device = peer;
  id.state = CmState::address_resolved;
  return 0;
}

/// InfiniBand's messages have a fixed size, so the receiver cannot tell how much the sender gave.
std::uint8_t private_data_size(const Event& event) {
  if (Process::get().settings.card.link == LinkLayer::iwarp) {
    return event.offer.private_data_len;
  }
  switch (event.event) {
    case RDMA_CM_EVENT_CONNECT_REQUEST:
      return 56;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      return 196;
    case RDMA_CM_EVENT_REJECTED:
      return 148;
    default:
      return 0;
  }
}

/// The next event whose id still exists, or null.
std::unique_ptr<Event> next_event(EventChannel& channel) {
  Manager manager(Process::get().fabric);
  while (EventRecord* record = manager.take_event(channel.record)) {
    auto event = std::make_unique<Event>(
        Event{{.event = record->type, .status = record->status}, record->offer});
    IdRecord* id = manager.find(record->id);
    record->owner = 0;
    if (id == nullptr) {
      continue;
    }
    event->counted = static_cast<CmId*>(id->handle);
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      IdRecord& listener = *manager.find(id->listener);
      ++listener.backlog;
      event->listen_id = event->counted = static_cast<CmId*>(listener.handle);
      id->handle = new CmId(&channel, event->listen_id->context, *id);
    }
    event->id = static_cast<CmId*>(id->handle);
    event->counted->unacknowledged.add();
    return event;
  }
  return nullptr;
}

/// Does what librdmacm does before it shows an event. False if the event is to be dropped.
bool prepare(Event& event) {
  CmId& id = CmId::of(event.id);
  const Offer& offer = event.offer;
  const std::uint8_t size = private_data_size(event);
  event.param.conn = {.private_data = size > 0 ? offer.private_data.data() : nullptr,
                      .private_data_len = size,
                      .responder_resources = offer.initiator_depth,
                      .initiator_depth = offer.responder_resources,
                      .retry_count = offer.retry_count,
                      .rnr_retry_count = offer.rnr_retry_count,
                      .srq = offer.srq,
                      .qp_num = offer.qp_num};
  if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    return id.publish() == 0;
  }
  if (event.event == RDMA_CM_EVENT_ADDR_RESOLVED || event.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
    if (const int error = id.publish(); error != 0) {
      event.event = RDMA_CM_EVENT_ADDR_ERROR;
      event.status = -error;
    }
  } else if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE && id.qp != nullptr) {
    event.status = -id.start_qp(std::nullopt);
    event.event = event.status == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
    Manager manager(Process::get().fabric);
    if (event.status == 0 && id.record.state == CmState::reply_received) {
      manager.confirm(id.record);
    }
  } else if (event.event == RDMA_CM_EVENT_REJECTED) {
    id.fail_qp();
  }
  return true;
}

}  // namespace

CmId::CmId(rdma_event_channel* its_channel, void* its_context, IdRecord& its_record)
    : rdma_cm_id{.channel = its_channel,
                 .context = its_context,
                 .ps = RDMA_PS_TCP,
                 .qp_type = IBV_QPT_RC},
      record(its_record) {}

int CmId::publish() {
  Fabric& fabric = Process::get().fabric;
  std::unique_lock lock(fabric);
  const Index device = record.device;
  rdma_ib_addr& gids = route.addr.addr.ibaddr;
  record.local.store(route.addr.src_storage);
  if (device != 0) {
    gids.sgid = gid_of(fabric, device, record.local.ip).gid;
    gids.pkey = 0xffff;
  }
  if (record.peer_device != 0) {
    record.remote.store(route.addr.dst_storage);
    gids.dgid = gid_of(fabric, record.peer_device, record.remote.ip).gid;
  }
  if (record.peer_device != 0 && record.state >= CmState::route_resolved &&
      fabric->devices[device].link != LinkLayer::iwarp) {
    path = {.dgid = gids.dgid, .sgid = gids.sgid, .reversible = 1, .pkey = gids.pkey};
    route.path_rec = &path;
    route.num_paths = 1;
  }
  lock.unlock();
  if (device != 0 && verbs == nullptr) {
    verbs = Context::for_manager(device);
    port_num = 1;
    return verbs != nullptr ? 0 : errno;
  }
  return 0;
}

STANDIN_EXPORT ibv_context** rdma_get_devices(int* num_devices) {
  const std::vector<Index>& devices = Process::get().devices;
  auto** list = new ibv_context*[devices.size() + 1]();
  int count = 0;
  for (const Index device : devices) {
    if (Context* context = Context::for_manager(device)) {
      list[count++] = context;
    }
  }
  if (num_devices != nullptr) {
    *num_devices = count;
  }
  return list;
}

STANDIN_EXPORT void rdma_free_devices(ibv_context** list) { delete[] list; }

STANDIN_EXPORT rdma_event_channel* rdma_create_event_channel() {
  Process& process = Process::get();
  const Bell bell = process.fabric.make_bell();
  UniqueFd fifo(bell.descriptor);
  if (!fifo) {
    return nullptr;
  }
  const std::scoped_lock lock(process.fabric);
  ChannelRecord* record = process.fabric->channels.claim(process.index);
  if (record == nullptr) {
    return null_with(ENOMEM);
  }
  record->bell = bell;
  record->first = 0;
  return new EventChannel{{fifo.release()}, *record};
}

STANDIN_EXPORT void rdma_destroy_event_channel(rdma_event_channel* channel) {
  Fabric& fabric = Process::get().fabric;
  const std::unique_ptr<EventChannel> own(static_cast<EventChannel*>(channel));
  Manager manager(fabric);
  while (EventRecord* event = manager.take_event(own->record)) {
    event->owner = 0;
  }
  fabric.remove_bell(own->record.bell);
  own->record.owner = 0;
  ::close(own->fd);
}

STANDIN_EXPORT int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                                  rdma_port_space ps) {
  if (ps != RDMA_PS_TCP) {
    return fail_with(EPROTONOSUPPORT);
  }
  Process& process = Process::get();
  Manager manager(process.fabric);
  IdRecord* record = manager.create(process.index, index_of_channel(channel));
  if (record == nullptr) {
    return fail_with(ENOMEM);
  }
  auto* created = new CmId(channel, context, *record);
  record->handle = created;
  record->resend_interval = process.settings.resend_interval;
  *id = created;
  return 0;
}

bool CmId::awaits_connect() const {
  const Manager locked(Process::get().fabric);
  return Process::get().settings.card.link == LinkLayer::iwarp &&
         record.state == CmState::request_sent;
}

STANDIN_EXPORT int rdma_destroy_id(rdma_cm_id* id) {
  const std::unique_ptr<CmId> own(&CmId::of(id));
  Process& process = Process::get();
  if (id->verbs != nullptr) {
    process.slow_verb(Context::of(id->verbs).own_device().index,
                      own->awaits_connect() ? "wait_for_connect" : "destroy_id", 0);
  }
  Manager(process.fabric).destroy(own->record);
  own->unacknowledged.wait();
  return 0;
}

STANDIN_EXPORT int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  if (channel == nullptr) {
    return fail_with(EOPNOTSUPP);
  }
  Manager(Process::get().fabric).migrate(CmId::of(id).record, index_of_channel(channel));
  CmId::of(id).unacknowledged.wait();
  id->channel = channel;
  return 0;
}

STANDIN_EXPORT int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval,
                                   std::size_t optlen) {
  CmId& own = CmId::of(id);
  const bool is_flag = optname == RDMA_OPTION_ID_REUSEADDR || optname == RDMA_OPTION_ID_AFONLY;
  if (level != RDMA_OPTION_ID ||
      (!is_flag && optname != RDMA_OPTION_ID_TOS && optname != RDMA_OPTION_ID_ACK_TIMEOUT)) {
    return fail_with(ENOSYS);
  }
  if (optlen != (is_flag ? sizeof(int) : 1)) {
    return fail_with(EINVAL);
  }
  const std::scoped_lock lock(Process::get().fabric);
  if (is_flag) {
    (optname == RDMA_OPTION_ID_AFONLY ? own.record.one_family : own.record.reuses_address) =
        *static_cast<int*>(optval) != 0;
  } else if (optname == RDMA_OPTION_ID_TOS) {
    own.traffic_class = *static_cast<std::uint8_t*>(optval);
  } else {
    own.ack_timeout = *static_cast<std::uint8_t*>(optval);
  }
  return 0;
}

STANDIN_EXPORT int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  const std::optional<SocketAddress> local = SocketAddress::of(addr);
  int error = EAFNOSUPPORT;
  if (local) {
    Manager manager(Process::get().fabric);
    error = bind_id(manager, CmId::of(id).record, *local);
  }
  return fail_with(error != 0 ? error : CmId::of(id).publish());
}

STANDIN_EXPORT int rdma_listen(rdma_cm_id* id, int backlog) {
  IdRecord& record = CmId::of(id).record;
  Manager manager(Process::get().fabric);
  const bool ready = record.holds_port && record.state == CmState::idle && id->channel != nullptr;
  return fail_with(ready ? manager.listen(record, backlog) : EINVAL);
}

STANDIN_EXPORT int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr,
                                     int /*timeout_ms*/) {
  IdRecord& record = CmId::of(id).record;
  const std::optional<SocketAddress> remote = SocketAddress::of(dst_addr);
  Manager manager(Process::get().fabric);
  if (!remote || record.state != CmState::idle || id->channel == nullptr) {
    return fail_with(EINVAL);
  }
  if (!record.holds_port) {
    const SocketAddress any{remote->ip.is_v4() ? Ip::of({}) : Ip{}, 0};
    if (const int error = bind_id(manager, record, SocketAddress::of(src_addr).value_or(any));
        error != 0) {
      return fail_with(error);
    }
  }
  if (record.local.ip.is_v4() != remote->ip.is_v4()) {
    return fail_with(EINVAL);
  }
  const int error = resolve(record, *remote);
  manager.post(record, error == 0 ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_ADDR_ERROR, -error);
  return 0;
}

STANDIN_EXPORT int rdma_resolve_route(rdma_cm_id* id, int /*timeout_ms*/) {
  Process& process = Process::get();
  IdRecord& record = CmId::of(id).record;
  if (id->verbs != nullptr) {  // On InfiniBand, librdmacm may wait for ibacm here.
    process.slow_verb(Context::of(id->verbs).own_device().index, "resolve_route",
                      process.settings.card.link == LinkLayer::infiniband ? 10 : 1);
  }
  Manager manager(process.fabric);
  if (record.state != CmState::address_resolved) {
    return fail_with(EINVAL);
  }
  record.state = CmState::route_resolved;
  manager.post(record, RDMA_CM_EVENT_ROUTE_RESOLVED);
  return 0;
}

// The port lies at the same place in both families' addresses.
STANDIN_EXPORT __be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }
STANDIN_EXPORT __be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }

STANDIN_EXPORT int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  while (true) {
    if (std::unique_ptr<Event> next = next_event(*static_cast<EventChannel*>(channel))) {
      if (prepare(*next)) {
        *event = next.release();
        return 0;
      }
      ::rdma_destroy_id(next->id);
      ::rdma_ack_cm_event(next.release());
    } else if ((::fcntl(channel->fd, F_GETFL) & O_NONBLOCK) != 0) {
      return fail_with(EAGAIN);
    } else if (pollfd fifo{channel->fd, POLLIN, 0}; ::poll(&fifo, 1, -1) < 0) {
      return -1;
    }
  }
}

STANDIN_EXPORT int rdma_ack_cm_event(rdma_cm_event* event) {
  const std::unique_ptr<Event> own(static_cast<Event*>(event));
  own->counted->unacknowledged.acknowledge(1);
  return 0;
}

}  // namespace rpcrdma::standin
