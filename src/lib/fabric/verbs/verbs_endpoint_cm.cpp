// The connection manager's side of a VerbsEndpoint: connecting, accepting and disconnecting.

#include <algorithm>
#include <cerrno>

#include "lib/fabric/faults.hpp"
#include "lib/fabric/verbs/cm/source_port.hpp"
#include "lib/fabric/verbs/diagnosis.hpp"
#include "lib/fabric/verbs/verbs_endpoint.hpp"
#include "lib/fabric/zero_length_write.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

using Lane = Commands::Lane;

constexpr std::size_t kMaxPrivateData = 56;

Address address_of(const sockaddr* address) {
  return Address::from_sockaddr(*address).value_or(Address());
}

void limit_depths(ConnectionParams& handshake, std::uint32_t inbound, std::uint32_t outbound) {
  handshake.ird = std::min(handshake.ird, inbound);
  handshake.ord = std::min(handshake.ord, outbound);
}

}  // namespace

Result<std::unique_ptr<Endpoint>, Fault> VerbsEndpoint::connect(EventRouter& router,
                                                                const Address& peer,
                                                                const PathOptions& options) {
  auto id = router.create_id(options);
  if (!id) {
    return id.error();
  }
  if (peer.is_loopback()) {
    return loopback_fault();
  }
  std::unique_ptr<VerbsEndpoint> self(
      new VerbsEndpoint(router, *std::move(id), Role::outgoing, options));
  rdma_cm_id& handle = self->handshake_->id();
  self->peer_ = peer;
  if (options.reserved_port) {
    prefer_reserved_port(handle, peer);
  }
  sockaddr_storage target{};
  peer.to_sockaddr(target);
  if (::rdma_resolve_addr(&handle, nullptr, reinterpret_cast<sockaddr*>(&target),
                          kResolveMilliseconds) != 0) {
    return explain_connect(errno);
  }
  return std::unique_ptr<Endpoint>(std::move(self));
}

std::unique_ptr<Endpoint> VerbsEndpoint::answer(EventRouter& router, CmEvent request,
                                                std::shared_ptr<Device> device,
                                                const PathOptions& options) {
  std::unique_ptr<VerbsEndpoint> self(
      new VerbsEndpoint(router, std::move(request.request_id), Role::incoming, options));
  rdma_cm_id& handle = self->handshake_->id();
  self->state_ = State::routed;
  self->peer_ = address_of(::rdma_get_peer_addr(&handle));
  if (!self->adopt_device(std::move(device))) {
    return nullptr;
  }
  self->negotiated_ = std::move(request.handshake);
  limit_depths(self->negotiated_, self->info_.max_ird, self->info_.max_ord);
  return self;
}

VerbsEndpoint::VerbsEndpoint(EventRouter& router, CmId id, Role role, const PathOptions& options)
    : router_(router),
      role_(role),
      options_(options),
      info_{.name = "the RDMA device"},
      handshake_(std::make_shared<Handshake>(std::move(id), role)),
      handler_id_(router.join(handshake_->id(), *this)),
      step_began_(router.loop().now()),
      cause_timer_(router.loop()),
      nudge_timer_(router.loop()) {}

std::unique_ptr<DetachedConnection> VerbsEndpoint::detach() {
  auto detached = std::make_unique<DetachedRequest>();
  detached->peer = peer_;
  detached->numa_node = device_->numa_node();
  detached->device = device_;
  detached->options = options_;
  detached->request.handshake = std::move(negotiated_);
  detached->request.request_id = std::exchange(handshake_, nullptr)->take_id();
  router_.leave(handler_id_);
  state_ = State::closed;
  return detached;
}

VerbsEndpoint::~VerbsEndpoint() {
  if (!handshake_) {
    return;  // It was detached.
  }
  close(CloseMode::abort);
  if (!is_released_) {
    handshake_->disconnect(close_mode_);
    handshake_->destroy_queues();
  }
  // The kernel destroys an id only once its last management packet has left.
  router_.commands()->run(Lane::unbounded,
                          [last = std::move(handshake_), config = std::move(config_)] {});
}

void VerbsEndpoint::run_step(Lane lane, Function<void(Handshake&, Report&)> step,
                             Function<void(Report&)> next) {
  const auto report = std::make_shared<Report>();
  router_.commands()->run(
      lane, [handshake = handshake_, report, run = std::move(step)] { run(*handshake, *report); },
      [this, alive = std::weak_ptr(self_), report, go_on = std::move(next)] {
        if (alive.expired() || state_ == State::closed) {
          return;
        }
        steps_.insert(steps_.end(), report->steps.begin(), report->steps.end());
        link_ = report->roce_version.empty() ? link_ : report->roce_version;
        if (report->fault) {
          if (report->lacks_shared_queue) {
            disable(Feature::shared_receive_queue, report->fault->detail);
          }
          fail(*report->fault);
        } else if (go_on) {
          go_on(*report);
        }
      });
}

