#include "lib/fabric/verbs/verbs_endpoint.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include "lib/fabric/faults.hpp"
#include "lib/fabric/zero_length_write.hpp"
#include "lib/fabric/verbs/diagnosis.hpp"
#include "lib/fabric/verbs/source_port.hpp"
#include "support/executor.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

constexpr int kResolveMilliseconds = 5000;
constexpr std::size_t kMaxPrivateData = 56;

/// As Linux's NFS client has it. Credits make sure of a receive, so a Send needs no RNR retry.
constexpr std::uint8_t kRetryCount = 6;

constexpr std::size_t kCompletionsPerPoll = 32;
constexpr std::size_t kPollsPerTurn = 8;

/// How long a flush waits for the completion or event that explains it.
constexpr Duration kCausePatience = std::chrono::milliseconds(20);

constexpr Duration kDialPollInterval = std::chrono::milliseconds(5);
constexpr int kMaxAbandonedDials = 256;
std::atomic<int> abandoned_dials = 0;

Fault misuse(const char* detail) { return {Reason::local_error, EINVAL, detail}; }

Address address_of(const sockaddr* address) {
  return Address::from_sockaddr(*address).value_or(Address());
}

/// Calls rdma_connect or rdma_accept, and returns 0 or an errno value.
template <auto Call>
int shake_hands(rdma_cm_id* id, const Handshake& offer) {
  rdma_conn_param param{.private_data = offer.private_data.data(),
                        .private_data_len = static_cast<std::uint8_t>(offer.private_data.size()),
                        .responder_resources = static_cast<std::uint8_t>(offer.inbound_reads),
                        .initiator_depth = static_cast<std::uint8_t>(offer.outbound_reads),
                        .retry_count = kRetryCount};
  return Call(id, &param) == 0 ? 0 : errno;
}

void limit_depths(Handshake& handshake, std::uint32_t inbound, std::uint32_t outbound) {
  handshake.inbound_reads = std::min(handshake.inbound_reads, inbound);
  handshake.outbound_reads = std::min(handshake.outbound_reads, outbound);
}

/// An iWARP connect that nobody wants any more. The kernel makes its destruction wait for its end.
struct AbandonedDial {
  AbandonedDial(ManagedId its_id, std::unique_ptr<QueuePair> its_queues,
                std::shared_future<int> its_dial)
      : id(std::move(its_id)), queues(std::move(its_queues)), dial(std::move(its_dial)) {
    ++abandoned_dials;
  }
  ~AbandonedDial() {
    dial.wait();
    queues.reset();
    id.handle.reset();
    --abandoned_dials;
  }

  ManagedId id;
  std::unique_ptr<QueuePair> queues;
  std::shared_future<int> dial;
};

void destroy_aside(std::unique_ptr<AbandonedDial> abandoned) {
  // With no thread to be had, it is destroyed here.
  (void)run_in_background("rdma-connect", [held = std::move(abandoned)] {});
}

}  // namespace

