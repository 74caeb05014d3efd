#include "lib/fabric/soft/soft_endpoint.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "lib/fabric/arrival_batch.hpp"
#include "lib/fabric/faults.hpp"
#include "lib/fabric/zero_length_write.hpp"

namespace rpcrdma::fabric::soft {
namespace {

constexpr std::size_t kMaxPrivateData = 56;
constexpr std::uint32_t kMaxTransferSize = 1U << 30U;

/// A plain RPC server takes our request for an absurd record mark, and hangs up.
Fault explain_unanswered(Fault fault) {
  if (fault.reason != Reason::peer_closed && fault.reason != Reason::peer_reset) {
    return fault;
  }
  return {Reason::rejected, ECONNREFUSED,
          "the peer hung up on the iWARP handshake, as a plain TCP service would"};
}

}  // namespace

SoftEndpoint::Queues::Queues(SoftEndpoint& endpoint, std::shared_ptr<SoftDomain> domain,
                             QueueDepths limits)
    : depths(std::move(limits)),
      protection(std::move(domain)),
      sender(*endpoint.stream_, protection, sequencer),
      receiver(*endpoint.stream_, protection, sender,
               [&endpoint](ReceiveCompletion wc) { return endpoint.deliver(wc); }) {}

SoftEndpoint::SoftEndpoint(Scheduler& scheduler, std::unique_ptr<Stream> stream,
                           std::optional<MpaFrame> request)
    : stream_(std::move(stream)),
      request_(std::move(request)),
      state_(request_ ? State::routed : State::connecting),
      negotiated_(request_ ? allowed_by(*request_) : ConnectionParams{}),
      service_(scheduler, [this] { service(); }),
      mpa_timer_(scheduler) {
  stream_->observe(*this);
}

std::unique_ptr<DetachedConnection> SoftEndpoint::detach() {
  auto detached = std::make_unique<DetachedIwarp>();
  detached->peer = peer();
  detached->stream = stream_->detach();
  detached->request = std::move(request_);
  state_ = State::closed;
  return detached;
}

const DeviceInfo& SoftEndpoint::device() const {
  static const DeviceInfo info{.name = "soft",
                               .max_queue_depth = 16384,
                               .max_send_sge = WorkRequest::kMaxSges,
                               .max_read_sge = WorkRequest::kMaxSges,
                               .max_transfer_size = kMaxTransferSize,
                               .max_ird = kMaxReadDepth,
                               .max_ord = kMaxReadDepth,
                               .has_memory_windows = true,
                               .has_send_with_invalidate = true};
  return info;
}

Result<std::shared_ptr<ProtectionDomain>, Fault> SoftEndpoint::create_domain() {
  return std::shared_ptr<ProtectionDomain>(std::make_shared<SoftDomain>());
}

bool SoftEndpoint::can_use(const ProtectionDomain& domain) const {
  return dynamic_cast<const SoftDomain*>(&domain) != nullptr;
}

Result<void, Fault> SoftEndpoint::open_queues(std::shared_ptr<ProtectionDomain> domain,
                                              QueueDepths depths) {
  if (queues_ || !domain || !can_use(*domain) ||
      std::max(depths.send, depths.receive) > device().max_queue_depth) {
    return misuse("cannot open queues of that depth in that domain");
  }
  queues_.emplace(*this, std::static_pointer_cast<SoftDomain>(std::move(domain)), depths);
  return {};
}

Result<void, Fault> SoftEndpoint::establish(const ConnectionParams& offer) {
  if (state_ != State::routed || !queues_ || offer.private_data.size() > kMaxPrivateData) {
    return misuse("cannot establish a connection in that state, or with that much private data");
  }
  offer_ = offer;
  if (request_) {
    offer_.ird = std::min(offer.ird, negotiated_.ird);
    offer_.ord = std::min(offer.ord, negotiated_.ord);
    negotiated_.ird = offer_.ird;
    negotiated_.ord = offer_.ord;
    queues_->sender.begin_with(encode(make_reply(*request_, offer_)));
    state_ = State::accepting;
  } else {
    queues_->sender.begin_with(encode(make_request(offer_)));
    state_ = State::requesting;
    mpa_timer_.start(kMpaTimeout, [this] {
      fail({{Reason::timeout, ETIMEDOUT,
             fmt::format("the port is open, but the iWARP handshake got no answer for {} s",
                         kMpaTimeout.count())}});
    });
  }
  service_.request();
  return {};
}

Result<MemoryWindow, Fault> SoftEndpoint::create_window() {
  if (!queues_) {
    return misuse("cannot create a window before the queues");
  }
  return queues_->protection.create_window();
}

int SoftEndpoint::post_receive(Sge sge) {
  if (!queues_ || state_ == State::closed) {
    return ENOTCONN;
  }
  if (queues_->receiver.posted() >= queues_->depths.receive) {
    return ENOMEM;
  }
  queues_->receiver.post(sge);
  return 0;
}

PostResult SoftEndpoint::post(std::span<const WorkRequest> chain) {
  PostResult outcome;
  for (const WorkRequest& wr : chain) {
    outcome.error = post_error_for(wr);
    if (outcome.error != 0) {
      break;
    }
    execute(wr);
    ++outcome.posted;
  }
  if (outcome.posted > 0) {
    // No callback may be made from here. A failure lasts, so service() meets it again.
    (void)queues_->sender.flush();
    service_.request();
  }
  return outcome;
}

std::optional<std::uint64_t> SoftEndpoint::bytes_moved() const {
  if (!queues_) {
    return 0;
  }
  const std::uint64_t taken = stream_->bytes_taken();
  return taken - std::min(taken, queues_->sender.response_bytes()) + queues_->receiver.bytes_read();
}

int SoftEndpoint::post_error_for(const WorkRequest& wr) const {
  if (state_ != State::established) {
    return ENOTCONN;
  }
  if (wr.num_sge > WorkRequest::kMaxSges || total_length(wr.sges()) > kMaxTransferSize) {
    return EINVAL;
  }
  const bool too_many_reads =
      wr.opcode == Opcode::rdma_read && queues_->sender.reads_in_flight() >= negotiated_.ord;
  return too_many_reads || queues_->sequencer.outstanding() >= queues_->depths.send ? ENOMEM : 0;
}

void SoftEndpoint::execute(const WorkRequest& wr) {
  const CompletionSequencer::WrIndex wr_index = queues_->sequencer.open();
  if (failed_wr_) {
    return;  // A Send must not advertise an rkey that failed to bind.
  }
  if (!is_mw_operation(wr.opcode)) {
    queues_->sender.submit(wr, wr_index);
    return;
  }
  // Binds and invalidates put nothing on the wire, so they run at once. Only their completions keep
  // the order of posting.
  const auto done = wr.opcode == Opcode::bind_mw ? queues_->protection.bind(wr)
                                                 : queues_->protection.invalidate(wr.window);
  if (done) {
    queues_->sequencer.finish(wr_index);
  } else {
    failed_wr_ = done.error();
  }
}

void SoftEndpoint::close(CloseMode mode) {
  const State before = std::exchange(state_, State::closed);
  service_.cancel();
  mpa_timer_.cancel();
  if (before == State::routed && request_) {
    std::vector<std::byte> rejection = encode(make_rejection(*request_));
    const iovec piece{rejection.data(), rejection.size()};
    (void)stream_->write({&piece, 1});
    mode = CloseMode::orderly;
  } else if (before == State::established && mode == CloseMode::orderly) {
    (void)queues_->sender.flush();
  }
  stream_->close(mode);
}

void SoftEndpoint::on_connected() {
  state_ = State::routed;
  observer_->on_routed();
}

void SoftEndpoint::on_readable() {
  if (state_ == State::requesting) {
    read_reply();
    return;
  }
  const auto received = queues_->receiver.receive();
  const ArrivalBatch batch;
  report_completions();
  if (!received) {
    fail(received.error());
  } else if (state_ == State::established && queues_->sender.has_output()) {
    service_.request();
  }
}

void SoftEndpoint::read_reply() {
  const auto reply = reply_reader_.read(*stream_);
  if (!reply) {
    fail({reply.error()});
    return;
  }
  if (!*reply) {
    return;
  }
  auto agreed = conclude(offer_, **reply);
  if (!agreed) {
    fail({agreed.error()});
    return;
  }
  negotiated_ = *std::move(agreed);
  queues_->sender.release();
  schedule_zero_write(kFirstZeroWriteDelay);
  start_exchange((*reply)->crc);
}

void SoftEndpoint::start_exchange(bool crc) {
  if (crc) {
    queues_->sender.enable_crc();
    queues_->receiver.enable_crc();
  }
  queues_->receiver.allow_reads(negotiated_.ird);
  state_ = State::established;
  observer_->on_established();
}

void SoftEndpoint::schedule_zero_write(Duration delay) {
  mpa_timer_.start(delay, [this, delay] {
    if (queues_->receiver.heard_from_peer()) {
      return;
    }
    if (delay * 2 <= kLastZeroWriteDelay) {
      schedule_zero_write(delay * 2);
    }
    queues_->sender.post_zero_write();
    service();
  });
}

void SoftEndpoint::service() {
  if (state_ == State::accepting) {
    start_exchange(request_->crc);
  }
  if (state_ == State::closed) {
    return;
  }
  service_.cancel();
  if (const auto flushed = queues_->sender.flush(); !flushed) {
    // If the stream broke, a Terminate that came first tells why.
    if (!flushed.error().cause && state_ == State::established) {
      on_readable();
    }
    fail(flushed.error());
    return;
  }
  stream_->want(true, queues_->sender.has_output());
  report_completions();
  if (failed_wr_) {
    fail({*failed_wr_, TerminateCause::local_failure});
  }
}

bool SoftEndpoint::deliver(ReceiveCompletion wc) {
  report_completions();
  if (state_ == State::established) {
    observer_->on_received(wc);
  }
  return state_ == State::established;
}

void SoftEndpoint::report_completions() {
  const std::size_t count = queues_->sequencer.collect();
  if (count > 0 && state_ == State::established) {
    observer_->on_completed(count);
  }
}

void SoftEndpoint::fail(Termination termination) {
  if (state_ == State::closed) {
    return;
  }
  if (state_ == State::requesting) {
    termination.fault = explain_unanswered(std::move(termination.fault));
  }
  if (termination.cause) {
    queues_->sender.terminate(*termination.cause);
  }
  // An abort may discard the Terminate, but it ensures that no call of ours arrives late.
  close(CloseMode::abort);
  observer_->on_failed(failed_wr_ ? *failed_wr_ : std::move(termination.fault));
}

}  // namespace rpcrdma::fabric::soft
