// The connection manager's handshake, and the queue pair attributes that come of it.

#include "standin/device/cm_id.hpp"
#include "standin/fabric/manager.hpp"

namespace rpcrdma::standin {
namespace {

// The ACK timeouts that usual path records give: 0.5 s and 2.1 s.
constexpr std::uint8_t kRoceAckTimeout = 17;
constexpr std::uint8_t kInfinibandAckTimeout = 19;
constexpr std::uint8_t kMaxRetries = 7;

bool on_iwarp() { return Process::get().settings.card.link == LinkLayer::iwarp; }

/// Returns 0 or an errno value. The fabric must be locked.
int make_offer(CmId& id, const rdma_conn_param* param, std::size_t room) {
  const auto limit = static_cast<std::uint8_t>(Process::get().settings.card.max_rd_atom);
  const rdma_conn_param given = param != nullptr
                                    ? *param
                                    : rdma_conn_param{.responder_resources = RDMA_MAX_RESP_RES,
                                                      .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                                      .retry_count = kMaxRetries,
                                                      .rnr_retry_count = kMaxRetries};
  const bool answers = id.record.state == CmState::request_received;
  const auto depth = [&](std::uint8_t asked, std::uint8_t theirs) {
    return asked != RDMA_MAX_RESP_RES ? asked : answers ? std::min(theirs, limit) : limit;
  };
  Offer offer{
      .private_data_len = given.private_data_len,
      .responder_resources = depth(given.responder_resources, id.record.theirs.initiator_depth),
      .initiator_depth = depth(given.initiator_depth, id.record.theirs.responder_resources),
      .retry_count = std::min(given.retry_count, kMaxRetries),
      .rnr_retry_count = std::min(given.rnr_retry_count, kMaxRetries),
      .srq = id.qp != nullptr ? std::uint8_t{id.qp->srq != nullptr} : given.srq,
      .qp_num = id.qp != nullptr ? id.qp->qp_num : given.qp_num};
  if (offer.private_data_len > room || offer.responder_resources > limit ||
      offer.initiator_depth > limit ||
      (on_iwarp() && Process::get().fabric->qps[offer.qp_num].qp_num != offer.qp_num)) {
    return EINVAL;
  }
  std::copy_n(static_cast<const std::uint8_t*>(given.private_data), offer.private_data_len,
              offer.private_data.begin());
  id.record.ours = offer;
  return 0;
}

/// Before a handshake has begun, the queue pair is given no remote access. So the connecting side
/// must ask again, and go through INIT twice.
int init_attributes(const IdRecord& id, ibv_qp_attr& attr) {
  attr.port_num = 1;
  if (id.state >= CmState::request_sent) {
    const bool is_read =
        on_iwarp() || (id.state == CmState::request_sent ? id.ours.responder_resources
                                                         : id.theirs.initiator_depth) > 0;
    attr.qp_access_flags =
        IBV_ACCESS_REMOTE_WRITE | (is_read ? unsigned{IBV_ACCESS_REMOTE_READ} : 0U);
  }
  return IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT | (on_iwarp() ? 0 : IBV_QP_PKEY_INDEX);
}

/// The RNR timer is left at 0, as the kernel leaves it, which means 655 ms.
int rtr_attributes(const CmId& id, ibv_qp_attr& attr) {
  Fabric& fabric = Process::get().fabric;
  const IdRecord& record = id.record;
  const bool roce = fabric->devices[record.device].link == LinkLayer::roce;
  attr.ah_attr = {.dlid = static_cast<std::uint16_t>(roce ? 0 : record.peer_device), .port_num = 1};
  if (roce) {
    attr.ah_attr.is_global = 1;
    attr.ah_attr.grh = {.dgid = gid_of(fabric, record.peer_device, record.remote.ip).gid,
                        .sgid_index = static_cast<std::uint8_t>(
                            gid_of(fabric, record.device, record.local.ip).gid_index),
                        .hop_limit = 64,
                        .traffic_class = id.traffic_class};
  }
  attr.path_mtu = roce ? IBV_MTU_1024 : IBV_MTU_4096;
  attr.dest_qp_num = record.theirs.qp_num;
  attr.max_dest_rd_atomic = record.theirs.initiator_depth;
  return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

/// The requester's retry count binds both sides, and each side's RNR count binds the other.
int rts_attributes(const CmId& id, ibv_qp_attr& attr) {
  const IdRecord& record = id.record;
  const bool roce = Process::get().settings.card.link == LinkLayer::roce;
  attr.timeout = id.ack_timeout.value_or(roce ? kRoceAckTimeout : kInfinibandAckTimeout);
  attr.retry_cnt = (record.listener.serial != 0 ? record.theirs : record.ours).retry_count;
  attr.rnr_retry = record.theirs.rnr_retry_count;
  attr.max_rd_atomic = record.theirs.responder_resources;
  return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
         IBV_QP_MAX_QP_RD_ATOMIC;
}

template <typename Adjust>
int advance_qp(CmId& id, ibv_qp_state state, const Adjust& adjust) {
  ibv_qp_attr attr{.qp_state = state};
  int mask = 0;
  if (::rdma_init_qp_attr(&id, &attr, &mask) != 0) {
    return errno;
  }
  adjust(attr);
  return ::ibv_modify_qp(id.qp, &attr, mask);
}

void note_slow(rdma_cm_id* id, std::string_view verb) {
  if (id->verbs != nullptr) {  // On iWARP it is these that move the queue pair.
    Process::get().slow_verb(Context::of(id->verbs).own_device().index, verb, on_iwarp() ? 2 : 0);
  }
}

}  // namespace

int CmId::start_qp(std::optional<std::pair<std::uint8_t, std::uint8_t>> ird_and_ord) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    const int error = advance_qp(*this, state, [&](ibv_qp_attr& attr) {
      if (ird_and_ord) {
        std::tie(attr.max_dest_rd_atomic, attr.max_rd_atomic) = *ird_and_ord;
      }
    });
    if (error != 0) {
      return error;
    }
  }
  return 0;
}

