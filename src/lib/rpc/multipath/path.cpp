#include "lib/rpc/multipath/path.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

namespace rpcrdma::rpc {
namespace {

using namespace std::chrono_literals;

constexpr Duration kQuietAfter = 100ms;

/// How long suspects wait for their path to reopen, when there may be others.
constexpr Duration kSuspectsWait = 2s;

/// The pause before a rejected path is tried again, when calls have no other.
constexpr Duration kShortestRest = 2s;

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

std::optional<ConnectionLog> log_for(const Path::Context& context, const Path::Place& place) {
  if (place.team == nullptr) {
    return std::nullopt;
  }
  // A standby may be dropped while it is down, and then nothing would end its outage.
  return std::make_optional<ConnectionLog>(
      context.environment.scheduler, context.options.logger, transport::Role::client,
      place.is_standby ? "" : fmt::format("path {}", place.number));
}

}  // namespace

Path::Path(Context context, Place place)
    : context_(context),
      place_(std::move(place)),
      own_log_(log_for(context_, place_)),
      connection_({context.environment.scheduler, *context.environment.resolver, place_.carrier,
                   context.dispatcher, log(), context.watch, *this, context.options.idle_timeout},
                  {place_.url, context.options.family},
                  context.environment.seed + place_.number - 1),
      quarantine_(context.environment.scheduler, context.options.silence_timeout,
                  [this] { context_.owner.send_waiting(); }),
      probation_(context.options.silence_timeout),
      probation_end_(context.environment.scheduler),
      suspects_wait_(context.environment.scheduler) {}

bool Path::may_dial() const {
  return is_leader() || place_.leader->route().peer.family() != AddressFamily::any;
}

void Path::need() {
  if (place_.team == nullptr) {
    if (calls_waiting() == 1) {
      connection_.begin_waiting();
    }
    connection_.need();
  } else if (connection_.state() == ConnectionState::connected) {
    connection_.note_use();
  } else if (is_dormant()) {
    if (!is_leader()) {
      connection_.follow(place_.leader->route().peer, place_.step);
    }
    connection_.need();
  } else if (connection_.state() == ConnectionState::connecting && calls_waiting() > 0) {
    connection_.need();
  }
}

void Path::reconnect(bool may_roam) {
  probation_.forget();
  unjudged_loss_.reset();
  if (connection_.state() == ConnectionState::connecting && !may_roam) {
    connection_.skip_backoff();
  } else if (connection_.state() != ConnectionState::idle || place_.team == nullptr) {
    connection_.replace({Reason::requested, 0, "a fresh connection was asked for"});
  }
}

void Path::send(PendingCall& pending, transport::OutgoingCall call) {
  if (place_.team != nullptr && in_flight_ == 0) {
    heard_at_ = now();
    connection_.begin_waiting();
  }
  pending.carrier = this;
  pending.weight = weight_of(pending.call);
  ++in_flight_;
  own_in_flight_ += pending.is_own ? 1U : 0U;
  bulk_in_flight_ += is_bulk(pending.weight) ? 1U : 0U;
  resent_in_flight_ += pending.was_lost_on(*this) ? 1U : 0U;
  load_ += pending.weight;
  connection_.send(std::move(call));
}

void Path::unload(PendingCall& pending) {
  pending.carrier = nullptr;
  --in_flight_;
  own_in_flight_ -= pending.is_own ? 1U : 0U;
  bulk_in_flight_ -= is_bulk(pending.weight) ? 1U : 0U;
  resent_in_flight_ -= pending.was_lost_on(*this) ? 1U : 0U;
  load_ -= pending.weight;
}

/// An eighth of the credits is kept for small calls.
bool Path::has_room_for_bulk() const {
  const std::uint32_t slots = connection_.slots();
  return bulk_in_flight_ < slots - slots / 8;
}

bool Path::is_quiet(TimePoint at) const { return in_flight_ > 0 && at - heard_at_ > kQuietAfter; }

std::size_t Path::calls_depending() const {
  return in_flight_ - own_in_flight_ + in_doubt_ahead.size() + in_doubt.size() +
         quarantine_.held_count();
}

std::size_t Path::calls_waiting() const {
  return place_.team != nullptr && place_.team->has_open_path() ? calls_depending()
                                                                : context_.owner.calls_waiting();
}

std::size_t Path::calls_to_replay() const { return context_.owner.calls_to_replay(*this); }

bool Path::is_wanted() const {
  return place_.team != nullptr && (place_.team->is_in_use() || calls_waiting() > 0);
}

void Path::on_connected(bool after_outage) {
  const ConnectionStatus opened = connection_.status();
  route_ = {opened.id, opened.transport, opened.peer, opened.local};
  connected_at_ = now();
  life_ = std::make_shared<Path*>(this);
  if (after_outage) {
    quarantine_.on_outage();
  }
  context_.owner.on_connected(*this);
  if (place_.team == nullptr) {
    vet();
    return;
  }
  const std::optional<TimePoint> lost_at = std::exchange(unjudged_loss_, std::nullopt);
  if (!is_on_probation() && (lost_at || after_outage) &&
      place_.team->carried_on_without(*this, lost_at.value_or(connected_at_ - kSuspectsWait))) {
    probation_.impose(now());
  }
  stage_ = Stage::introducing;
  ask_who_answers(&Path::vet);
  place_.team->on_connected(*this, after_outage);
}

void Path::report_losses() {
  // Whether it is one that can is not known while the first introduction is under way.
  if (stage_ == Stage::introducing || (stage_ != Stage::closed && route_.server)) {
    ask_who_answers(nullptr);
  }
}

void Path::ask_who_answers(void (Path::*next)()) {
  const introduction::Greeting greeting{context_.environment.token.value(), route_.connection,
                                        place_.team->roll()};
  Call call{.program = introduction::kProgram,
            .version = introduction::kVersion,
            .procedure = introduction::kProcedure,
            .arguments = introduction::encode(greeting)};
  auto on_reply = [this, life = std::weak_ptr(life_), roll = greeting.roll,
                   next](const Result<Reply>& reply) {
    if (life.expired()) {
      return;
    }
    if (!reply && reply.error().code == ErrorCode::undeliverable) {
      // The server may have taken note or not, so nobody could tell how it will know our calls.
      connection_.replace({Reason::device_error, EIO, reply.error().message});
      return;
    }
    route_.server = reply ? introduction::decode_token(reply->results) : std::nullopt;
    route_.told.add(roll);
    if (stage_ == Stage::introducing && !place_.team->admits_server_of(*this)) {
      reject({Reason::rejected, EXDEV,
              "it leads to another server than the other paths do; give the addresses of one"});
    } else if (next != nullptr) {
      (this->*next)();
    }
  };
  context_.owner.make_own_call(*this, std::move(call), std::move(on_reply));
  context_.owner.send_waiting();
}

void Path::vet() {
  stage_ = Stage::vetting;
  if (!context_.options.vet_connection) {
    hold_replay();
    return;
  }
  context_.options.vet_connection(
      status(), [life = std::weak_ptr(life_)](const Result<void>& verdict) {
        Path* path = life.expired() ? nullptr : *life.lock();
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
  context_.options.before_replay([life = std::weak_ptr(life_)] {
    Path* path = life.expired() ? nullptr : *life.lock();
    if (path != nullptr && path->stage_ == Stage::gated) {
      path->open();
    }
  });
  context_.owner.send_waiting();
}

void Path::open() {
  stage_ = Stage::open;
  suspects_wait_.cancel();
  if (is_on_probation()) {
    // Not every transport probes its path, so only a reply shows that it still works.
    probation_end_.start(probation_.length(), [this] { ask_who_answers(&Path::end_probation); });
  }
  if (place_.team != nullptr) {
    place_.team->on_changed(*this);
  }
  context_.owner.send_waiting();
}

void Path::end_probation() {
  if (is_on_probation()) {
    lift_probation();
    log().path_restored(status(), now() - connected_at_);
    place_.team->on_changed(*this);
  }
}

void Path::reject(const Fault& fault) {
  connection_.replace(fault);
  const bool is_spare = place_.team != nullptr && place_.team->has_open_path();
  connection_.rest(is_spare && calls_depending() == 0 ? probation_.length() : kShortestRest);
}

void Path::on_reply(Xid xid, Result<Message> reply) {
  if (place_.team != nullptr) {
    heard_at_ = now();
  }
  quarantine_.on_reply();
  context_.owner.on_reply(*this, xid, std::move(reply));
}

void Path::on_lost(const Fault& fault) {
  life_.reset();
  stage_ = Stage::closed;
  is_held = false;
  probation_end_.cancel();
  if (place_.team != nullptr) {
    judge_loss(fault);
    if (!suspects_wait_.armed()) {
      suspects_wait_.start(kSuspectsWait, [this] { release_suspects(); });
    }
  }
  context_.owner.on_lost(*this, fault);
  if (place_.team != nullptr) {
    place_.team->on_changed(*this);
  }
}

/// A close by the peer is mostly a restart, which is no fault of the path's. It is the path's if it
/// hits calls that it has lost before, or if the others turn out to have stayed open.
void Path::judge_loss(const Fault& fault) {
  const Blame blame = blame_for(fault.reason);
  if (blame == Blame::path || (blame == Blame::path_or_server && resent_in_flight_ > 0)) {
    probation_.impose(now());
  } else if (blame == Blame::path_or_server) {
    unjudged_loss_ = now();
  } else if (fault.reason == Reason::idle) {
    lift_probation();  // Or a client that is seldom used would never see it served.
  }
}

ConnectionStatus Path::status() const {
  ConnectionStatus status = connection_.status();
  if (!may_dial() && place_.leader->connection().state() == ConnectionState::connecting) {
    // It is wanted, and waits for its leader to find the server.
    status = place_.leader->connection().status();
    status.id = 0;
  }
  if (const std::size_t kept = in_doubt.size() + in_doubt_ahead.size(); kept > 0) {
    status.waits.push_back({"path", kept, kept});
  }
  status.use = is_on_probation() ? PathUse::probation : PathUse::active;
  status.answered = answered_;
  return status;
}

}  // namespace rpcrdma::rpc
