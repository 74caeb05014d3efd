#include "standin/device/visit.hpp"

#include "standin/device/completion_queue.hpp"
#include "standin/device/receive_queue.hpp"

namespace rpcrdma::standin {
namespace {

std::uint64_t visitor_name(const Process& process) {
  __attribute__((tls_model("initial-exec"))) thread_local std::uint64_t name = 0;
  if (name >> 32U != process.index) {
    name = std::uint64_t{process.index} << 32U | static_cast<std::uint32_t>(::gettid());
  }
  return name;
}

}  // namespace

Visit::Visit(Process& process, QpRecord& qp)
    : process_(process), fabric_(process.fabric), qp_(qp), peer_(fabric_->qps[qp.dest_qp_num]) {
  std::uint64_t nobody = 0;
  entered_ = peer_.qp_num == qp_.dest_qp_num &&
             peer_.visitor.compare_exchange_strong(nobody, visitor_name(process));
}

Visit::~Visit() {
  if (delivered_) {
    CompletionQueue::announce(fabric_, peer_);
  }
  if (entered_) {
    peer_.visitor.store(0, std::memory_order_release);
  }
}

bool Visit::is_answered() const {
  const ibv_qp_state state = peer_.state;
  return entered_ && (state == IBV_QPS_RTS || state == IBV_QPS_RTR) &&
         peer_.qp_num == qp_.dest_qp_num && peer_.dest_qp_num == qp_.qp_num &&
         fabric_.carries(qp_.device, peer_.device);
}

bool Visit::gather(const Work& work, unsigned access) {
  local_count_ = 0;
  for (const ibv_sge& entry : work.entries) {
    if (entry.length > 0) {
      void* memory = work.is_inline ? reinterpret_cast<void*>(entry.addr)
                                    : local_memory(fabric_, entry, qp_.domain, access);
      if (memory == nullptr) {
        return false;
      }
      local_[local_count_++] = {memory, entry.length};
    }
  }
  return true;
}

Outcome Visit::perform(const Work& work) {
  const CardProfile& card = process_.settings.card;
  if (work.opcode == IBV_WR_BIND_MW) {
    return {bind_window(process_, qp_, work.binding) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR};
  }
  if (work.opcode == IBV_WR_LOCAL_INV) {
    return {invalidate_locally(process_, qp_, work.rkey) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR};
  }
  const bool reads = work.opcode == IBV_WR_RDMA_READ;
  const bool sends = !reads && work.opcode != IBV_WR_RDMA_WRITE;
  if ((work.opcode == IBV_WR_SEND_WITH_INV && card.fails_send_with_invalidate) ||
      (reads && qp_.max_rd_atomic == 0)) {
    return {IBV_WC_LOC_QP_OP_ERR};
  }
  if (work.length > (sends ? kMaxSend : kMaxMessage)) {
    return {IBV_WC_LOC_LEN_ERR};
  }
  // On iWARP the answer to a Read arrives as a Write.
  const unsigned sink =
      card.link == LinkLayer::iwarp ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_LOCAL_WRITE;
  if (!gather(work, reads ? sink : 0)) {
    return {IBV_WC_LOC_PROT_ERR};
  }
  if (!is_answered()) {
    return {.delay = Delay::no_answer};
  }
  if (!std::exchange(peer_.has_had_a_packet, true) && peer_.state == IBV_QPS_RTR) {
    fabric_.ring(peer_.async_events, async_token(IBV_EVENT_COMM_EST, peer_.qp_num));
  }
  return sends ? send(work) : transfer(work);
}

Outcome Visit::refuse(ibv_wc_status status, ibv_event_type event) {
  fabric_.ring(peer_.async_events, async_token(event, peer_.qp_num));
  fabric_.fail(peer_);
  return {status};
}

Outcome Visit::send(const Work& work) {
  Message* message = reserve_message(fabric_, peer_, work.length);
  if (message == nullptr) {
    return {.delay = Delay::inbox_full};
  }
  ReceiveQueueRecord& receives = fabric_->receive_queues[peer_.receive_queue];
  if (!claim_receive(receives)) {
    qp_.counters.bump(Counter::rnr_naks);
    return process_.settings.card.link == LinkLayer::iwarp
               ? refuse(IBV_WC_REM_OP_ERR, IBV_EVENT_QP_FATAL)
               : Outcome{.delay = Delay::no_receive, .rnr_timer = peer_.min_rnr_timer};
  }
  const bool invalidates = work.opcode == IBV_WR_SEND_WITH_INV;
  if (invalidates && !invalidate_remotely(fabric_, peer_, work.rkey)) {
    --receives.claimed;
    return refuse(IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
  }
  *message = {static_cast<std::uint32_t>(work.length), invalidates ? work.rkey : 0};
  std::byte* next = message->bytes();
  for (const iovec& piece : std::span(local_).first(local_count_)) {
    std::memcpy(next, piece.iov_base, piece.iov_len);
    next += piece.iov_len;
  }
  publish_message(peer_, *message);
  delivered_ = true;
  // The receiver's poll finds any message that is too long. The sender knows only of the longest.
  if (work.length > receives.longest) {
    fabric_.fail(peer_);
    return {IBV_WC_REM_INV_REQ_ERR};
  }
  return {};
}

Outcome Visit::transfer(const Work& work) {
  const bool reads = work.opcode == IBV_WR_RDMA_READ;
  const unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  const DeviceRecord& device = fabric_->devices[peer_.device];
  if (reads && peer_.max_dest_rd_atomic == 0) {
    return refuse(IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
  }
  if ((peer_.access & access) == 0 || (work.rkey == 0 && device.refuses_key_zero) ||
      (work.length == 0 && !reads && device.refuses_zero_length_writes)) {
    return refuse(IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
  }
  if (!fabric_.is_alive(peer_.owner)) {
    return {.delay = Delay::no_answer};
  }
  if (work.length == 0) {
    return {};
  }
  KeyRecord& key = record_of_key(fabric_, work.rkey);
  const ibv_sge range{work.remote_address, static_cast<std::uint32_t>(work.length), work.rkey};
  Outcome outcome;
  // The copy is declared before anything is checked: see evict_visitor().
  peer_.visited_key = work.rkey;
  ++key.copies;
  do {
    std::atomic_ref(peer_.visited_range.iov_len) = work.length;
    const std::uintptr_t remote = translate(key, range, peer_.domain, access);
    if (!is_answered()) {
      outcome = {.delay = Delay::no_answer};
    } else if (remote == 0 || (key.is_window && key.qp_num != peer_.qp_num)) {
      outcome = {IBV_WC_REM_ACCESS_ERR};
    } else {
      outcome = copy(work, remote);
    }
  } while (outcome.status != IBV_WC_SUCCESS && std::atomic_ref(peer_.visited_range.iov_len) == 0);
  --key.copies;
  peer_.visited_key = 0;
  return outcome.status == IBV_WC_SUCCESS ? outcome
                                          : refuse(outcome.status, IBV_EVENT_QP_ACCESS_ERR);
}

Outcome Visit::copy(const Work& work, std::uintptr_t remote) {
  const bool reads = work.opcode == IBV_WR_RDMA_READ;
  auto* next = reinterpret_cast<std::byte*>(remote);
  if (peer_.owner == process_.index) {
    for (const iovec& piece : std::span(local_).first(local_count_)) {
      std::memmove(reads ? piece.iov_base : next, reads ? next : piece.iov_base, piece.iov_len);
      next += piece.iov_len;
    }
    return {};
  }
  peer_.visited_range.iov_base = next;
  const pid_t pid = fabric_->processes[peer_.owner].pid;
  const ssize_t copied = (reads ? ::process_vm_readv : ::process_vm_writev)(
      pid, local_.data(), local_count_, &peer_.visited_range, 1, 0);
  if (copied < 0 && errno == ESRCH) {
    return {.delay = Delay::no_answer};
  }
  if (copied < 0 && errno == EPERM) {
    give_up("a Read or Write needs the right to trace process " + std::to_string(pid));
  }
  return {copied == static_cast<ssize_t>(work.length) ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR};
}

}  // namespace rpcrdma::standin
