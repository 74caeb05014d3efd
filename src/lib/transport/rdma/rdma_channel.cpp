#include "lib/transport/rdma/rdma_channel.hpp"

#include <algorithm>

#include "lib/transport/envelope.hpp"

namespace rpcrdma::transport {
namespace {

/// After memory for more credits was refused, the next request waits this long.
constexpr Duration kGrowthPause = std::chrono::seconds(1);

/// A connection that is closed to make way for a new one gives its memory back on the next turn.
constexpr Duration kTimeToMakeWay = std::chrono::milliseconds(1);

/// A body says which way it is going (RFC 8167 §4.1). Anything else is what this end mostly gets.
Direction direction_of(const DecodedMessage& decoded, Role role) {
  if (decoded.verdict == DecodedMessage::Verdict::sound) {
    if (decoded.header.kind == MessageKind::error) {
      return Direction::reply;
    }
    if (const std::optional<Envelope> envelope = read_envelope(decoded.body);
        envelope && decoded.header.kind == MessageKind::with_body) {
      return envelope->direction;
    }
  }
  return role == Role::server ? Direction::call : Direction::reply;
}

}  // namespace

RdmaChannel::RdmaChannel(Resources& resources, std::unique_ptr<fabric::Endpoint> endpoint,
                         Role role)
    : resources_(resources),
      tuning_(resources.settings().tuning),
      role_(role),
      next_turn_(resources.scheduler()),
      applicant_(resources.pool(), [this] { establish_when_admitted(); }),
      endpoint_(std::move(endpoint)) {
  endpoint_->observe(*this);
  if (role_ == Role::server) {
    // Not at once, so that a connection which is turned away costs no queues and no memory.
    next_turn_.start(resources.is_full() ? kTimeToMakeWay : Duration(),
                     [this] { set_up(resources_.zone_for_server(*endpoint_)); });
  }
}

// Until the endpoint is gone, the device may still be using the memory that the rest holds.
RdmaChannel::~RdmaChannel() { endpoint_.reset(); }

void RdmaChannel::on_routed() {
  on_device_tested_ = std::make_shared<Task>([this] { on_routed(); });
  const auto choice = resources_.methods().choose(*endpoint_, on_device_tested_);
  if (!choice) {
    return;
  }
  if (!*choice) {
    fail(choice->error());
    return;
  }
  exposure_ = **choice;
  set_up(resources_.zone_for_client(*endpoint_, exposure_->method));
}

void RdmaChannel::set_up(Result<std::shared_ptr<BufferPool::Zone>, Fault> zone) {
  if (!zone) {
    fail(zone.error());
    return;
  }
  zone_ = std::move(*zone);
  buffers_.emplace(*endpoint_, *zone_->domain(), tuning_.inline_size);
  const std::uint32_t deepest = std::max(endpoint_->device().max_queue_depth, 2U);
  send_queue_depth_ = std::min(tuning_.send_queue_depth, deepest);
  reverse_slots_.count = std::min(tuning_.reverse_slots, deepest / 2);
  forward_slots_.limit = std::min(tuning_.rdma_slots, deepest - reverse_slots_.count);
  establish_when_admitted();
}

void RdmaChannel::establish_when_admitted() {
  const std::uint32_t receives =
      std::min(tuning_.first_slots, forward_slots_.limit) + reverse_slots_.count;
  BufferPool::Admission admission = applicant_.reserve(buffers_->size_for(receives));
  if (const auto* fault = std::get_if<Fault>(&admission)) {
    fail(*fault);
  } else if (auto* reservation = std::get_if<BufferPool::Reservation>(&admission)) {
    if (const auto outcome = establish(receives, std::move(*reservation)); !outcome) {
      fail(outcome.error());
    }
  }
}

Result<void, Fault> RdmaChannel::establish(std::uint32_t receives,
                                           BufferPool::Reservation reservation) {
  const fabric::QueueDepths depths{.send = send_queue_depth_,
                                   .receive = forward_slots_.limit + reverse_slots_.count};
  if (auto opened = endpoint_->open_queues(zone_->domain(), depths); !opened) {
    return opened;
  }
  if (auto posted = buffers_->grow(receives, std::move(reservation)); !posted) {
    return posted;
  }
  return endpoint_->establish(offer());
}

fabric::Handshake RdmaChannel::offer() const {
  const fabric::DeviceInfo& device = endpoint_->device();
  // From a client, the flag promises that every key it will ever advertise is safe to invalidate.
  const bool invalidation = role_ == Role::client ? exposure_->method == MemoryRegistration::windows
                                                  : device.has_send_with_invalidate;
  fabric::Handshake offered{.private_data = encode_announcement(
                                {tuning_.inline_size, tuning_.inline_size, invalidation})};
  if (role_ == Role::client) {
    offered.inbound_reads = std::min(tuning_.read_depth, device.max_inbound_reads);
  } else {
    offered.outbound_reads = std::min(
        {tuning_.read_depth, device.max_outbound_reads, endpoint_->negotiated().outbound_reads});
  }
  return offered;
}

Terms RdmaChannel::agreed_terms() const {
  const fabric::Handshake& agreed = endpoint_->negotiated();
  const Announcement peer = decode_announcement(agreed.private_data);
  return {.send_threshold = std::min(tuning_.inline_size, peer.receive_size),
          .receive_threshold = std::min(tuning_.inline_size, peer.send_size),
          .read_depth = std::min(tuning_.read_depth, role_ == Role::client ? agreed.inbound_reads
                                                                           : agreed.outbound_reads),
          .may_invalidate_remotely = role_ == Role::server && peer.remote_invalidation &&
                                     endpoint_->device().has_send_with_invalidate};
}

void RdmaChannel::on_established() {
  Scheduler& scheduler = resources_.scheduler();
  const Terms terms = agreed_terms();
  queue_.emplace(scheduler, *endpoint_, *buffers_, waits_,
                 SendQueue::Limits{send_queue_depth_, terms.read_depth});
  link_.emplace(Link{*endpoint_, *queue_, resources_.pool(), *zone_, waits_, terms, relay_,
                     [this](Fault fault) { fail(std::move(fault)); }});
  Slots& forward = forward_slots_;
  Slots& reverse = reverse_slots_;
  requester_.emplace(scheduler, *link_, role_ == Role::client ? forward : reverse, exposure_);
  responder_.emplace(scheduler, *link_, resources_.shares(),
                     role_ == Role::client ? reverse : forward, role_);
  start_monitor();
  state_ = State::open;
  relay_.on_open();
}

void RdmaChannel::start_monitor() {
  const auto start = [this](PathMonitor::Mode mode, Duration timeout) {
    monitor_.emplace(resources_.scheduler(), *queue_, mode, timeout,
                     [this](Fault fault) { fail(std::move(fault)); });
  };
  if (endpoint_->device().write_proves_path) {
    start(PathMonitor::Mode::probe, resources_.settings().path.silence_timeout);
  } else if (role_ == Role::server) {
    start(PathMonitor::Mode::watch_for_stall, tuning_.stall_timeout);
  }
}

void RdmaChannel::on_received(fabric::Arrival arrival) {
  const Result<Buffer, Fault> message = buffers_->take_received(arrival.length);
  if (!message) {
    fail(message.error());
    return;
  }
  if (monitor_) {
    monitor_->heard_from_peer();
  }
  DecodedMessage decoded = decode_message(message->bytes());
  Buffer body = message->slice(message->size() - decoded.body.size(), decoded.body.size());
  if (decoded.verdict == DecodedMessage::Verdict::ignore) {
    return;
  }
  if (direction_of(decoded, role_) == Direction::call) {
    responder_->on_call(std::move(decoded), std::move(body));
  } else if (decoded.verdict == DecodedMessage::Verdict::sound) {
    requester_->on_reply(decoded.header, std::move(body), arrival);
  }
}

void RdmaChannel::send_reply(Ticket ticket, Message reply) {
  if (state_ == State::open) {
    responder_->reply(ticket, std::move(reply));
  }
}

void RdmaChannel::fail(Fault fault) {
  if (state_ == State::closed) {
    return;
  }
  if (fault.reason == Reason::registration && exposure_ && exposure_->has_fallback) {
    resources_.methods().note_failure(endpoint_->device().name, exposure_->method, fault);
  }
  close(fabric::CloseMode::abort);
  next_turn_.start({}, [this, cause = std::move(fault)] { relay_.on_closed(cause); });
}

void RdmaChannel::close(fabric::CloseMode mode) {
  next_turn_.cancel();
  on_device_tested_.reset();
  applicant_.leave_queue();
  relay_.muted = true;
  if (std::exchange(state_, State::closed) == State::open) {
    queue_->stop();
    requester_->stop();
    responder_->stop();
    if (monitor_) {
      monitor_->stop();
    }
  }
  endpoint_->close(mode);
}

ConnectionStatus RdmaChannel::status() const {
  ConnectionStatus status{.peer = endpoint_->peer(), .local = endpoint_->local()};
  if (link_) {
    status.device = endpoint_->device().name;
    status.memreg = to_string(exposure_ ? exposure_->method : MemoryRegistration::pool);
    status.slots = role_ == Role::client ? requester_->credits() : responder_->grant();
    status.read_depth = link_->terms.read_depth;
    status.inline_size = link_->terms.send_threshold;
    status.in_flight = requester_->in_flight() + responder_->in_flight();
    status.waits = waits_.status();
  }
  return status;
}

std::uint32_t RdmaChannel::ForwardSlots::available() const {
  const std::uint32_t receives = channel.buffers_->receives();
  return receives - std::min(receives, channel.reverse_slots_.count);
}

void RdmaChannel::ForwardSlots::want_more() {
  const std::uint32_t more = std::min(available(), limit - available());
  if (more == 0) {
    return;
  }
  const TimePoint now = channel.resources_.scheduler().now();
  if (now < next_try) {
    return;
  }
  MessageBuffers& buffers = *channel.buffers_;
  auto reservation = channel.resources_.pool().reserve_spare(buffers.size_for(more));
  if (!reservation) {
    next_try = now + kGrowthPause;
  } else if (const auto grown = buffers.grow(more, std::move(*reservation)); !grown) {
    // A device that refused a Receive would be handed a new block of memory at every try.
    const bool is_lasting = grown.error().reason == Reason::device_error;
    next_try = is_lasting ? TimePoint::max() : now + kGrowthPause;
  }
}

void RdmaChannel::Relay::on_open() {
  if (!muted) {
    target->on_open();
  }
}

void RdmaChannel::Relay::on_call(IncomingCall call) {
  if (!muted) {
    target->on_call(std::move(call));
  }
}

void RdmaChannel::Relay::on_reply(Xid xid, Result<Message> reply) {
  if (!muted) {
    target->on_reply(xid, std::move(reply));
  }
}

void RdmaChannel::Relay::on_undeliverable(Xid xid, const std::string& cause) {
  if (!muted) {
    target->on_undeliverable(xid, cause);
  }
}

}  // namespace rpcrdma::transport