/// Ends a step that is a wait for the network.
void VerbsEndpoint::note_step(const char* name) {
  const TimePoint now = router_.loop().now();
  steps_.push_back({name, now - std::exchange(step_began_, now)});
}

Result<void, Fault> VerbsEndpoint::adopt_device(std::shared_ptr<Device> device) {
  const rdma_cm_id& id = handshake_->id();
  if (const auto attached = router_.attach(handler_id_, device); !attached) {
    return attached.error();
  }
  device_ = std::move(device);
  local_ = address_of(&id.route.addr.src_addr);
  info_ = device_->describe(id.port_num);
  link_ = device_->link_of(id.port_num);
  gid_ = device_->is_iwarp() ? "" : text_of(id.route.addr.addr.ibaddr.sgid);
  return {};
}

void VerbsEndpoint::resolve_route() {
  note_step("resolve_address");
  if (handshake_->id().verbs == nullptr) {
    fail(explain_connect(ENODEV));
    return;
  }
  run_step(
      Lane::unbounded,
      [silence = options_.silence_timeout](Handshake& handshake, Report& report) {
        handshake.resolve_route(silence, report);
      },
      [this](Report& report) {
        if (const auto adopted = adopt_device(std::move(report.device)); !adopted) {
          fail(adopted.error());
        } else {
          finish_routing();
        }
      });
}

/// The event that announces the route may come before or after the end of its command.
void VerbsEndpoint::finish_routing() {
  if (has_route_ && device_) {
    note_step("resolve_route");
    state_ = State::routed;
    observer_->on_routed();
  }
}

Result<void, Fault> VerbsEndpoint::establish(const ConnectionParams& offer) {
  if (state_ != State::routed || !config_ || offer.private_data.size() > kMaxPrivateData) {
    return misuse("cannot establish a connection in that state, or with that much private data");
  }
  offer_ = offer;
  limit_depths(offer_, info_.max_ird, info_.max_ord);
  if (role_ == Role::incoming) {
    limit_depths(offer_, negotiated_.ird, negotiated_.ord);
  } else if (!Handshake::may_connect()) {
    return Fault{Reason::timeout, ETIMEDOUT, "too many earlier attempts are still unanswered"};
  }
  // On iWARP the address is that of a real TCP connection.
  if (role_ == Role::outgoing || device_->is_iwarp()) {
    create_queues();
  } else {
    auto check =
        AddressCheck::begin(router_, handshake_->id(), [this](const Result<void, Fault>& fit) {
          address_check_.reset();
          fit ? create_queues() : fail(fit.error());
        });
    if (!check) {
      return check.error();
    }
    address_check_ = *std::move(check);
  }
  negotiated_.ird = offer_.ird;
  negotiated_.ord = offer_.ord;
  state_ = State::preparing;
  return {};
}

void VerbsEndpoint::create_queues() {
  run_step(
      Lane::continuation,
      [config = *config_](Handshake& handshake, Report& report) {
        handshake.create_queues(config, report);
      },
      [this](Report&) { on_queues_created(); });
}

void VerbsEndpoint::on_queues_created() {
  queues_ = handshake_->queues();
  poller_->join(queues_->handle()->qp_num, *this, config_->shared);
  if (config_->shared) {
    config_->shared->flush();
  }
  int number = poller_->is_broken() ? EIO : 0;
  for (const Sge& buffer : std::exchange(unposted_receives_, {})) {
    number = number != 0 ? number : queues_->add_receive(buffer);
  }
  if (number = number != 0 ? number : queues_->flush_receives(); number != 0) {
    fail(explain_verb(number, "post a Receive", info_.name));
    return;
  }
  state_ = State::handshaking;
  step_began_ = router_.loop().now();
  const bool connects = role_ == Role::outgoing;
  run_step(
      connects && device_->is_iwarp() ? Lane::own_thread : Lane::continuation,
      [connects, offer = offer_](Handshake& handshake, Report& report) {
        connects ? handshake.connect(offer, report) : handshake.accept(offer, report);
      },
      [this](Report&) {
        has_offered_ = true;
        finish_handshake();
      });
}

