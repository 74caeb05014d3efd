#include "standin/fabric/manager.hpp"

namespace rpcrdma::standin {
namespace {

// Reasons in a REJ message.
constexpr int kRejectTimeout = 4;
constexpr int kRejectUnknownId = 6;
constexpr int kRejectNoListener = 8;
constexpr int kRejectByConsumer = 28;

constexpr int kMaxResends = 15;
constexpr int kMaxBacklog = 1024;
constexpr std::uint32_t kFirstEphemeralPort = 32768;
constexpr std::uint32_t kEphemeralPorts = 28232;

bool awaits_answer(CmState state) {
  return state == CmState::request_sent || state == CmState::reply_sent ||
         state == CmState::disconnect_sent;
}

bool is_handshaking(CmState state) {
  return state >= CmState::request_sent && state < CmState::established;
}

bool covers(const IdRecord& id, const Ip& address) {
  const Ip& own = id.local.ip;
  return own == address || (own.is_wildcard() &&
                            (own.is_v4() == address.is_v4() || (!own.is_v4() && !id.one_family)));
}

template <typename Records>
void free_all_of(Index process, Records& table) {
  for (auto& record : table.all()) {
    if (record.owner == process) {
      record.owner = 0;
    }
  }
}

}  // namespace

IdRecord* Manager::create(Index process, Index channel) {
  IdRecord* id = fabric_->ids.claim(process);
  if (id != nullptr) {
    static_cast<IdState&>(*id) = {
        .serial = ++fabric_->serials, .channel = channel, .host = fabric_->processes[process].host};
  }
  return id;
}

IdRecord* Manager::find(IdName name) const {
  IdRecord& id = fabric_->ids[name.index];
  return name.serial != 0 && id.serial == name.serial ? &id : nullptr;
}

void Manager::destroy(IdRecord& id) {
  abandon(id);
  if (id.state == CmState::listening) {
    for (IdRecord& unread : fabric_->ids.all()) {
      if (unread.serial != 0 && unread.listener.serial == id.serial && unread.handle == nullptr) {
        destroy(unread);
      }
    }
  }
  if (id.holds_port) {
    Index* link = &fabric_->first_on_port[id.local.port];
    while (*link != 0 && *link != name_of(id).index) {
      link = &fabric_->ids[*link].next_on_port;
    }
    *link = id.next_on_port;
  }
  id.serial = 0;
  id.owner = 0;
}

int Manager::port_conflict(const IdRecord& id, const SocketAddress& local, bool shares) const {
  for (Index at = fabric_->first_on_port[local.port]; at != 0; at = fabric_->ids[at].next_on_port) {
    const IdRecord& other = fabric_->ids[at];
    if (&other == &id || other.host != id.host ||
        (shares && other.reuses_address && other.state != CmState::listening) ||
        (id.one_family && other.one_family && other.local.ip.is_v4() != local.ip.is_v4())) {
      continue;
    }
    if (local.ip.is_wildcard() || other.local.ip.is_wildcard()) {
      return EADDRNOTAVAIL;
    }
    if (local.ip == other.local.ip) {
      return EADDRINUSE;
    }
  }
  return 0;
}

int Manager::bind(IdRecord& id, SocketAddress local) {
  if (local.port != 0 && port_conflict(id, local, id.reuses_address) != 0) {
    reap();
    if (const int error = port_conflict(id, local, id.reuses_address); error != 0) {
      return error;
    }
  }
  for (std::uint32_t tries = 0; local.port == 0; ++tries) {
    if (tries == kEphemeralPorts) {
      return EADDRNOTAVAIL;
    }
    const auto port = static_cast<std::uint16_t>(kFirstEphemeralPort +
                                                 fabric_->ephemeral_ports++ % kEphemeralPorts);
    local.port = port_conflict(id, {local.ip, port}, false) == 0 ? port : std::uint16_t{0};
  }
  id.local = local;
  id.holds_port = true;
  id.next_on_port = std::exchange(fabric_->first_on_port[local.port], name_of(id).index);
  return 0;
}

int Manager::listen(IdRecord& id, int backlog) {
  if (const int error = port_conflict(id, id.local, false); error != 0) {
    return error;
  }
  id.state = CmState::listening;
  id.backlog = backlog > 0 ? std::min(backlog, kMaxBacklog) : kMaxBacklog;
  return 0;
}

void Manager::connect(IdRecord& id) { begin_sending(id, CmState::request_sent); }

void Manager::accept(IdRecord& id) {
  if (is_iwarp(id)) {
    start_iwarp_qp(id);
  }
  begin_sending(id, CmState::reply_sent);
}

void Manager::reject(IdRecord& id) {
  if (IdRecord* peer = reachable_peer(id); peer != nullptr && is_handshaking(peer->state)) {
    const bool gives_up = id.state == CmState::request_sent;
    refuse(*peer, gives_up ? kRejectTimeout : kRejectByConsumer, gives_up ? Offer{} : id.ours);
  }
  id.state = CmState::closed;
}

void Manager::confirm(IdRecord& id) {
  id.state = CmState::established;
  std::uint32_t& to_lose = fabric_->devices[id.device].rtus_to_lose;
  if (to_lose > 0 && !is_iwarp(id)) {
    --to_lose;
  } else if (IdRecord* peer = reachable_peer(id);
             peer != nullptr && peer->state == CmState::reply_sent) {
    establish(*peer);
  }
}

void Manager::establish(IdRecord& id) {
  id.state = CmState::established;
  post(id, RDMA_CM_EVENT_ESTABLISHED);
}

void Manager::disconnect(IdRecord& id) {
  if (id.state == CmState::established) {
    begin_sending(id, CmState::disconnect_sent);
  } else if (id.state == CmState::disconnect_received) {
    id.state = CmState::closed;
    if (IdRecord* peer = reachable_peer(id);
        peer != nullptr && peer->state == CmState::disconnect_sent) {
      close(*peer, RDMA_CM_EVENT_DISCONNECTED, 0);
    }
  }
}

void Manager::post(IdRecord& id, rdma_cm_event_type type, int status, const Offer& offer) {
  EventRecord* event = id.channel != 0 ? fabric_->events.claim(id.owner) : nullptr;
  if (event != nullptr) {
    event->id = name_of(id);
    event->type = type;
    event->status = status;
    event->offer = offer;
    append(fabric_->channels[id.channel], *event);
  }
}

void Manager::append(ChannelRecord& channel, EventRecord& event) {
  const Index index = fabric_->events.index_of(event);
  event.next = 0;
  if (channel.first == 0) {
    channel.first = channel.last = index;
    fabric_.ring(channel.bell, 0);
  } else {
    fabric_->events[std::exchange(channel.last, index)].next = index;
  }
}

EventRecord* Manager::take_event(ChannelRecord& channel) {
  if (channel.first == 0) {
    return nullptr;
  }
  EventRecord& event = fabric_->events[channel.first];
  channel.first = event.next;
  if (std::uint32_t token = 0; channel.first == 0) {
    [[maybe_unused]] const ssize_t size = ::read(channel.bell.descriptor, &token, sizeof token);
  }
  return &event;
}

void Manager::migrate(IdRecord& id, Index channel) {
  const Index former = std::exchange(id.channel, channel);
  std::vector<EventRecord*> events;
  while (EventRecord* event = take_event(fabric_->channels[former])) {
    events.push_back(event);
  }
  for (EventRecord* event : events) {
    IdRecord* subject = find(event->id);
    if (subject != nullptr && subject->handle == nullptr && subject->listener.serial == id.serial) {
      subject->channel = channel;
    }
    append(fabric_->channels[subject != nullptr ? subject->channel : former], *event);
  }
}

bool Manager::is_iwarp(const IdRecord& id) const {
  return fabric_->devices[id.device].link == LinkLayer::iwarp;
}

IdRecord* Manager::reachable_peer(const IdRecord& id) const {
  return fabric_.carries(id.device, id.peer_device) ? find(id.peer) : nullptr;
}

void Manager::begin_sending(IdRecord& id, CmState state) {
  id.state = state;
  id.resends = 0;
  transmit(id);
}

void Manager::schedule_resend(IdRecord& id) {
  auto& next = fabric_->processes[id.owner].next_resend;
  if (awaits_answer(id.state) && (next == 0 || id.resend_at < next)) {
    next = id.resend_at;
  }
}

void Manager::transmit(IdRecord& id) {
  if (fabric_.carries(id.device, id.peer_device)) {
    if (id.state == CmState::request_sent) {
      deliver_request(id);
    } else if (id.state == CmState::reply_sent) {
      deliver_reply(id);
    } else {
      deliver_disconnect(id);
    }
  }
  id.resend_at = now() + id.resend_interval;
  schedule_resend(id);
}

void Manager::resend(Index process) {
  fabric_->processes[process].next_resend = 0;
  const Nanoseconds time = now();
  for (IdRecord& id : fabric_->ids.all()) {
    if (id.owner != process || !awaits_answer(id.state)) {
      continue;
    }
    if (time < id.resend_at) {
      schedule_resend(id);
    } else if (id.resends++ < kMaxResends) {
      transmit(id);
    } else if (id.state == CmState::disconnect_sent) {
      close(id, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
    } else {
      reject(id);
      close(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    }
  }
}

IdRecord* Manager::listener_for(const IdRecord& request) const {
  for (Index at = fabric_->first_on_port[request.remote.port]; at != 0;
       at = fabric_->ids[at].next_on_port) {
    IdRecord& id = fabric_->ids[at];
    if (id.state == CmState::listening && id.host == fabric_->devices[request.peer_device].host &&
        covers(id, request.remote.ip) && fabric_.is_alive(id.owner)) {
      return &id;
    }
  }
  return nullptr;
}

void Manager::deliver_request(IdRecord& id) {
  if (find(id.peer) != nullptr) {
    return;  // A duplicate.
  }
  ++fabric_->devices[id.peer_device].counters[Counter::connect_requests];
  IdRecord* listener = listener_for(id);
  if (listener == nullptr) {
    return refuse(id, kRejectNoListener);
  }
  IdRecord* passive = listener->backlog > 0 ? create(listener->owner, listener->channel) : nullptr;
  if (passive == nullptr) {
    return refuse(id, kRejectByConsumer);
  }
  --listener->backlog;
  passive->state = CmState::request_received;
  passive->device = id.peer_device;
  passive->peer_device = id.device;
  passive->local = id.remote;
  passive->remote = id.local;
  passive->peer = name_of(id);
  passive->listener = name_of(*listener);
  passive->theirs = id.ours;
  passive->resend_interval = listener->resend_interval;
  id.peer = name_of(*passive);
  post(*passive, RDMA_CM_EVENT_CONNECT_REQUEST, 0, id.ours);
}

void Manager::deliver_reply(IdRecord& id) {
  IdRecord* peer = find(id.peer);
  if (peer == nullptr || peer->state == CmState::closed) {
    refuse(id, kRejectUnknownId);
  } else if (peer->state == CmState::established) {
    confirm(*peer);
  } else if (peer->state == CmState::request_sent) {
    peer->theirs = id.ours;
    peer->state = CmState::reply_received;
    if (is_iwarp(id)) {
      start_iwarp_qp(*peer);
      post(*peer, RDMA_CM_EVENT_ESTABLISHED, 0, id.ours);
      confirm(*peer);
    } else {
      post(*peer, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, id.ours);
    }
  }
}

// The sender hears DISCONNECTED only once its peer has disconnected too, except on iWARP.
void Manager::deliver_disconnect(IdRecord& id) {
  IdRecord* peer = find(id.peer);
  if (peer != nullptr && peer->state != CmState::closed &&
      peer->state != CmState::disconnect_received) {
    const bool crossed = peer->state == CmState::disconnect_sent;
    close(*peer, RDMA_CM_EVENT_DISCONNECTED, 0);
    if (!crossed && !is_iwarp(id)) {
      peer->state = CmState::disconnect_received;
    }
  }
  if (peer == nullptr || peer->state == CmState::closed) {
    close(id, RDMA_CM_EVENT_DISCONNECTED, 0);
  }
}

// On iWARP the connection manager itself moves the queue pair, which it finds by number.
void Manager::start_iwarp_qp(const IdRecord& id) {
  constexpr std::uint8_t kTcpPatience = 22;  // The pause doubles up to this, for 34 s in all.
  QpRecord& qp = fabric_->qps[id.ours.qp_num];
  if (qp.qp_num == id.ours.qp_num && qp.state != IBV_QPS_ERR) {
    qp.dest_qp_num = id.theirs.qp_num;
    qp.access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    qp.max_rd_atomic = id.ours.initiator_depth;
    qp.max_dest_rd_atomic = id.ours.responder_resources;
    qp.timeout = kTcpPatience;
    qp.retry_cnt = 7;
    qp.rnr_retry = 0;
    qp.state = IBV_QPS_RTS;
  }
}

void Manager::close(IdRecord& id, rdma_cm_event_type type, int status, const Offer& offer) {
  id.state = CmState::closed;
  post(id, type, status, offer);
  QpRecord& qp = fabric_->qps[id.ours.qp_num];
  if (is_iwarp(id) && qp.qp_num == id.ours.qp_num && qp.state == IBV_QPS_RTS) {
    fabric_.fail(qp);
  }
}

// iWARP has no reasons: an MPA rejection is ECONNREFUSED, and a TCP reset is ECONNRESET.
void Manager::refuse(IdRecord& id, int reason, const Offer& offer) {
  const int on_iwarp = reason == kRejectByConsumer ? -ECONNREFUSED : -ECONNRESET;
  close(id, RDMA_CM_EVENT_REJECTED, is_iwarp(id) ? on_iwarp : reason, offer);
}

void Manager::abandon(IdRecord& id) {
  id.channel = 0;
  if (is_handshaking(id.state)) {
    IdRecord* peer = reachable_peer(id);
    if (peer != nullptr && peer->state == CmState::established) {
      refuse(*peer, kRejectByConsumer);
    }
    id.ours.private_data_len = 0;
    id.ours.private_data = {};
    reject(id);
  } else {
    disconnect(id);
  }
}

void Manager::reap() {
  for (ProcessRecord& process : fabric_->processes.all()) {
    const Index index = fabric_->processes.index_of(process);
    if (process.host != 0 && !fabric_.is_alive(index)) {
      bury(index);
      process.host = 0;
      process.owner = 0;
    }
  }
}

void Manager::bury(Index process) {
  for (QpRecord& qp : fabric_->qps.all()) {
    if (qp.visitor >> 32U == process) {
      qp.visitor = 0;
    }
    if (qp.owner == process) {
      fabric_.release(qp);
    }
  }
  for (IdRecord& id : fabric_->ids.all()) {
    if (id.owner == process) {
      destroy(id);
    }
  }
  for (ReceiveQueueRecord& queue : fabric_->receive_queues.all()) {
    if (queue.owner == process) {
      fabric_.release(queue);
    }
  }
  for (KeyRecord& key : fabric_->keys.all()) {
    if (key.owner == process) {
      key.key = 0;
      key.owner = 0;
    }
  }
  free_all_of(process, fabric_->events);
  free_all_of(process, fabric_->channels);
  free_all_of(process, fabric_->cqs);
  free_all_of(process, fabric_->contexts);
}

}  // namespace rpcrdma::standin
