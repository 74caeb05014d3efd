// A queue pair's life: creation, states and destruction.

#include "standin/device/queue_pair.hpp"

#include "standin/device/footprint.hpp"

namespace rpcrdma::standin {
namespace {

struct Transition {
  ibv_qp_state from, to;
  int required, optional;
};

constexpr int kInitMask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int kRtsOptions = IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS |
                            IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE;

constexpr std::array kTransitions{
    Transition{IBV_QPS_RESET, IBV_QPS_INIT, kInitMask, 0},
    Transition{IBV_QPS_INIT, IBV_QPS_INIT, 0, kInitMask},
    Transition{IBV_QPS_INIT, IBV_QPS_RTR,
               IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
               IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    Transition{IBV_QPS_RTR, IBV_QPS_RTS,
               IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                   IBV_QP_MAX_QP_RD_ATOMIC,
               kRtsOptions},
    Transition{IBV_QPS_RTS, IBV_QPS_RTS, 0, kRtsOptions},
};

/// Lowers the inline size where the provider would. Returns 0 or an errno value.
int negotiate(const Context& context, ibv_qp_init_attr& wanted) {
  const CardProfile& card = context.card();
  ibv_qp_cap& cap = wanted.cap;
  if (wanted.qp_type != IBV_QPT_RC) {
    return EOPNOTSUPP;
  }
  if (wanted.srq != nullptr) {
    cap.max_recv_wr = cap.max_recv_sge = 0;
  }
  if (wanted.send_cq == nullptr || wanted.send_cq->context != &context ||
      wanted.recv_cq == nullptr || wanted.recv_cq->context != &context ||
      std::max(cap.max_send_wr, cap.max_recv_wr) > card.max_qp_wr ||
      std::max(cap.max_send_sge, cap.max_recv_sge) > card.max_sge ||
      (cap.max_inline_data > card.max_inline && card.inline_excess == InlineExcess::refused)) {
    return EINVAL;
  }
  if (!card.inlines_by_sge || !context.process.settings.is_rdma_core_44) {
    cap.max_inline_data = std::min(cap.max_inline_data, card.max_inline);
  }
  return 0;
}

}  // namespace

QueuePair::QueuePair(Domain& domain, const ibv_qp_init_attr& wanted, QpRecord& its_record)
    : ibv_qp{.context = domain.context,
             .qp_context = wanted.qp_context,
             .pd = &domain,
             .send_cq = wanted.send_cq,
             .recv_cq = wanted.recv_cq,
             .srq = wanted.srq,
             .state = IBV_QPS_RESET,
             .qp_type = IBV_QPT_RC},
      record(its_record),
      process_(Context::of(context).process),
      cap_(wanted.cap),
      signals_all_(wanted.sq_sig_all != 0),
      inline_limit_(cap_.max_inline_data) {
  const CardProfile& card = process_.settings.card;
  if (card.inlines_by_sge) {
    inline_limit_ = std::min(inline_limit_, std::max(card.max_inline, 16 * cap_.max_send_sge));
  }
  if (srq != nullptr) {
    ++static_cast<SharedReceiveQueue*>(srq)->users;
  } else {
    own_receives_.emplace(domain, cap_.max_recv_wr, cap_.max_recv_sge);
  }
  ++domain.users;
  ++CompletionQueue::of(send_cq).users;
  ++CompletionQueue::of(recv_cq).users;

  Fabric& fabric = process_.fabric;
  record.generation = static_cast<std::uint8_t>(record.generation % 255 + 1);
  qp_num = record.generation * kMaxQps + fabric->qps.index_of(record);
  record.dest_qp_num = record.messages = record.read_lap = 0;
  record.write_lap = record.write_offset = record.access = 0;
  record.has_had_a_packet = false;
  record.device = Context::of(context).own_device().index;
  record.receive_cq = fabric->cqs.index_of(CompletionQueue::of(recv_cq).record);
  record.receive_queue = receives().index();
  record.domain = domain.serial;
  record.async_events = Context::of(context).events;
  const std::optional<Index> slot = CompletionQueue::of(recv_cq).attach(*this);
  if (!slot) {
    give_up("too many queue pairs share one completion queue");
  }
  record.slot_in_cq = *slot;
  record.qp_num = qp_num;
  ++fabric->devices[record.device].counters[Counter::qps_created];
  process_.add(*this);
}

QueuePair::~QueuePair() {
  process_.remove(*this);
  unacknowledged.wait();
  record.state = IBV_QPS_ERR;
  evict_visitor(process_.fabric, record);
  for (ibv_cq* cq : {send_cq, recv_cq}) {
    CompletionQueue::of(cq).forget(*this);
    --CompletionQueue::of(cq).users;
  }
  if (srq != nullptr) {
    --static_cast<SharedReceiveQueue*>(srq)->users;
  }
  --Domain::of(pd).users;
  process_.unpin(footprint_of_qp(cap_));
  process_.fabric.release(record);
}

int QueuePair::check_transition(const ibv_qp_attr& attr, int mask) const {
  const CardProfile& card = process_.settings.card;
  const ibv_qp_state from = record.state;
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? attr.qp_state : from;
  if (to == IBV_QPS_ERR) {
    return 0;
  }
  if (card.link == LinkLayer::iwarp) {  // Only the connection manager makes it ready to send.
    return to == from || (from < to && to <= IBV_QPS_RTR) ? 0 : EINVAL;
  }
  const auto has = [mask](int field) { return (mask & field) != 0; };
  if ((has(IBV_QP_MAX_QP_RD_ATOMIC) && attr.max_rd_atomic > card.max_rd_atom) ||
      (has(IBV_QP_MAX_DEST_RD_ATOMIC) && attr.max_dest_rd_atomic > card.max_rd_atom) ||
      (has(IBV_QP_TIMEOUT) && attr.timeout > 31) ||
      (has(IBV_QP_MIN_RNR_TIMER) && attr.min_rnr_timer > 31) ||
      (has(IBV_QP_RETRY_CNT) && attr.retry_cnt > 7) ||
      (has(IBV_QP_RNR_RETRY) && attr.rnr_retry > 7) || (has(IBV_QP_PORT) && attr.port_num != 1)) {
    return EINVAL;
  }
  const auto allows = [&](const Transition& step) {
    return step.from == from && step.to == to && (mask & step.required) == step.required &&
           (mask & ~(step.required | step.optional | IBV_QP_STATE)) == 0;
  };
  return std::ranges::any_of(kTransitions, allows) ? 0 : EINVAL;
}

int QueuePair::modify(const ibv_qp_attr& attr, int mask) {
  const std::scoped_lock lock(lock_);
  ibv_qp_state from = record.state;
  if (const int error = check_transition(attr, mask); error != 0) {
    return error;
  }
  const auto set = [mask](int field, auto& target, const auto& value) {
    if ((mask & field) != 0) {
      target = value;
    }
  };
  set(IBV_QP_ACCESS_FLAGS, record.access, attr.qp_access_flags);
  set(IBV_QP_AV, path_, attr.ah_attr);
  set(IBV_QP_DEST_QPN, record.dest_qp_num, attr.dest_qp_num);
  set(IBV_QP_MAX_DEST_RD_ATOMIC, record.max_dest_rd_atomic, attr.max_dest_rd_atomic);
  set(IBV_QP_MAX_QP_RD_ATOMIC, record.max_rd_atomic, attr.max_rd_atomic);
  set(IBV_QP_MIN_RNR_TIMER, record.min_rnr_timer, attr.min_rnr_timer);
  set(IBV_QP_TIMEOUT, record.timeout, attr.timeout);
  set(IBV_QP_RETRY_CNT, record.retry_cnt, attr.retry_cnt);
  set(IBV_QP_RNR_RETRY, record.rnr_retry, attr.rnr_retry);
  if ((mask & IBV_QP_STATE) != 0) {
    state = attr.qp_state;
    if (state == IBV_QPS_ERR) {
      record.state = IBV_QPS_ERR;
      flush();
    } else {
      record.state.compare_exchange_strong(from, state);  // A peer may have failed it meanwhile.
    }
  }
  return 0;
}

void QueuePair::query(ibv_qp_attr& attr, ibv_qp_init_attr& init_attr) {
  const std::scoped_lock lock(lock_);
  attr = {.qp_state = record.state,
          .cur_qp_state = record.state,
          .dest_qp_num = record.dest_qp_num,
          .qp_access_flags = record.access,
          .cap = cap_,
          .ah_attr = path_,
          .max_rd_atomic = record.max_rd_atomic,
          .max_dest_rd_atomic = record.max_dest_rd_atomic,
          .min_rnr_timer = record.min_rnr_timer,
          .port_num = 1,
          .timeout = record.timeout,
          .retry_cnt = record.retry_cnt,
          .rnr_retry = record.rnr_retry};
  init_attr = {qp_context, send_cq, recv_cq, srq, cap_, qp_type, signals_all_ ? 1 : 0};
}

[[gnu::flatten]] int QueuePair::post_receive(ibv_recv_wr* wr, ibv_recv_wr** bad) {
  if (srq != nullptr || record.state == IBV_QPS_RESET) {
    *bad = wr;
    return EINVAL;
  }
  const int error = own_receives_->post(wr, bad);
  if (record.state == IBV_QPS_ERR) {
    const std::scoped_lock lock(lock_);
    flush();
  }
  return error;
}

void QueuePair::flush_if_failed() {
  if (record.state == IBV_QPS_ERR) {
    const std::scoped_lock lock(lock_);
    if (!flushed_) {
      flush();
    }
  }
}

void QueuePair::flush() {
  const bool first = !std::exchange(flushed_, true);
  if (first) {
    evict_visitor(process_.fabric, record);
  }
  CompletionQueue::of(recv_cq).flush_receives(*this);
  for (const Waiting& waiting : std::exchange(waiting_, {})) {
    complete(waiting.work, IBV_WC_WR_FLUSH_ERR);
  }
  if (first && srq != nullptr) {
    Context::of(context).raise(IBV_EVENT_QP_LAST_WQE_REACHED, qp_num);
  }
}

STANDIN_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const Context& context = Context::of(pd->context);
  ibv_qp_init_attr wanted = *qp_init_attr;
  if (const int error = negotiate(context, wanted); error != 0) {
    return null_with(error);
  }
  if (const int error = context.command("create_qp", 5); error != 0) {
    return null_with(error);
  }
  if (!context.process.pin(footprint_of_qp(wanted.cap))) {
    return null_with(ENOMEM);
  }
  QpRecord* record = context.process.fabric->qps.claim(context.process.index);
  if (record == nullptr) {
    context.process.unpin(footprint_of_qp(wanted.cap));
    return null_with(ENOMEM);
  }
  qp_init_attr->cap = wanted.cap;
  return new QueuePair(Domain::of(pd), wanted, *record);
}

STANDIN_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  const int error = Context::of(qp->context).command("modify_qp", 2);
  return errno = error != 0 ? error : QueuePair::of(qp).modify(*attr, attr_mask);
}

STANDIN_EXPORT int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*attr_mask*/,
                                ibv_qp_init_attr* init_attr) {
  QueuePair::of(qp).query(*attr, *init_attr);
  return Context::of(qp->context).command("query_qp", 1);
}

STANDIN_EXPORT int ibv_destroy_qp(ibv_qp* qp) {
  const int error = Context::of(qp->context).release("destroy_qp", 5);
  if (error == 0) {
    delete &QueuePair::of(qp);
  }
  return error;
}

}  // namespace rpcrdma::standin