void VerbsEndpoint::on_cm_event(CmEvent event) {
  if (state_ == State::handshaking) {
    handshake_->note_outcome();
  }
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      resolve_route();
      break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      has_route_ = true;
      finish_routing();
      break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      adopt_answer(std::move(event.handshake));
      run_step(
          Lane::continuation,
          [](Handshake& handshake, Report& report) { handshake.finish_connect(report); },
          [this](Report&) {
            is_peer_ready_ = true;
            finish_handshake();
          });
      break;
    case RDMA_CM_EVENT_ESTABLISHED:
      if (state_ == State::handshaking) {
        role_ == Role::outgoing ? adopt_answer(std::move(event.handshake)) : note_step("handshake");
        is_peer_ready_ = true;
        finish_handshake();
      }
      break;
    case RDMA_CM_EVENT_DISCONNECTED:
      on_disconnected();
      break;
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
      break;
    default:
      // What on an iWARP card means that nothing listens is on siw the peer's rejection.
      if (event.status == -ECONNRESET && event.type == RDMA_CM_EVENT_REJECTED && device_ &&
          device_->is_soft_iwarp()) {
        event.status = -ECONNREFUSED;
      }
      fail_after_draining(role_ == Role::incoming && event.type == RDMA_CM_EVENT_REJECTED
                              ? attempt_given_up()
                              : explain_event(event.type, event.status, info_.name));
  }
}

void VerbsEndpoint::on_device_event(DeviceEvent event) {
  if (event.type == IBV_EVENT_PORT_ERR) {
    if (state_ == State::established && event.port == handshake_->id().port_num) {
      observer_->on_port_down();
    }
  } else if (event.type != IBV_EVENT_COMM_EST) {
    fail_after_draining(explain_async(event.type, info_.name));
  } else if (state_ == State::handshaking && role_ == Role::incoming) {
    // Data overtook the last message of the handshake, or that message was lost.
    ::rdma_notify(&handshake_->id(), IBV_EVENT_COMM_EST);
  }
}

void VerbsEndpoint::adopt_answer(ConnectionParams answer) {
  note_step("handshake");
  // iWARP drivers disagree on whose point of view this event takes.
  if (device_->is_iwarp() && (answer.ird > negotiated_.ird || answer.ord > negotiated_.ord)) {
    std::swap(answer.ird, answer.ord);
  }
  limit_depths(answer, negotiated_.ird, negotiated_.ord);
  negotiated_ = std::move(answer);
  local_ = address_of(::rdma_get_local_addr(&handshake_->id()));
}

/// The peer's answer may come before or after the end of the command that asked for it.
void VerbsEndpoint::finish_handshake() {
  if (!has_offered_ || !is_peer_ready_) {
    return;
  }
  state_ = State::established;
  if (role_ == Role::outgoing && device_->is_iwarp() && early_receives_.empty()) {
    schedule_nudge(kFirstZeroWriteDelay);
  }
  observer_->on_established();
  for (EarlyReceive& early : std::exchange(early_receives_, {})) {
    if (state_ == State::established) {
      early.completion.shared_buffer = early.message.empty() ? nullptr : early.message.data();
      observer_->on_received(early.completion);
    }
  }
}

void VerbsEndpoint::close(CloseMode mode) {
  const State before = std::exchange(state_, State::closed);
  if (before == State::closed) {
    return;
  }
  close_mode_ = mode;
  router_.leave(handler_id_);
  cause_timer_.cancel();
  nudge_timer_.cancel();
  address_check_.reset();
  handshake_->abandon();
  CompletionQueues::Queue* completions = nullptr;
  if (QueuePair* queues = std::exchange(queues_, nullptr)) {
    completions = &queues->completion_queue();
    poller_->leave(queues->handle()->qp_num, *this);
    // The one slow verb on the loop. A client retransmits as soon as this returns, and neither its
    // old calls nor the rkeys that they advertised may still be live then.
    if (role_ == Role::outgoing && mode == CloseMode::abort && before >= State::established) {
      queues->move_to(IBV_QPS_ERR);
    }
  }
  // A pair that is destroyed takes its completions along, and with them shared receive buffers.
  router_.commands()->run(
      Lane::connection, [handshake = handshake_, mode] { handshake->disconnect(mode); },
      [this, alive = std::weak_ptr(self_), completions] {
        if (!alive.expired()) {
          destroy_queues(completions);
        }
      });
}

void VerbsEndpoint::destroy_queues(CompletionQueues::Queue* completions) {
  if (completions != nullptr && config_->shared) {
    poller_->drain(*completions);
  }
  router_.commands()->run(
      Lane::continuation, [handshake = handshake_] { handshake->destroy_queues(); },
      [this, alive = std::weak_ptr(self_)] {
        if (!alive.expired()) {
          is_released_ = true;
          if (const Task on_released = std::move(on_released_)) {
            on_released();
          }
        }
      });
}

void VerbsEndpoint::when_released(Task on_released) {
  if (is_released_) {
    on_released();
  } else {
    on_released_ = std::move(on_released);
  }
}

}  // namespace rpcrdma::fabric::verbs
