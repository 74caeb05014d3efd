#include "lib/rpc/multipath/path.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "support/wording.hpp"

namespace rpcrdma::rpc {
namespace {

using namespace std::chrono_literals;

constexpr Duration kQuietAfter = 100ms;

/// How long held calls wait for their path to reopen, when there may be other paths.
constexpr Duration kHeldCallsTimeout = 2s;

/// The pause before a rejected path is tried again, when calls have no other path.
constexpr Duration kShortestHoldOff = 2s;

enum class Blame : std::uint8_t { nobody, path, path_or_server };

Blame blame_for(Reason reason) {
  switch (reason) {
    case Reason::idle:
    case Reason::shutdown:
    case Reason::requested:
    case Reason::reply_timeout:
      return Blame::nobody;
    case Reason::peer_closed:
    case Reason::peer_reset:
      return Blame::path_or_server;
    default:
      return Blame::path;
  }
}

std::optional<ConnectionLog> log_for(const Path::Context& context, const Path::Config& config) {
  if (config.group == nullptr) {
    return std::nullopt;
  }
  // A standby may be dropped while it is down, and then nothing would end its outage.
  return std::make_optional<ConnectionLog>(
      context.environment.scheduler, context.options.logger, transport::Role::client,
      config.is_standby ? "" : fmt::format("path {}", config.number));
}

Address inherited_peer(const ClientOptions& options, const Path::Config& config) {
  const bool applies = options.lineage && options.hosts.size() <= 1 && config.leader == nullptr;
  return applies ? options.lineage->peer : Address();
}

}  // namespace

Path::Path(Context context, Config config)
    : context_(context),
      config_(std::move(config)),
      own_log_(log_for(context_, config_)),
      connection_({context.environment.scheduler, *context.environment.resolver, config_.factory,
                   context.dispatcher, log(), context.watch, *this, context.options.idle_timeout},
                  {config_.url, context.options.family, inherited_peer(context.options, config_)},
                  context.environment.seed + config_.number - 1),
      poison_detector_(context.environment.scheduler, context.options.silence_timeout,
                       [this] { context_.owner.send_waiting(); }),
      probation_(context.options.silence_timeout),
      probation_end_(context.environment.scheduler),
      held_calls_timer_(context.environment.scheduler),
      reply_timer_(context.environment.scheduler) {}

bool Path::may_connect() const {
  return is_leader() || config_.leader->identity().peer.family() != AddressFamily::any;
}

void Path::need(TimePoint at) {
  if (config_.group == nullptr) {
    if (context_.owner.calls_waiting() == 1) {
      connection_.begin_waiting(at);
    }
    connection_.need();
  } else if (connection_.state() == ConnectionState::connected) {
    connection_.note_use(at);
  } else if (is_dormant()) {
    if (!is_leader()) {
      connection_.follow(config_.leader->identity().peer, config_.step);
    }
    connection_.need();
  } else if (connection_.state() == ConnectionState::connecting && calls_waiting() > 0) {
    connection_.need();
  }
}

void Path::reconnect(bool may_try_all_addresses) {
  probation_.forget();
  unattributed_loss_.reset();
  if (connection_.state() == ConnectionState::connecting && !may_try_all_addresses) {
    connection_.skip_backoff();
  } else if (connection_.state() != ConnectionState::idle || config_.group == nullptr) {
    connection_.replace({Reason::requested, 0, "a fresh connection was asked for"});
  }
}

void Path::send(PendingCall& pending, TimePoint at) {
  if (config_.group != nullptr && in_flight_.empty()) {
    heard_at_ = at;
    connection_.begin_waiting(at);
  }
  const Duration wait = reply_timeout_after(context_.options, pending.timeouts);
  pending.reply_due = at + std::min(wait, TimePoint::max() - at);
  if (!reply_timer_.armed() || pending.reply_due < reply_timer_.due()) {
    watch_replies(pending.reply_due);
  }
  pending.sent_on = this;
  program_ = pending.call.program;
  version_ = pending.call.version;
  pending.weight = config_.group != nullptr ? weight_of(pending.call) : 0;
  in_flight_.push_back(pending);
  internal_in_flight_ += pending.is_internal ? 1U : 0U;
  bulk_in_flight_ += is_bulk(pending.weight) ? 1U : 0U;
  retransmits_in_flight_ += pending.was_lost_on(*this) ? 1U : 0U;
  load_ += pending.weight;
  connection_.send(pending);
}

void Path::watch_replies(TimePoint due) {
  reply_timer_.start(due - now(), [this] { check_replies(); });
}

/// A timeout replaces the connection. A retransmission on the same connection would need a second
/// credit, and tell us nothing new.
void Path::check_replies() {
  const auto first = std::min_element(in_flight_.begin(), in_flight_.end(),
                                      [](const PendingCall& one, const PendingCall& other) {
                                        return one.reply_due < other.reply_due;
                                      });
  if (first == in_flight_.end()) {
    return;
  }
  if (first->reply_due > now()) {
    watch_replies(first->reply_due);
    return;
  }
  const Duration waited = reply_timeout_after(context_.options, first->timeouts++);
  connection_.replace(
      {Reason::reply_timeout, ETIMEDOUT, "the server gave no reply in " + format_duration(waited)});
}

void Path::note_reply(PendingCall& pending, TimePoint at) {
  heard_at_ = at;
  poison_detector_.on_reply();
  end_flight(pending);
  if (!pending.is_internal) {
    ++answered_;
    connection_.note_progress(at);
  }
}

void Path::end_flight(PendingCall& pending) {
  pending.sent_on = nullptr;
  in_flight_.erase(in_flight_.iterator_to(pending));
  internal_in_flight_ -= pending.is_internal ? 1U : 0U;
  bulk_in_flight_ -= is_bulk(pending.weight) ? 1U : 0U;
  retransmits_in_flight_ -= pending.was_lost_on(*this) ? 1U : 0U;
  load_ -= pending.weight;
}

/// An eighth of the credits is kept for small calls.
bool Path::has_room_for_bulk() const {
  const std::uint32_t credits = connection_.credits();
  return bulk_in_flight_ < credits - credits / 8;
}

bool Path::is_quiet(TimePoint at) const {
  return !in_flight_.empty() && at - heard_at_ > kQuietAfter;
}

std::size_t Path::calls_depending() const {
  return in_flight_.size() - internal_in_flight_ + retransmits_ahead.size() + retransmits.size() +
         poison_detector_.held_count();
}

std::size_t Path::calls_waiting() const {
  return config_.group != nullptr && config_.group->has_open_path()
             ? calls_depending()
             : context_.owner.calls_waiting();
}

std::size_t Path::calls_to_replay() const { return context_.owner.calls_to_replay(*this); }

bool Path::is_wanted() const {
  return config_.group != nullptr && (config_.group->is_in_use() || calls_waiting() > 0);
}

void Path::on_connected(bool after_outage) {
  const ConnectionStatus opened = connection_.status();
  identity_ = {opened.id, opened.transport, opened.peer, opened.local};
  connected_at_ = now();
  alive_ = std::make_shared<Path*>(this);
  if (after_outage) {
    poison_detector_.on_outage();
  }
  context_.owner.on_connected(*this);
  if (config_.group == nullptr) {
    vet();
    return;
  }
  const std::optional<TimePoint> lost_at = std::exchange(unattributed_loss_, std::nullopt);
  if (!is_on_probation() && (lost_at || after_outage) &&
      config_.group->carried_on_without(*this,
                                        lost_at.value_or(connected_at_ - kHeldCallsTimeout))) {
    probation_.impose(now());
  }
  stage_ = Stage::introducing;
  introduce(&Path::vet);
  config_.group->on_connected(*this, after_outage);
}

void Path::report_losses() {
  // Whether the server answers introductions is not known while the first one is under way.
  if (stage_ == Stage::introducing || (stage_ != Stage::closed && identity_.server)) {
    introduce(nullptr);
  }
}

void Path::introduce(void (Path::*next)()) {
  const introduction::Arguments arguments{context_.environment.instance_id.value(),
                                          identity_.connection, config_.group->live()};
  Call call{.program = introduction::kProgram,
            .version = introduction::kVersion,
            .procedure = introduction::kProcedure,
            .arguments = introduction::encode(arguments)};
  auto on_reply = [this, alive = std::weak_ptr(alive_), live = arguments.live,
                   next](const Result<Reply>& reply) {
    if (alive.expired()) {
      return;
    }
    if (!reply && reply.error().code == ErrorCode::undeliverable) {
      // The server may or may not have recorded the introduction, so its DRC key for our calls is
      // unknown.
      connection_.replace({Reason::device_error, EIO, reply.error().message});
      return;
    }
    identity_.server = reply ? introduction::decode_instance_id(reply->results) : std::nullopt;
    identity_.reported.add(live);
    if (stage_ == Stage::introducing && !config_.group->admits_server_of(*this)) {
      reject({Reason::rejected, EXDEV,
              "it leads to another server than the other paths do; give the addresses of one"});
      config_.group->check_open_paths();
    } else if (next != nullptr) {
      (this->*next)();
    }
  };
  context_.owner.make_internal_call(*this, std::move(call), std::move(on_reply));
  context_.owner.send_waiting();
}

void Path::vet() {
  stage_ = Stage::vetting;
  if (!context_.options.vet_connection) {
    hold_replay();
    return;
  }
  context_.options.vet_connection(
      status(), [alive = std::weak_ptr(alive_)](const Result<void>& verdict) {
        Path* path = alive.expired() ? nullptr : *alive.lock();
        if (path == nullptr || path->stage_ != Stage::vetting) {
          return;
        }
        if (verdict) {
          path->hold_replay();
        } else {
          path->reject({Reason::rejected, verdict.error().number, verdict.error().message});
        }
      });
  context_.owner.send_waiting();
}

void Path::hold_replay() {
  stage_ = Stage::gated;
  if (!context_.options.before_replay) {
    open();
    return;
  }
  context_.options.before_replay([alive = std::weak_ptr(alive_)] {
    Path* path = alive.expired() ? nullptr : *alive.lock();
    if (path != nullptr && path->stage_ == Stage::gated) {
      path->open();
    }
  });
  context_.owner.send_waiting();
}

void Path::open() {
  stage_ = Stage::open;
  held_calls_timer_.cancel();
  if (is_on_probation()) {
    // Not every transport probes its path, so only a reply shows that it still works.
    probation_end_.start(probation_.length(), [this] { introduce(&Path::end_probation); });
  }
  if (config_.group != nullptr) {
    config_.group->on_changed(*this);
  }
  context_.owner.send_waiting();
}

void Path::end_probation() {
  if (is_on_probation()) {
    lift_probation();
    log().path_restored(status(), now() - connected_at_);
    config_.group->on_changed(*this);
  }
}

void Path::reject(const Fault& fault) {
  connection_.replace(fault);
  const bool is_spare = config_.group != nullptr && config_.group->has_open_path();
  connection_.hold_off(is_spare && calls_depending() == 0 ? probation_.length() : kShortestHoldOff);
}

/// Two rejected paths that ended each other's pause would reconnect without any.
Duration Path::pause_for_others() const {
  return was_rejected_ ? kShortestHoldOff : Duration::zero();
}

void Path::on_lost(const Fault& fault) {
  was_rejected_ = fault.reason == Reason::rejected;
  alive_.reset();
  if (std::exchange(stage_, Stage::closed) == Stage::open && context_.options.on_connection_lost) {
    context_.options.on_connection_lost();
  }
  is_held = false;
  probation_end_.cancel();
  reply_timer_.cancel();
  if (config_.group != nullptr) {
    attribute_loss(fault);
    if (!held_calls_timer_.armed()) {
      held_calls_timer_.start(kHeldCallsTimeout, [this] { release_held_calls(); });
    }
  }
  context_.owner.on_lost(*this, fault);
  if (config_.group != nullptr) {
    config_.group->on_changed(*this);
  }
}

/// A path with no other to turn to is kept, since the port may be back before the device gives up.
void Path::on_port_down() {
  if (config_.group != nullptr && config_.group->has_open_path_beside(*this)) {
    connection_.replace({Reason::no_route, ENETDOWN, "its RDMA port went down"});
  }
}

bool Path::on_probe_wanted() {
  if (!connection_.can_call()) {
    return false;
  }
  context_.owner.make_internal_call(*this, {.program = program_, .version = version_}, {});
  context_.owner.send_waiting();
  return true;
}

/// A close by the peer is mostly a restart, which is not the path's fault. The path is blamed if
/// the close hits calls that it has lost before, or if the other paths turn out to have stayed
/// open.
void Path::attribute_loss(const Fault& fault) {
  const Blame blame = blame_for(fault.reason);
  if (blame == Blame::path || (blame == Blame::path_or_server && retransmits_in_flight_ > 0)) {
    probation_.impose(now());
  } else if (blame == Blame::path_or_server) {
    unattributed_loss_ = now();
  } else if (fault.reason == Reason::idle) {
    lift_probation();  // Otherwise a client that is seldom used would never finish the probation.
  }
}

ConnectionStatus Path::status() const {
  ConnectionStatus status = connection_.status();
  if (!may_connect() && config_.leader->connection().state() == ConnectionState::connecting) {
    // It is wanted, and waits for its leader to find the server.
    status = config_.leader->connection().status();
    status.id = 0;
  }
  if (const std::size_t kept = retransmits.size() + retransmits_ahead.size(); kept > 0) {
    status.waits.push_back({"path", kept, kept});
  }
  status.use = is_on_probation() ? PathUse::probation : PathUse::active;
  status.answered = answered_;
  return status;
}

}  // namespace rpcrdma::rpc