Result<std::unique_ptr<Endpoint>, Fault> VerbsEndpoint::connect(Dispatcher& dispatcher,
                                                                const Address& peer,
                                                                const PathOptions& options) {
  auto id = dispatcher.create_id(options);
  if (!id) {
    return id.error();
  }
  if (peer.is_loopback()) {
    return loopback_fault();
  }
  std::unique_ptr<VerbsEndpoint> self(
      new VerbsEndpoint(dispatcher, *std::move(id), Role::outgoing));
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

std::unique_ptr<Endpoint> VerbsEndpoint::answer(Dispatcher& dispatcher, ManagerEvent request) {
  std::unique_ptr<VerbsEndpoint> self(
      new VerbsEndpoint(dispatcher, std::move(request.caller), Role::incoming));
  self->state_ = State::routed;
  self->peer_ = address_of(::rdma_get_peer_addr(self->id_.handle.get()));
  if (!self->find_device()) {
    return nullptr;
  }
  self->negotiated_ = std::move(request.handshake);
  limit_depths(self->negotiated_, self->info_.max_inbound_reads, self->info_.max_outbound_reads);
  return self;
}

VerbsEndpoint::VerbsEndpoint(Dispatcher& dispatcher, ManagedId id, Role role)
    : dispatcher_(dispatcher),
      role_(role),
      id_(std::move(id)),
      token_(dispatcher.join(*id_.handle, *this)),
      poll_timer_(dispatcher.loop()),
      cause_timer_(dispatcher.loop()),
      nudge_timer_(dispatcher.loop()) {}

VerbsEndpoint::~VerbsEndpoint() {
  close(CloseMode::abort);
  if (dial_.valid()) {  // Its queue pair is halted, so it can touch no memory.
    destroy_aside(
        std::make_unique<AbandonedDial>(std::move(id_), std::move(queues_), std::move(dial_)));
  }
}

Result<void, Fault> VerbsEndpoint::find_device() {
  rdma_cm_id& id = *id_.handle;
  local_ = address_of(::rdma_get_local_addr(&id));
  if (id.verbs == nullptr) {
    return explain_connect(ENODEV);
  }
  auto device = dispatcher_.attach(token_, id);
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

Result<std::shared_ptr<Domain>, Fault> VerbsEndpoint::create_domain() {
  OwnedDomain domain(::ibv_alloc_pd(device_->context()));
  if (!domain) {
    return explain_verb(errno, "create a protection domain", info_.name);
  }
  return std::shared_ptr<Domain>(std::make_shared<VerbsDomain>(device_, std::move(domain)));
}

bool VerbsEndpoint::can_use(const Domain& domain) const {
  const auto* ours = dynamic_cast<const VerbsDomain*>(&domain);
  return ours != nullptr && &ours->device() == device_.get();
}

Result<void, Fault> VerbsEndpoint::open_queues(std::shared_ptr<Domain> domain, QueueDepths depths) {
  if (state_ != State::routed || queues_ || !domain || !can_use(*domain) ||
      std::max(depths.send, depths.receive) > info_.max_queue_depth) {
    return misuse("cannot open queues of that depth in that domain");
  }
  auto queues = QueuePair::create(*id_.handle, device_,
                                  std::static_pointer_cast<VerbsDomain>(std::move(domain)), depths,
                                  info_.max_write_segments);
  if (!queues) {
    return queues.error();
  }
  queues_ = *std::move(queues);
  return {};
}

Result<void, Fault> VerbsEndpoint::establish(const Handshake& offer) {
  if (state_ != State::routed || !queues_ || offer.private_data.size() > kMaxPrivateData) {
    return misuse("cannot establish a connection in that state, or with that much private data");
  }
  Handshake ours = offer;
  limit_depths(ours, info_.max_inbound_reads, info_.max_outbound_reads);
  if (role_ == Role::incoming) {
    limit_depths(ours, negotiated_.inbound_reads, negotiated_.outbound_reads);
    // On iWARP the address is that of a real TCP connection.
    if (auto begun = device_->is_iwarp() ? accept(ours) : check_and_accept(ours); !begun) {
      return begun;
    }
  } else if (device_->is_iwarp()) {
    if (auto dialled = dial_aside(ours); !dialled) {
      return dialled;
    }
  } else if (const int number = shake_hands<::rdma_connect>(id_.handle.get(), ours); number != 0) {
    return explain_verb(number, "start a connection", info_.name);
  }
  negotiated_.inbound_reads = ours.inbound_reads;
  negotiated_.outbound_reads = ours.outbound_reads;
  state_ = address_check_ ? State::checking : State::handshaking;
  return {};
}

Result<void, Fault> VerbsEndpoint::accept(const Handshake& offer) {
  const int number = shake_hands<::rdma_accept>(id_.handle.get(), offer);
  return number == 0 ? Result<void, Fault>()
                     : explain_verb(number, "accept a connection", info_.name);
}

Result<void, Fault> VerbsEndpoint::check_and_accept(const Handshake& offer) {
  auto check =
      AddressCheck::begin(dispatcher_, *id_.handle, [this, offer](Result<void, Fault> fit) {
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
Result<void, Fault> VerbsEndpoint::dial_aside(const Handshake& offer) {
  if (abandoned_dials >= kMaxAbandonedDials) {
    return Fault{Reason::timeout, ETIMEDOUT, "too many earlier attempts are still unanswered"};
  }
  std::packaged_task<int()> connect(
      [id = id_.handle.get(), offer] { return shake_hands<::rdma_connect>(id, offer); });
  std::future<int> result = connect.get_future();
  if (const auto started = run_in_background("rdma-connect", std::move(connect)); !started) {
    return local_fault(started.error().number, "start a thread");
  }
  dial_ = std::move(result);
  watch_dial();
  return {};
}

void VerbsEndpoint::watch_dial() {
  poll_timer_.start(kDialPollInterval, [this] {
    if (dial_.wait_for(Duration::zero()) != std::future_status::ready) {
      watch_dial();
    } else if (dial_.get() != 0) {
      fail(explain_connect(dial_.get()));
    }
  });
}

Result<Window, Fault> VerbsEndpoint::create_window() {
  if (!queues_) {
    return misuse("cannot create a window before the queues");
  }
  return queues_->create_window();
}

int VerbsEndpoint::post_receive(LocalSegment segment) {
  if (!queues_ || state_ == State::closed) {
    return ENOTCONN;
  }
  return state_ == State::flushed ? 0 : queues_->post_receive(segment);
}

PostOutcome VerbsEndpoint::post(std::span<const Work> chain) {
  if (state_ == State::flushed) {
    return {.posted = chain.size()};  // It would be flushed too, and on_failed() is coming.
  }
  if (state_ != State::established) {
    return {.error = ENOTCONN};
  }
  const PostOutcome outcome = queues_->post(chain);
  if (const int number = queues_->doorbell_error(); number != 0) {
    fail_unless_explained(explain_verb(number, "post work", info_.name), Duration::zero());
    return {.posted = chain.size()};
  }
  return outcome;
}

void VerbsEndpoint::close(CloseMode mode) {
  const State before = std::exchange(state_, State::closed);
  if (before == State::closed) {
    return;
  }
  dispatcher_.leave(token_);
  watch_ = {};
  poll_timer_.cancel();
  cause_timer_.cancel();
  nudge_timer_.cancel();
  address_check_.reset();
  if (before < State::handshaking && role_ == Role::incoming) {
    ::rdma_reject(id_.handle.get(), nullptr, 0);
  }
  const bool connected = before >= State::handshaking && !dial_.valid();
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

void VerbsEndpoint::on_manager_event(ManagerEvent event) {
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
    // Data overtook the last message of the handshake, or that one was lost.
    ::rdma_notify(id_.handle.get(), type);
  }
}

void VerbsEndpoint::finish_handshake(Handshake answer) {
  poll_timer_.cancel();
  if (dial_.valid()) {
    std::exchange(dial_, {}).wait();  // rdma_connect may not yet have returned.
  }
  if (role_ == Role::outgoing) {
    // iWARP drivers disagree on whose point of view this event takes.
    if (device_->is_iwarp() && (answer.inbound_reads > negotiated_.inbound_reads ||
                                answer.outbound_reads > negotiated_.outbound_reads)) {
      std::swap(answer.inbound_reads, answer.outbound_reads);
    }
    limit_depths(answer, negotiated_.inbound_reads, negotiated_.outbound_reads);
    negotiated_ = std::move(answer);
    local_ = address_of(::rdma_get_local_addr(id_.handle.get()));
  }
  // Completions are watched only from here on, so none can be reported before on_established().
  auto watch = dispatcher_.loop().watch(queues_->descriptor(), {.readable = true},
                                        [this](Readiness) { on_completions(); });
  if (!watch) {
    fail(local_fault(watch.error().number, "watch a completion queue"));
    return;
  }
  watch_ = *std::move(watch);
  state_ = State::established;
  if (role_ == Role::outgoing && device_->is_iwarp()) {
    nudge_after(kFirstNudge);
  }
  observer_->on_established();
}

void VerbsEndpoint::nudge_after(Duration delay) {
  nudge_timer_.start(delay, [this, delay] {
    queues_->nudge();
    if (delay * 2 <= kLastNudge) {
      nudge_after(delay * 2);
    }
  });
}

void VerbsEndpoint::on_completions() {
  if (queues_->take_notice()) {
    poll_for_a_turn();
  } else {
    fail(explain_verb(EIO, "wait for completions", info_.name));
  }
}

// A notice costs an interrupt and two system calls. So a busy queue asks for none, and is polled on
// each turn of the loop until it has run dry.
void VerbsEndpoint::poll_for_a_turn() {
  std::size_t found = 0;
  for (std::size_t polls = 0; polls < kPollsPerTurn && found == polls * kCompletionsPerPoll;
       ++polls) {
    found += poll_once();
  }
  if (is_polling() && !keeps_polling(found > 0)) {
    if (!queues_->rearm()) {
      fail(explain_verb(EIO, "wait for completions", info_.name));
    } else if (poll_once() == 0) {
      return;
    }
  }
  if (is_polling()) {
    poll_timer_.start(Duration::zero(), [this] { poll_for_a_turn(); });
  }
}

bool VerbsEndpoint::keeps_polling(bool found_any) {
  const TimePoint now = dispatcher_.loop().now();
  if (!found_any && !dispatcher_.polling().allows(now)) {
    return false;
  }
  if (!found_any && now - dry_since_.value_or(now) < PollingPolicy::kWindow) {
    dry_since_ = dry_since_.value_or(now);
    return true;
  }
  if (const auto since = std::exchange(dry_since_, std::nullopt)) {
    dispatcher_.polling().record(*since, now, found_any);
  }
  return found_any;
}

/// Returns how many completions there were, or 0 if the endpoint has closed.
std::size_t VerbsEndpoint::poll_once() {
  std::array<ibv_wc, kCompletionsPerPoll> room;
  const auto polled = queues_->poll(room);
  if (!polled) {
    fail(explain_verb(EIO, "poll for completions", info_.name));
    return 0;
  }
  const auto is_good_work = [](const ibv_wc& completion) {
    return completion.status == IBV_WC_SUCCESS && QueuePair::opcode_of(completion);
  };
  for (auto next = polled->begin(); next != polled->end() && is_polling();) {
    if (next->status != IBV_WC_SUCCESS) {
      on_bad_completion(*next++);
    } else if (state_ == State::flushed) {
      ++next;  // It is no longer the oldest of its queue, for all we know.
    } else if (is_good_work(*next)) {
      const auto first = std::exchange(next, std::find_if_not(next, polled->end(), is_good_work));
      if (const std::size_t count = queues_->retire({first, next}); count > 0) {
        observer_->on_completed(count);
      }
    } else {
      nudge_timer_.cancel();
      observer_->on_received(QueuePair::arrival_of(*next++));
    }
  }
  return is_polling() ? polled->size() : 0;
}

void VerbsEndpoint::on_bad_completion(const ibv_wc& completion) {
  const std::optional<Opcode> opcode = QueuePair::opcode_of(completion);
  if (completion.status != IBV_WC_WR_FLUSH_ERR) {
    fail(explain_completion(completion.status, opcode, info_.name));
  } else if (!device_->is_iwarp() && opcode && is_window_work(*opcode)) {
    // rxe reports one of these that failed as merely flushed, and gives no other cause.
    fail_unless_explained(explain_completion(IBV_WC_MW_BIND_ERR, opcode, info_.name),
                          kCausePatience);
  } else if (state_ != State::flushed) {
    fail_unless_explained(closed_by_peer(), kCausePatience);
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

void VerbsEndpoint::fail_unless_explained(Fault fault, Duration patience) {
  state_ = State::flushed;
  cause_timer_.start(patience, [this, fault = std::move(fault)] { fail_after_draining(fault); });
}

void VerbsEndpoint::drain() {
  while (is_polling() && poll_once() == kCompletionsPerPoll) {
  }
}

/// What completed before the end still counts, and a failed completion is the better cause.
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
