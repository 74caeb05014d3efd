#include "lib/transport/rdma/rdma_channel.hpp"

#include <algorithm>

#include "lib/transport/envelope.hpp"
#include "lib/transport/rdma/protocol/private_data.hpp"

namespace rpcrdma::transport {
namespace {

/// After memory for more credits was refused, the next request waits this long.
constexpr Duration kGrowthPause = std::chrono::seconds(1);

/// How often a new connection that finds no room looks again, while closed ones still hold some.
constexpr Duration kTimeToMakeWay = std::chrono::milliseconds(2);
constexpr int kMostWaitsForRoom = 100;

/// A card locks memory for each entry of a send queue, and rounds their number up to a power of
/// two. These hold the WRs of all a connection's send buffers, and the fabric's own one.
constexpr std::uint32_t kClientDepthOnCard = 127;
constexpr std::uint32_t kServerDepthOnCard = 63;

/// An inline RPC message gives its own direction (RFC 8167 §4.1). Anything else is taken for the
/// forward direction: a call at a server, and a reply at a client.
Direction direction_of(const DecodedMessage& decoded, Role role) {
  if (decoded.status == DecodedMessage::Status::valid) {
    if (decoded.header.proc == RdmaProc::RDMA_ERROR) {
      return Direction::reply;
    }
    if (const std::optional<Envelope> envelope = read_envelope(decoded.body);
        envelope && decoded.header.proc == RdmaProc::RDMA_MSG) {
      return envelope->direction;
    }
  }
  return role == Role::server ? Direction::call : Direction::reply;
}

}  // namespace

RdmaChannel::RdmaChannel(SharedResources& resources, std::unique_ptr<fabric::Endpoint> endpoint,
                         Role role)
    : resources_(resources),
      tuning_(resources.settings().tuning),
      role_(role),
      next_turn_(resources.scheduler()),
      waiter_(resources.pool(), [this] { establish_when_admitted(); }),
      endpoint_(std::move(endpoint)) {
  endpoint_->observe(*this);
  if (role_ == Role::server) {
    // Set-up is deferred, so that a connection which is turned away costs no queues and no memory.
    next_turn_.start({}, [this] { set_up(resources_.mr_pool_for_server(*endpoint_)); });
  }
}

// Until the endpoint is gone, the device may still be using the memory that the other members hold.
RdmaChannel::~RdmaChannel() {
  endpoint_.reset();
  resources_.closed_channels -= state_ == State::closed ? 1U : 0U;
}

void RdmaChannel::on_routed() {
  on_device_tested_ = std::make_shared<Task>([this] { on_routed(); });
  const auto choice = resources_.chooser().choose(*endpoint_, on_device_tested_);
  if (!choice) {
    return;
  }
  if (!*choice) {
    fail(choice->error());
    return;
  }
  registration_ = **choice;
  set_up(resources_.mr_pool_for_client(*endpoint_, registration_->method));
}

void RdmaChannel::set_up(Result<std::shared_ptr<BufferPool::MrPool>, Fault> mr_pool) {
  if (!mr_pool) {
    fail(mr_pool.error());
    return;
  }
  mr_pool_ = std::move(*mr_pool);
  const fabric::DeviceInfo& device = endpoint_->device();
  const bool is_server = role_ == Role::server;
  const auto shared = is_server ? resources_.receives_for(*endpoint_, mr_pool_) : nullptr;
  buffers_.emplace(*endpoint_, mr_pool_->domain(), tuning_.inline_size, shared);
  const std::uint32_t deepest = std::max(device.max_queue_depth, 2U);
  reverse_credits_.count = std::min(tuning_.reverse_credits, deepest / 2);
  forward_credits_.limit = std::min(tuning_.rdma_credits, deepest - reverse_credits_.count);
  depths_ = {.send = std::min(tuning_.send_queue_depth, deepest),
             .receive = forward_credits_.limit + reverse_credits_.count,
             .shared = shared ? shared->queue() : nullptr};
  if (mr_pool_->domain()->is_slow()) {
    depths_.send = std::min(depths_.send, is_server ? kServerDepthOnCard : kClientDepthOnCard);
    if (is_server) {
      resources_.chooser().test_for_server(*endpoint_, resources_.may_invalidate(device));
    } else if (registration_->method == MemoryRegistration::windows) {
      depths_.windows = forward_credits_.limit;
    }
  }
  establish_when_admitted();
}

void RdmaChannel::establish_when_admitted() {
  const std::uint32_t receives =
      std::min(tuning_.initial_credits, forward_credits_.limit) + reverse_credits_.count;
  const std::size_t size = buffers_->size_for(receives);
  const std::size_t queue_size = std::size_t{endpoint_->device().locked_bytes_per_wr} *
                                 (depths_.send + 1 + (depths_.shared ? 0 : depths_.receive / 4));
  resources_.note_connection_size(size, queue_size);
  BufferPool::ReserveResult admission = waiter_.reserve(size, queue_size);
  if (auto* reservation = std::get_if<BufferPool::Reservation>(&admission)) {
    establish(receives, std::move(*reservation));
  } else if (const auto* fault = std::get_if<Fault>(&admission)) {
    if (resources_.closed_channels > 0 && ++waits_for_room_ <= kMostWaitsForRoom) {
      next_turn_.start(kTimeToMakeWay, [this] { establish_when_admitted(); });
    } else {
      fail(*fault);
    }
  }
}

void RdmaChannel::establish(std::uint32_t receives, BufferPool::Reservation reservation) {
  const auto opened = endpoint_->open_queues(mr_pool_->domain(), depths_);
  depths_.shared.reset();
  if (!opened) {
    fail(opened.error());
    return;
  }
  buffers_->grow(receives, std::move(reservation), [this](const Result<void, Fault>& posted) {
    if (const auto begun = posted ? endpoint_->establish(offer()) : posted; !begun) {
      fail(begun.error());
    }
  });
}

fabric::ConnectionParams RdmaChannel::offer() const {
  const fabric::DeviceInfo& device = endpoint_->device();
  // From a client, the flag promises that every rkey it will ever advertise is safe to invalidate.
  const bool invalidation = role_ == Role::client
                                ? registration_->method == MemoryRegistration::windows
                                : resources_.may_invalidate(device);
  fabric::ConnectionParams offered{.private_data = encode_private_data(
                                       {tuning_.inline_size, tuning_.inline_size, invalidation})};
  if (role_ == Role::client) {
    offered.ird = std::min(tuning_.read_depth, device.max_ird);
  } else {
    offered.ord = std::min({tuning_.read_depth, device.max_ord, endpoint_->negotiated().ord});
  }
  return offered;
}

NegotiatedLimits RdmaChannel::negotiated_limits() const {
  const fabric::ConnectionParams& agreed = endpoint_->negotiated();
  const CmPrivateData peer = decode_private_data(agreed.private_data);
  return {
      .inline_send_threshold = std::min(tuning_.inline_size, peer.receive_size),
      .inline_receive_threshold = std::min(tuning_.inline_size, peer.send_size),
      .read_depth = std::min(tuning_.read_depth, role_ == Role::client ? agreed.ird : agreed.ord),
      .may_invalidate_remotely = role_ == Role::server && peer.remote_invalidation &&
                                 resources_.may_invalidate(endpoint_->device())};
}

void RdmaChannel::on_established() {
  Scheduler& scheduler = resources_.scheduler();
  const NegotiatedLimits negotiated = negotiated_limits();
  queue_.emplace(scheduler, *endpoint_, *buffers_, waits_,
                 SendQueue::Limits{depths_.send, negotiated.read_depth});
  context_.emplace(ChannelContext{*endpoint_, *queue_, resources_.pool(), *mr_pool_, waits_,
                                  negotiated, observer_,
                                  [this](Fault fault) { fail(std::move(fault)); }});
  CreditPool& forward = forward_credits_;
  CreditPool& reverse = reverse_credits_;
  requester_.emplace(scheduler, *context_, role_ == Role::client ? forward : reverse,
                     registration_);
  responder_.emplace(scheduler, *context_, resources_.quotas(),
                     role_ == Role::client ? reverse : forward, role_);
  start_monitor();
  state_ = State::open;
  observer_->on_open();
}

void RdmaChannel::start_monitor() {
  const auto start = [this](ProgressMonitor::Mode mode, Duration timeout) {
    monitor_.emplace(
        resources_.scheduler(), *queue_, mode, timeout,
        [this](Fault fault) { fail(std::move(fault)); },
        [this] { return observer_->on_probe_wanted(); });
  };
  const bool takes_probes = !resources_.refuses_probes(endpoint_->peer());
  if (endpoint_->device().write_proves_path && (takes_probes || role_ == Role::client)) {
    start(takes_probes ? ProgressMonitor::Mode::probe : ProgressMonitor::Mode::probe_by_call,
          resources_.settings().path.silence_timeout);
  } else if (role_ == Role::server) {
    start(ProgressMonitor::Mode::watch_for_stall, tuning_.stall_timeout);
  }
}

void RdmaChannel::on_received(fabric::ReceiveCompletion wc) {
  // Only the RPC message is copied out, so that no application can hold a credit's buffer.
  const DecodedMessage decoded = decode_message(buffers_->received(wc));
  const Direction direction = direction_of(decoded, role_);
  Buffer body = Buffer::copy_of(decoded.body);
  if (const Result<void, Fault> reposted = buffers_->repost(wc); !reposted) {
    fail(reposted.error());
    return;
  }
  if (monitor_) {
    monitor_->heard_from_peer();
  }
  if (decoded.status == DecodedMessage::Status::ignore) {
    return;
  }
  if (direction == Direction::call) {
    responder_->on_call(decoded, std::move(body));
  } else if (decoded.status == DecodedMessage::Status::valid) {
    requester_->on_reply(decoded.header, std::move(body), wc);
  }
}

void RdmaChannel::send_reply(RequestId request_id, RpcMessage&& reply) {
  if (state_ == State::open) {
    note_work();
    responder_->reply(request_id, std::move(reply));
  }
}

void RdmaChannel::fail(Fault fault) {
  if (state_ == State::closed) {
    return;
  }
  if (fault.reason == Reason::registration && registration_ && registration_->has_fallback) {
    resources_.chooser().note_failure(endpoint_->device().name, registration_->method, fault);
  }
  close(fabric::CloseMode::abort);
  next_turn_.start({}, [this, cause = std::move(fault)] { observer_->on_closed(cause); });
}

void RdmaChannel::on_verb_disabled(std::string_view verb, const std::string& cause) {
  resources_.chooser().note_disabled(endpoint_->device().name, verb, cause);
}

void RdmaChannel::close(fabric::CloseMode mode) {
  next_turn_.cancel();
  on_device_tested_.reset();
  waiter_.leave_queue();
  if (buffers_) {
    buffers_->stop_growing();
  }
  resources_.closed_channels += state_ != State::closed ? 1U : 0U;
  if (std::exchange(state_, State::closed) == State::open) {
    if (mode == fabric::CloseMode::orderly) {
      queue_->flush();
    }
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
  if (context_) {
    status.device = endpoint_->device().name;
    status.memreg = to_string(registration_ ? registration_->method : MemoryRegistration::pool);
    status.slots = role_ == Role::client ? requester_->credits() : responder_->credit_grant();
    status.read_depth = context_->negotiated.read_depth;
    status.inline_size = context_->negotiated.inline_send_threshold;
    status.in_flight = requester_->in_flight() + responder_->in_flight();
    status.waits = waits_.status();
    endpoint_->describe(status);
  }
  return status;
}

std::uint32_t RdmaChannel::ForwardCredits::available() const {
  const std::uint32_t receives = channel.buffers_->receives();
  return receives - std::min(receives, channel.reverse_credits_.count);
}

void RdmaChannel::ForwardCredits::grow() {
  const std::uint32_t more = std::min(available(), limit - available());
  if (more == 0 || channel.buffers_->is_growing()) {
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
    return;
  }
  buffers.grow(more, std::move(*reservation), [this, now](const Result<void, Fault>& grown) {
    if (!grown) {
      // A device that refused a Receive would be handed a new block of memory at every try.
      const bool is_lasting = grown.error().reason == Reason::device_error;
      next_try = is_lasting ? TimePoint::max() : now + kGrowthPause;
    } else if (channel.role_ == Role::client && channel.mr_pool_->domain()->is_slow()) {
      channel.observer_->on_credits();
    }
  });
}

}  // namespace rpcrdma::transport
