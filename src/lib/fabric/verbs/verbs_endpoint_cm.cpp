// The connection manager's side of a VerbsEndpoint: connecting, accepting and disconnecting.

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "lib/fabric/faults.hpp"
#include "lib/fabric/verbs/cm/source_port.hpp"
#include "lib/fabric/verbs/diagnosis.hpp"
#include "lib/fabric/verbs/verbs_endpoint.hpp"
#include "lib/fabric/zero_length_write.hpp"
#include "support/executor.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

constexpr int kResolveMilliseconds = 5000;
constexpr std::size_t kMaxPrivateData = 56;

/// The value that Linux's NFS client uses. Credits guarantee a posted Receive, so a Send needs no
/// RNR retry.
constexpr std::uint8_t kRetryCount = 6;

constexpr Duration kConnectPollInterval = std::chrono::milliseconds(5);
constexpr int kMaxAbandonedConnects = 256;
std::atomic<int> abandoned_connects = 0;

Address address_of(const sockaddr* address) {
  return Address::from_sockaddr(*address).value_or(Address());
}

/// Calls rdma_connect or rdma_accept, and returns 0 or an errno value.
template <auto Call>
int call_with_params(rdma_cm_id* id, const ConnectionParams& offer) {
  rdma_conn_param param{.private_data = offer.private_data.data(),
                        .private_data_len = static_cast<std::uint8_t>(offer.private_data.size()),
                        .responder_resources = static_cast<std::uint8_t>(offer.ird),
                        .initiator_depth = static_cast<std::uint8_t>(offer.ord),
                        .retry_count = kRetryCount};
  return Call(id, &param) == 0 ? 0 : errno;
}

void limit_depths(ConnectionParams& handshake, std::uint32_t inbound, std::uint32_t outbound) {
  handshake.ird = std::min(handshake.ird, inbound);
  handshake.ord = std::min(handshake.ord, outbound);
}

/// An iWARP connect that is no longer wanted. The kernel blocks the destruction of its id until the
/// connect ends.
struct AbandonedConnect {
  AbandonedConnect(CmId its_id, std::unique_ptr<QueuePair> its_queues,
                   std::shared_future<int> its_result)
      : id(std::move(its_id)), queues(std::move(its_queues)), result(std::move(its_result)) {
    ++abandoned_connects;
  }
  ~AbandonedConnect() {
    result.wait();
    queues.reset();
    id.handle.reset();
    --abandoned_connects;
  }

  CmId id;
  std::unique_ptr<QueuePair> queues;
  std::shared_future<int> result;
};

void destroy_in_background(std::unique_ptr<AbandonedConnect> abandoned) {
  // If no thread can be started, the connect is destroyed here.
  (void)run_in_background("rdma-connect", [held = std::move(abandoned)] {});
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
  std::unique_ptr<VerbsEndpoint> self(new VerbsEndpoint(router, *std::move(id), Role::outgoing));
  self->peer_ = peer;
  if (options.reserved_port) {
    prefer_reserved_port(*self->id_.handle, peer);
  }
  sockaddr_storage target{};
  peer.to_sockaddr(target);
  if (::rdma_resolve_addr(self->id_.handle.get(), nullptr, reinterpret_cast<sockaddr*>(&target),
                          kResolveMilliseconds) != 0) {
    return explain_connect(errno);
  }
  return std::unique_ptr<Endpoint>(std::move(self));
}

std::unique_ptr<Endpoint> VerbsEndpoint::answer(EventRouter& router, CmEvent request) {
  std::unique_ptr<VerbsEndpoint> self(
      new VerbsEndpoint(router, std::move(request.request_id), Role::incoming));
  self->state_ = State::routed;
  self->peer_ = address_of(::rdma_get_peer_addr(self->id_.handle.get()));
  if (!self->find_device()) {
    return nullptr;
  }
  self->negotiated_ = std::move(request.handshake);
  limit_depths(self->negotiated_, self->info_.max_ird, self->info_.max_ord);
  return self;
}

VerbsEndpoint::VerbsEndpoint(EventRouter& router, CmId id, Role role)
    : router_(router),
      role_(role),
      id_(std::move(id)),
      handler_id_(router.join(*id_.handle, *this)),
      poll_timer_(router.loop()),
      cause_timer_(router.loop()),
      zero_write_timer_(router.loop()) {}

VerbsEndpoint::~VerbsEndpoint() {
  close(CloseMode::abort);
  if (background_connect_.valid()) {  // Its queue pair is halted, so it can touch no memory.
    destroy_in_background(std::make_unique<AbandonedConnect>(std::move(id_), std::move(queues_),
                                                             std::move(background_connect_)));
  }
}

Result<void, Fault> VerbsEndpoint::find_device() {
  rdma_cm_id& id = *id_.handle;
  local_ = address_of(::rdma_get_local_addr(&id));
  if (id.verbs == nullptr) {
    return explain_connect(ENODEV);
  }
  auto device = router_.attach(handler_id_, id);
  if (!device) {
    return device.error();
  }
  device_ = *std::move(device);
  auto info = device_->describe(id.port_num);
  if (!info) {
    return info.error();
  }
  info_ = *std::move(info);
  return {};
}

