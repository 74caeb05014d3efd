#include "lib/fabric/verbs/cm/handshake.hpp"

#include <cerrno>

#include "lib/fabric/verbs/diagnosis.hpp"
#include "support/executor.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// Credits guarantee a posted Receive, so a Send needs no RNR retry. But a shared receive queue can
/// run dry for a moment: its peers retry without limit, every 0.64 ms.
constexpr std::uint8_t kRnrRetryForEver = 7;
constexpr std::uint8_t kRnrTimer = 12;

/// The connect request gives the peer's queue pair the same. iWARP uses neither.
struct Retransmission {
  std::uint8_t ack_timeout;  ///< 4.096 µs times two to this power.
  std::uint8_t retry_count;
};

/// Soft-RoCE runs on Ethernet that loses packets, and does not adapt its timeout as cards do. But
/// it takes 7 to mean no limit, so it can retry after 33 ms and still ride out any cut.
constexpr Retransmission kOnSoftRoce{13, 7};

/// The longest timeout with which a card's tries fit in `silence`, so that it rides out the cuts
/// that we are asked to. The count is that of Linux's NFS client.
Retransmission retransmission_within(Duration silence) {
  constexpr std::uint8_t kShortest = 14;
  Retransmission policy{22, 6};
  while (policy.ack_timeout > kShortest &&
         (policy.retry_count + 1) * std::chrono::nanoseconds(4096LL << policy.ack_timeout) >
             silence) {
    --policy.ack_timeout;
  }
  return policy;
}

constexpr int kMaxAbandonedConnects = 256;
std::atomic<int> abandoned_connects = 0;

struct AbandonedConnect {
  AbandonedConnect(CmId its_id, std::unique_ptr<QueuePair> its_queues)
      : id(std::move(its_id)), queues(std::move(its_queues)) {}
  ~AbandonedConnect() {
    id.handle.reset();  // First, since the connection manager holds the queue pair until then.
    queues.reset();
    --abandoned_connects;
  }

  CmId id;
  std::unique_ptr<QueuePair> queues;
};

template <typename Step>
auto timed(const char* name, Handshake::Report& report, Step step) {
  const TimePoint began = std::chrono::steady_clock::now();
  auto outcome = step();
  report.steps.push_back({name, std::chrono::steady_clock::now() - began});
  return outcome;
}

int errno_if(int status) { return status == 0 ? 0 : errno; }

bool is_on_iwarp(const rdma_cm_id& id) {
  return id.verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

std::string roce_version_of(const rdma_cm_id& id, std::uint32_t gid_index) {
  ibv_gid_entry entry{};
  if (::ibv_query_gid_ex(id.verbs, id.port_num, gid_index, &entry, 0) != 0 ||
      entry.gid_type == IBV_GID_TYPE_IB) {
    return "";
  }
  return entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "RoCE v1";
}

}  // namespace

Handshake::~Handshake() {
  if (counts_as_abandoned_) {
    // Nobody waits for this thread. If it cannot be started, they are destroyed here.
    (void)run_in_background("rdma-connect", [held = std::make_unique<AbandonedConnect>(
                                                 std::move(id_), std::move(queues_))] {});
  }
}

bool Handshake::may_connect() { return abandoned_connects < kMaxAbandonedConnects; }

/// The connection manager refuses every step for a request that its sender has withdrawn.
Fault Handshake::explain(int number, std::string_view action) const {
  if (role_ == Role::incoming && (number == EINVAL || number == ECONNRESET || number == EPIPE ||
                                  number == ECONNABORTED || number == ENOTCONN)) {
    return attempt_given_up();
  }
  return explain_verb(number, action, ::ibv_get_device_name(id().verbs->device));
}

