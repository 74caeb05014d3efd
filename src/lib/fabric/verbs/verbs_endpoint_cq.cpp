// Takes a VerbsEndpoint's completions, and finds the cause when its queue pair fails.

#include <cerrno>

#include "lib/fabric/faults.hpp"
#include "lib/fabric/verbs/diagnosis.hpp"
#include "lib/fabric/verbs/verbs_endpoint.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// How long a flush waits for the completion or event that explains it.
constexpr Duration kCauseTimeout = std::chrono::milliseconds(20);

/// rxe sets the kernel's value of IBV_WC_WITH_INV. In user space that bit is about checksums, which
/// a connected queue pair never reports.
constexpr unsigned kWithInvalidateOnRxe = 0x4;

bool is_receive(WrId id) { return id.kind == WrId::receive || id.kind == WrId::shared_receive; }

/// Whether our own device found fault with the WR, before anything was sent.
bool is_local_error(ibv_wc_status status) {
  return status == IBV_WC_LOC_QP_OP_ERR || status == IBV_WC_LOC_LEN_ERR ||
         status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_GENERAL_ERR;
}

bool is_remote_error(ibv_wc_status status) {
  return status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR ||
         status == IBV_WC_REM_OP_ERR;
}

}  // namespace

void VerbsEndpoint::on_completion(const ibv_wc& completion, const std::byte* shared_buffer) {
  const WrId id = WrId::from(completion.wr_id);
  if (id.kind != WrId::shared_receive && id.owner != queues_->owner()) {
    return;  // It is from an earlier pair with the same number.
  }
  if (completion.status != IBV_WC_SUCCESS) {
    on_bad_completion(completion);
    return;
  }
  if (state_ == State::flushed) {
    return;  // After a flush, an earlier WR of its queue may have been lost.
  }
  if (!is_receive(id)) {
    if (read_marks_ && id.posted_opcode() == Opcode::rdma_read && !id.is_empty &&
        !read_marks_->take_is_whole()) {
      fail({Reason::device_error, EIO,
            info_.name +
                " completed an RDMA Read without all of its data, as it may after lost packets"});
    } else if (const std::size_t count = queues_->retire(id); count > 0) {
      observer_->on_completed(count);
    }
    return;
  }
  if (id.kind == WrId::receive) {
    queues_->retire_receive();
  }
  const bool invalidated = (completion.wc_flags & (IBV_WC_WITH_INV | kWithInvalidateOnRxe)) != 0;
  const ReceiveCompletion received{completion.byte_len, invalidated,
                                   invalidated ? completion.invalidated_rkey : 0, shared_buffer};
  if (state_ != State::established) {
    keep_early(received);
    return;
  }
  if (nudge_timer_.armed()) {
    nudge_timer_.cancel();
  }
  is_in_batch_ = true;
  observer_->on_received(received);
}

void VerbsEndpoint::on_batch_end() {
  is_in_batch_ = false;
  if (const int number = state_ == State::established ? queues_->flush_receives() : 0;
      number != 0) {
    fail_unless_explained(explain_verb(number, "post a Receive", info_.name), Duration::zero());
  }
}

/// A pair that is ready to send raises no COMM_EST event. So if the last packet of the handshake is
/// lost, only this message shows that the peer is connected.
void VerbsEndpoint::keep_early(ReceiveCompletion completion) {
  if (early_receives_.size() == config_->depths.receive) {
    fail({Reason::protocol_error, EPROTO, "the peer sent more messages than it has credits"});
    return;
  }
  if (early_receives_.empty() && role_ == Role::incoming && !device_->is_iwarp()) {
    ::rdma_notify(&handshake_->id(), IBV_EVENT_COMM_EST);
  }
  EarlyReceive& early = early_receives_.emplace_back(EarlyReceive{completion});
  if (const std::byte* buffer = completion.shared_buffer) {
    early.message.assign(buffer, buffer + completion.length);
    early.message.emplace_back();  // Even an empty message needs an address.
  }
}

void VerbsEndpoint::on_bad_completion(const ibv_wc& completion) {
  const WrId id = WrId::from(completion.wr_id);
  const std::optional<Opcode> opcode =
      is_receive(id) ? std::nullopt : std::optional(id.posted_opcode());
  const ibv_wc_status status = completion.status;
  if (status != IBV_WC_WR_FLUSH_ERR) {
    Fault fault = explain_completion(status, opcode, info_.name);
    if (opcode == Opcode::rdma_write && id.is_empty &&
        (is_local_error(status) || is_remote_error(status))) {
      observer_->on_probe_refused();
    } else if (opcode == Opcode::send_with_invalidate && is_local_error(status)) {
      disable(Feature::send_with_invalidate, fault.detail);
    } else if (id.is_inline && is_local_error(status)) {
      disable(Feature::inline_send, fault.detail);
    }
    fail(std::move(fault));
  } else if (!is_polling()) {
    return;  // The connection manager will say why the handshake failed.
  } else if (info_.repeats_mw_operations && opcode && is_mw_operation(*opcode)) {
    // rxe reports a failed bind or invalidate as merely flushed, and gives no other cause.
    fail_unless_explained(explain_completion(IBV_WC_MW_BIND_ERR, opcode, info_.name),
                          kCauseTimeout);
  } else if (state_ != State::flushed) {
    fail_unless_explained(closed_by_peer(), kCauseTimeout);
  }
}

void VerbsEndpoint::on_disconnected() {
  drain();
  if (is_polling()) {
    device_->read_events();  // The peer may have left over an error that our device has seen.
    fail_unless_explained(closed_by_peer(), Duration::zero());
  } else {
    fail(closed_by_peer());
  }
}

void VerbsEndpoint::fail_unless_explained(Fault fault, Duration timeout) {
  state_ = State::flushed;
  cause_timer_.start(timeout, [this, fault = std::move(fault)] { fail_after_draining(fault); });
}

void VerbsEndpoint::drain() {
  if (is_polling()) {
    poller_->drain(queues_->completion_queue());
  }
}

/// Completions from before the failure are still delivered, and a completion in error is the more
/// precise cause.
void VerbsEndpoint::fail_after_draining(Fault fault) {
  drain();
  fail(std::move(fault));
}

void VerbsEndpoint::fail(Fault fault) {
  if (state_ != State::closed) {
    close(CloseMode::abort);
    observer_->on_failed(std::move(fault));
  }
}

}  // namespace rpcrdma::fabric::verbs