Result<void, Fault> VerbsEndpoint::establish(const ConnectionParams& offer) {
  if (state_ != State::routed || !queues_ || offer.private_data.size() > kMaxPrivateData) {
    return misuse("cannot establish a connection in that state, or with that much private data");
  }
  ConnectionParams ours = offer;
  limit_depths(ours, info_.max_ird, info_.max_ord);
  if (role_ == Role::incoming) {
    limit_depths(ours, negotiated_.ird, negotiated_.ord);
    // On iWARP the address is that of a real TCP connection.
    if (auto begun = device_->is_iwarp() ? accept(ours) : check_and_accept(ours); !begun) {
      return begun;
    }
  } else if (device_->is_iwarp()) {
    if (auto started = connect_in_background(ours); !started) {
      return started;
    }
  } else if (const int number = call_with_params<::rdma_connect>(id_.handle.get(), ours);
             number != 0) {
    return explain_verb(number, "start a connection", info_.name);
  }
  negotiated_.ird = ours.ird;
  negotiated_.ord = ours.ord;
  state_ = address_check_ ? State::checking : State::handshaking;
  return {};
}

Result<void, Fault> VerbsEndpoint::accept(const ConnectionParams& offer) {
  const int number = call_with_params<::rdma_accept>(id_.handle.get(), offer);
  return number == 0 ? Result<void, Fault>()
                     : explain_verb(number, "accept a connection", info_.name);
}

Result<void, Fault> VerbsEndpoint::check_and_accept(const ConnectionParams& offer) {
  auto check = AddressCheck::begin(router_, *id_.handle, [this, offer](Result<void, Fault> fit) {
    address_check_.reset();
    if (fit = fit ? accept(offer) : fit; fit) {
      state_ = State::handshaking;
    } else {
      fail(fit.error());
    }
  });
  if (!check) {
    return check.error();
  }
  address_check_ = *std::move(check);
  return {};
}

// siw opens its TCP connection inside rdma_connect, which takes minutes on a silent path.
Result<void, Fault> VerbsEndpoint::connect_in_background(const ConnectionParams& offer) {
  if (abandoned_connects >= kMaxAbandonedConnects) {
    return Fault{Reason::timeout, ETIMEDOUT, "too many earlier attempts are still unanswered"};
  }
  std::packaged_task<int()> connect(
      [id = id_.handle.get(), offer] { return call_with_params<::rdma_connect>(id, offer); });
  std::future<int> result = connect.get_future();
  if (const auto started = run_in_background("rdma-connect", std::move(connect)); !started) {
    return local_fault(started.error().number, "start a thread");
  }
  background_connect_ = std::move(result);
  poll_connect();
  return {};
}

void VerbsEndpoint::poll_connect() {
  poll_timer_.start(kConnectPollInterval, [this] {
    if (background_connect_.wait_for(Duration::zero()) != std::future_status::ready) {
      poll_connect();
    } else if (background_connect_.get() != 0) {
      fail(explain_connect(background_connect_.get()));
    }
  });
}

void VerbsEndpoint::close(CloseMode mode) {
  const State before = std::exchange(state_, State::closed);
  if (before == State::closed) {
    return;
  }
  router_.leave(handler_id_);
  watch_ = {};
  poll_timer_.cancel();
  cause_timer_.cancel();
  zero_write_timer_.cancel();
  address_check_.reset();
  if (before < State::handshaking && role_ == Role::incoming) {
    ::rdma_reject(id_.handle.get(), nullptr, 0);
  }
  const bool connected = before >= State::handshaking && !background_connect_.valid();
  if (connected && mode == CloseMode::orderly) {
    ::rdma_disconnect(id_.handle.get());
  }
  if (queues_) {
    queues_->halt();
  }
  if (connected && mode == CloseMode::abort) {
    ::rdma_disconnect(id_.handle.get());
  }
}

void VerbsEndpoint::on_cm_event(CmEvent event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (const auto found = find_device(); !found) {
        fail(found.error());
      } else if (::rdma_resolve_route(id_.handle.get(), kResolveMilliseconds) != 0) {
        fail(explain_connect(errno));
      }
      break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      state_ = State::routed;
      observer_->on_routed();
      break;
    case RDMA_CM_EVENT_ESTABLISHED:
      if (state_ == State::handshaking) {
        finish_handshake(std::move(event.handshake));
      }
      break;
    case RDMA_CM_EVENT_DISCONNECTED:
      on_disconnected();
      break;
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
      break;
    default:
      fail_after_draining(explain_event(event.type, event.status, info_.name));
  }
}

void VerbsEndpoint::on_device_event(ibv_event_type type) {
  if (type != IBV_EVENT_COMM_EST) {
    fail_after_draining(explain_async(type, info_.name));
  } else if (state_ == State::handshaking && role_ == Role::incoming) {
    // Data overtook the last message of the handshake, or that message was lost.
    ::rdma_notify(id_.handle.get(), type);
  }
}

void VerbsEndpoint::finish_handshake(ConnectionParams answer) {
  poll_timer_.cancel();
  if (background_connect_.valid()) {
    std::exchange(background_connect_, {}).wait();  // rdma_connect may not yet have returned.
  }
  if (role_ == Role::outgoing) {
    // iWARP drivers disagree on whose point of view this event takes.
    if (device_->is_iwarp() && (answer.ird > negotiated_.ird || answer.ord > negotiated_.ord)) {
      std::swap(answer.ird, answer.ord);
    }
    limit_depths(answer, negotiated_.ird, negotiated_.ord);
    negotiated_ = std::move(answer);
    local_ = address_of(::rdma_get_local_addr(id_.handle.get()));
  }
  // Completions are watched only from here on, so none can be reported before on_established().
  auto watch = router_.loop().watch(queues_->descriptor(), {.readable = true},
                                    [this](Readiness) { on_completions(); });
  if (!watch) {
    fail(local_fault(watch.error().number, "watch a completion queue"));
    return;
  }
  watch_ = *std::move(watch);
  state_ = State::established;
  if (role_ == Role::outgoing && device_->is_iwarp()) {
    schedule_zero_write(kFirstZeroWriteDelay);
  }
  observer_->on_established();
}

}  // namespace rpcrdma::fabric::verbs