void Handshake::resolve_route(Duration silence, Report& report) {
  auto device = Device::of(id());
  if (!device) {
    report.fault = device.error();
    return;
  }
  report.device = *std::move(device);
  Retransmission policy =
      report.device->is_soft_roce() ? kOnSoftRoce : retransmission_within(silence);
  ::rdma_set_option(&id(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &policy.ack_timeout,
                    sizeof policy.ack_timeout);
  retry_count_ = policy.retry_count;
  const int number =
      is_abandoned_ ? ECANCELED : errno_if(::rdma_resolve_route(&id(), kResolveMilliseconds));
  if (number != 0) {
    report.fault = explain_connect(number);
  }
}

void Handshake::create_queues(const QueuePair::Config& config, Report& report) {
  const std::scoped_lock lock(mutex_);
  ibv_qp_attr change{.qp_state = IBV_QPS_INIT};
  int mask = 0;
  // This comes first, so that a request which was withdrawn costs no queue pair.
  if (const int number =
          is_abandoned_ ? ECANCELED : errno_if(::rdma_init_qp_attr(&id(), &change, &mask));
      number != 0) {
    report.fault = explain(number, "prepare a queue pair");
    return;
  }
  auto created = timed("create_qp", report, [&] { return QueuePair::create(config); });
  if (!created) {
    report.fault = created.error();
    report.lacks_shared_queue =
        config.shared && !config.shared->exists() && is_lasting(report.fault->number);
    return;
  }
  queues_ = *std::move(created);
  const int number = timed("modify_qp_init", report, [&] {
    return errno_of(::ibv_modify_qp(queues_->handle(), &change, mask));
  });
  if (number != 0) {
    report.fault = explain_verb(number, "prepare a queue pair", config.domain->device().name());
  } else if (config.depths.windows > 0) {
    timed("alloc_mw", report, [&] {
      queues_->stock_windows();
      return 0;
    });
  }
}

/// Returns 0 or an errno value, and sets the report's fault if the device is to blame.
int Handshake::advance_to(ibv_qp_state state, const ConnectionParams* depths, Report& report) {
  ibv_qp_attr change{.qp_state = state};
  int mask = 0;
  if (::rdma_init_qp_attr(&id(), &change, &mask) != 0) {
    return errno;
  }
  if (depths != nullptr) {
    change.max_dest_rd_atomic = static_cast<std::uint8_t>(depths->ird);
    change.max_rd_atomic = static_cast<std::uint8_t>(depths->ord);
  }
  change.min_rnr_timer = kRnrTimer;
  if (state == IBV_QPS_RTR && (mask & IBV_QP_AV) != 0 && change.ah_attr.is_global != 0) {
    report.roce_version = roce_version_of(id(), change.ah_attr.grh.sgid_index);
  }
  const int number = errno_of(::ibv_modify_qp(queues_->handle(), &change, mask));
  if (number != 0) {
    report.fault =
        explain_verb(number, "start a queue pair", ::ibv_get_device_name(id().verbs->device));
  }
  return number;
}

/// The pair goes through INIT again, because its access flags depend on what the peer answered.
int Handshake::make_ready(const ConnectionParams* depths, Report& report) {
  return timed("modify_qp_ready", report, [&] {
    int number = 0;
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      number = number != 0 ? number : advance_to(state, depths, report);
    }
    return number;
  });
}

rdma_conn_param Handshake::param_for(const ConnectionParams& offer) const {
  const bool has_shared_queue = queues_->handle()->srq != nullptr;
  return {.private_data = offer.private_data.data(),
          .private_data_len = static_cast<std::uint8_t>(offer.private_data.size()),
          .responder_resources = static_cast<std::uint8_t>(offer.ird),
          .initiator_depth = static_cast<std::uint8_t>(offer.ord),
          .retry_count = retry_count_,
          .rnr_retry_count = has_shared_queue ? kRnrRetryForEver : std::uint8_t{0},
          .srq = has_shared_queue ? std::uint8_t{1} : std::uint8_t{0},
          .qp_num = queues_->handle()->qp_num};
}

void Handshake::accept(const ConnectionParams& offer, Report& report) {
  const std::scoped_lock lock(mutex_);
  int number = is_abandoned_ ? ECANCELED : make_ready(&offer, report);
  if (number == 0) {
    rdma_conn_param param = param_for(offer);
    number = timed("accept", report, [&] { return errno_if(::rdma_accept(&id(), &param)); });
  }
  has_answered_ = number == 0;
  if (number != 0 && !report.fault) {
    report.fault = explain(number, "accept a connection");
  }
}

void Handshake::connect(const ConnectionParams& offer, Report& report) {
  std::unique_lock lock(mutex_);
  if (is_abandoned_) {
    return;
  }
  rdma_conn_param param = param_for(offer);
  is_connecting_ = true;
  awaits_outcome_ = is_on_iwarp(id());
  lock.unlock();
  const int number = errno_if(::rdma_connect(&id(), &param));
  lock.lock();
  is_connecting_ = false;
  has_answered_ = number == 0;
  if (number != 0) {
    awaits_outcome_ = false;
    report.fault =
        is_on_iwarp(id()) ? explain_connect(number) : explain(number, "start a connection");
  }
}

void Handshake::finish_connect(Report& report) {
  const std::scoped_lock lock(mutex_);
  int number = is_abandoned_ ? ECANCELED : make_ready(nullptr, report);
  if (number == 0) {
    number = timed("establish", report, [&] { return errno_if(::rdma_establish(&id())); });
  }
  if (number != 0 && !report.fault) {
    // The connection manager refuses once the peer has withdrawn its answer.
    report.fault = number == EINVAL ? attempt_given_up() : explain(number, "finish connecting");
  }
}

void Handshake::disconnect(CloseMode mode) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(is_disconnected_, true)) {
    return;
  }
  if (role_ == Role::incoming && !has_answered_) {
    ::rdma_reject(&id(), nullptr, 0);
  }
  // iWARP closes its TCP connection from the SQD state, and resets it from the error state.
  const bool disconnects = has_answered_ && !awaits_outcome_;
  const bool drains = disconnects && mode == CloseMode::orderly && is_on_iwarp(id());
  if (queues_) {
    queues_->move_to(drains ? IBV_QPS_SQD : IBV_QPS_ERR);
  }
  if (disconnects) {
    ::rdma_disconnect(&id());
  }
  if (drains) {
    queues_->move_to(IBV_QPS_ERR);
  }
}

void Handshake::destroy_queues() {
  const std::scoped_lock lock(mutex_);
  if (!is_connecting_ && !awaits_outcome_) {
    queues_.reset();
  } else if (!std::exchange(counts_as_abandoned_, true)) {
    ++abandoned_connects;
  }
}

}  // namespace rpcrdma::fabric::verbs
