#include "lib/fabric/soft/soft_endpoint.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "lib/fabric/zero_length_write.hpp"

namespace rpcrdma::fabric::soft {
namespace {

constexpr std::size_t kMaxPrivateData = 56;

Fault misuse(const char* detail) { return {Reason::local_error, EINVAL, detail}; }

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
    : depths(limits),
      protection(std::move(domain)),
      sender(*endpoint.stream_, protection, ledger),
      receiver(*endpoint.stream_, protection, sender,
               [&endpoint](Arrival arrival) { return endpoint.deliver(arrival); }) {}

SoftEndpoint::SoftEndpoint(Scheduler& scheduler, std::unique_ptr<Stream> stream,
                           std::optional<SetupFrame> request)
    : stream_(std::move(stream)),
      request_(std::move(request)),
      state_(request_ ? State::routed : State::connecting),
      negotiated_(request_ ? allowed_by(*request_) : Handshake{}),
      service_timer_(scheduler),
      setup_timer_(scheduler) {
  stream_->observe(*this);
}

const DeviceInfo& SoftEndpoint::device() const {
  static const DeviceInfo info{.name = "soft",
                               .max_queue_depth = 16384,
                               .max_write_segments = Work::kMaxSegments,
                               .max_read_segments = Work::kMaxSegments,
                               .max_transfer_size = 1U << 30U,
                               .max_inbound_reads = kMaxReadDepth,
                               .max_outbound_reads = kMaxReadDepth,
                               .has_windows = true,
                               .has_send_with_invalidate = true};
  return info;
}

Result<std::shared_ptr<Domain>, Fault> SoftEndpoint::create_domain() {
  return std::shared_ptr<Domain>(std::make_shared<SoftDomain>());
}

bool SoftEndpoint::can_use(const Domain& domain) const {
  return dynamic_cast<const SoftDomain*>(&domain) != nullptr;
}

Result<void, Fault> SoftEndpoint::open_queues(std::shared_ptr<Domain> domain, QueueDepths depths) {
  if (queues_ || !domain || !can_use(*domain) ||
      std::max(depths.send, depths.receive) > device().max_queue_depth) {
    return misuse("cannot open queues of that depth in that domain");
  }
  queues_.emplace(*this, std::static_pointer_cast<SoftDomain>(std::move(domain)), depths);
  return {};
}

Result<void, Fault> SoftEndpoint::establish(const Handshake& offer) {
  if (state_ != State::routed || !queues_ || offer.private_data.size() > kMaxPrivateData) {
    return misuse("cannot establish a connection in that state, or with that much private data");
  }
  offer_ = offer;
  if (request_) {
    offer_.inbound_reads = std::min(offer.inbound_reads, negotiated_.inbound_reads);
    offer_.outbound_reads = std::min(offer.outbound_reads, negotiated_.outbound_reads);
    negotiated_.inbound_reads = offer_.inbound_reads;
    negotiated_.outbound_reads = offer_.outbound_reads;
    queues_->sender.begin_with(encode(make_reply(*request_, offer_)));
    state_ = State::accepting;
  } else {
    queues_->sender.begin_with(encode(make_request(offer_)));
    state_ = State::requesting;
    setup_timer_.start(kSetupPatience, [this] {
      fail({{Reason::timeout, ETIMEDOUT,
             fmt::format("the port is open, but the iWARP handshake got no answer for {} s",
                         kSetupPatience.count())}});
    });
  }
  schedule_service();
  return {};
}

Result<Window, Fault> SoftEndpoint::create_window() {
  if (!queues_) {
    return misuse("cannot create a window before the queues");
  }
  return queues_->protection.create_window();
}

int SoftEndpoint::post_receive(LocalSegment segment) {
  if (!queues_ || state_ == State::closed) {
    return ENOTCONN;
  }
  if (queues_->receiver.posted() >= queues_->depths.receive) {
    return ENOMEM;
  }
  queues_->receiver.post(segment);
  return 0;
}

PostOutcome SoftEndpoint::post(std::span<const Work> chain) {
  PostOutcome outcome;
  for (const Work& work : chain) {
    outcome.error = refusal_of(work);
    if (outcome.error != 0) {
      break;
    }
    execute(work);
    ++outcome.posted;
  }
  if (outcome.posted > 0) {
    schedule_service();
  }
  return outcome;
}

std::optional<std::uint64_t> SoftEndpoint::bytes_moved() const {
  if (!queues_) {
    return 0;
  }
  const std::uint64_t taken = stream_->bytes_taken();
  return taken - std::min(taken, queues_->sender.bytes_answered()) + queues_->receiver.bytes_read();
}

int SoftEndpoint::refusal_of(const Work& work) const {
  if (state_ != State::established) {
    return ENOTCONN;
  }
  if (work.local_count > Work::kMaxSegments ||
      total_length(extents_of(work.segments())) > device().max_transfer_size) {
    return EINVAL;
  }
  const bool too_many_reads = work.opcode == Opcode::read &&
                              queues_->sender.reads_in_flight() >= negotiated_.outbound_reads;
  return too_many_reads || queues_->ledger.outstanding() >= queues_->depths.send ? ENOMEM : 0;
}

void SoftEndpoint::execute(const Work& work) {
  const WorkLedger::Ticket ticket = queues_->ledger.open();
  if (failed_work_) {
    return;  // A Send must not advertise a key that failed to bind.
  }
  if (!is_window_work(work.opcode)) {
    queues_->sender.submit(work, ticket);
    return;
  }
  // These touch no wire, so they need not wait their turn. Only their completions do.
  const auto done = work.opcode == Opcode::bind ? queues_->protection.bind(work)
                                                : queues_->protection.invalidate(work.window);
  if (done) {
    queues_->ledger.finish(ticket);
  } else {
    failed_work_ = done.error();
  }
}

void SoftEndpoint::close(CloseMode mode) {
  const State before = std::exchange(state_, State::closed);
  service_timer_.cancel();
  setup_timer_.cancel();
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
  report_completions();
  if (!received) {
    fail(received.error());
  } else if (state_ == State::established && queues_->sender.has_output()) {
    schedule_service();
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
  nudge_after(kFirstNudge);
  start_exchange((*reply)->crc);
}

void SoftEndpoint::start_exchange(bool crc) {
  if (crc) {
    queues_->sender.enable_crc();
    queues_->receiver.enable_crc();
  }
  queues_->receiver.allow_reads(negotiated_.inbound_reads);
  state_ = State::established;
  observer_->on_established();
}

void SoftEndpoint::nudge_after(Duration delay) {
  setup_timer_.start(delay, [this, delay] {
    if (queues_->receiver.heard_from_peer()) {
      return;
    }
    if (delay * 2 <= kLastNudge) {
      nudge_after(delay * 2);
    }
    queues_->sender.nudge();
    service();
  });
}

void SoftEndpoint::schedule_service() {
  if (!service_timer_.armed()) {
    service_timer_.start(Duration::zero(), [this] { service(); });
  }
}

void SoftEndpoint::service() {
  if (state_ == State::accepting) {
    start_exchange(request_->crc);
  }
  if (state_ == State::closed) {
    return;
  }
  service_timer_.cancel();
  if (const auto flushed = queues_->sender.flush(); !flushed) {
    // If the stream broke, a Terminate that came first tells why.
    if (!flushed.error().violation && state_ == State::established) {
      on_readable();
    }
    fail(flushed.error());
    return;
  }
  stream_->want(true, queues_->sender.has_output());
  report_completions();
  if (failed_work_) {
    fail({*failed_work_, Violation::local_failure});
  }
}

bool SoftEndpoint::deliver(Arrival arrival) {
  report_completions();
  if (state_ == State::established) {
    observer_->on_received(arrival);
  }
  return state_ == State::established;
}

void SoftEndpoint::report_completions() {
  const std::size_t count = queues_->ledger.collect();
  if (count > 0 && state_ == State::established) {
    observer_->on_completed(count);
  }
}

void SoftEndpoint::fail(Breach breach) {
  if (state_ == State::closed) {
    return;
  }
  if (state_ == State::requesting) {
    breach.fault = explain_unanswered(std::move(breach.fault));
  }
  if (breach.violation) {
    queues_->sender.terminate(*breach.violation);
  }
  // An abort may cost the peer its Terminate, but no call of ours can then arrive late.
  close(CloseMode::abort);
  observer_->on_failed(failed_work_ ? *failed_work_ : std::move(breach.fault));
}

}  // namespace rpcrdma::fabric::soft