void CmId::fail_qp() {
  if (ibv_qp_attr attr{.qp_state = IBV_QPS_ERR}; qp != nullptr) {
    ::ibv_modify_qp(qp, &attr, IBV_QP_STATE);
  }
}

STANDIN_EXPORT int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  const CmId& own = CmId::of(id);
  const ibv_qp_state wanted = qp_attr->qp_state;
  const std::scoped_lock lock(Process::get().fabric);
  const CmState state = own.record.state;
  const bool knows_peer = on_iwarp() || state >= CmState::request_received;
  if (own.record.device == 0 || state > CmState::established || wanted < IBV_QPS_INIT ||
      wanted > IBV_QPS_RTS || (wanted != IBV_QPS_INIT && !knows_peer)) {
    return fail_with(EINVAL);
  }
  *qp_attr = {.qp_state = wanted};
  if (wanted == IBV_QPS_RTS) {
    *qp_attr_mask = on_iwarp() ? 0 : rts_attributes(own, *qp_attr);
  } else {
    *qp_attr_mask = wanted == IBV_QPS_INIT || on_iwarp() ? init_attributes(own.record, *qp_attr)
                                                         : rtr_attributes(own, *qp_attr);
  }
  return 0;
}

STANDIN_EXPORT int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  if (id->qp != nullptr || pd == nullptr || pd->context != id->verbs) {
    return fail_with(EINVAL);
  }
  id->qp = ::ibv_create_qp(pd, qp_init_attr);
  if (id->qp == nullptr) {
    return -1;
  }
  id->pd = pd;
  const int error = advance_qp(CmId::of(id), IBV_QPS_INIT, [](ibv_qp_attr&) {});
  if (error != 0) {
    ::rdma_destroy_qp(id);
  }
  return fail_with(error);
}

STANDIN_EXPORT void rdma_destroy_qp(rdma_cm_id* id) {
  ::ibv_destroy_qp(std::exchange(id->qp, nullptr));
}

STANDIN_EXPORT int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  CmId& own = CmId::of(id);
  note_slow(id, "connect");
  Manager manager(Process::get().fabric);
  const int error =
      own.record.state == CmState::route_resolved ? make_offer(own, conn_param, 56) : EINVAL;
  if (error == 0) {
    manager.connect(own.record);
  }
  return fail_with(error);
}

STANDIN_EXPORT int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  CmId& own = CmId::of(id);
  Fabric& fabric = Process::get().fabric;
  note_slow(id, "accept");
  std::unique_lock lock(fabric);
  int error =
      own.record.state == CmState::request_received ? make_offer(own, conn_param, 196) : EINVAL;
  const std::pair depths(own.record.ours.responder_resources, own.record.ours.initiator_depth);
  lock.unlock();
  if (error == 0 && id->qp != nullptr) {
    error = own.start_qp(depths);
  }
  if (error == 0) {
    Manager manager(fabric);
    if (own.record.state != CmState::request_received) {
      return fail_with(EINVAL);
    }
    manager.accept(own.record);
  }
  return fail_with(error);
}

STANDIN_EXPORT int rdma_reject(rdma_cm_id* id, const void* private_data,
                               std::uint8_t private_data_len) {
  IdRecord& record = CmId::of(id).record;
  Manager manager(Process::get().fabric);
  if (private_data_len > 148 ||
      (record.state != CmState::request_received && record.state != CmState::reply_received)) {
    return fail_with(EINVAL);
  }
  record.ours = {.private_data_len = private_data_len};
  std::copy_n(static_cast<const std::uint8_t*>(private_data), private_data_len,
              record.ours.private_data.begin());
  manager.reject(record);
  return 0;
}

STANDIN_EXPORT int rdma_establish(rdma_cm_id* id) {
  IdRecord& record = CmId::of(id).record;
  Manager manager(Process::get().fabric);
  if (id->qp != nullptr || record.state != CmState::reply_received) {
    return fail_with(EINVAL);
  }
  manager.confirm(record);
  return 0;
}

STANDIN_EXPORT int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  IdRecord& record = CmId::of(id).record;
  Manager manager(Process::get().fabric);
  if (on_iwarp()) {
    return 0;
  }
  if (event != IBV_EVENT_COMM_EST || record.state != CmState::reply_sent) {
    return fail_with(record.state == CmState::established ? EISCONN : EINVAL);
  }
  manager.establish(record);
  return 0;
}

STANDIN_EXPORT int rdma_disconnect(rdma_cm_id* id) {
  CmId& own = CmId::of(id);
  note_slow(id, own.awaits_connect() ? "wait_for_connect" : "disconnect");
  own.fail_qp();
  Manager manager(Process::get().fabric);
  if (own.record.state < CmState::request_sent) {
    return fail_with(EINVAL);
  }
  manager.disconnect(own.record);
  return 0;
}

}  // namespace rpcrdma::standin
