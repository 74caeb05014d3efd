#include "lib/rpc/multipath/path_set.hpp"

#include <algorithm>
#include <cerrno>
#include <tuple>

namespace rpcrdma::rpc {
namespace {

/// With no path for this long, the server counts as lost.
constexpr Duration kServerAbsence = std::chrono::seconds(2);

/// How long after the last small call one connection still carries no bulk data. See
/// path_for_small_calls().
constexpr Duration kBulkFreeTime = std::chrono::seconds(1);

std::unique_ptr<transport::ChannelFactory> factory_for(const Path::Context& context,
                                                       Transport kind) {
  const ClientOptions& options = context.options;
  return context.environment.make_channel_factory(
      kind, {.path = {.reserved_port = options.reserved_port,
                      .traffic_class = options.traffic_class,
                      .silence_timeout = options.silence_timeout,
                      .relaxed_ordering = options.relaxed_ordering},
             .memory_registration = options.memory_registration,
             .memory_budget = options.memory_budget,
             .logger = options.logger});
}

bool can_take(const Path& path, const PendingCall& pending) {
  return path.connection().can_call() && (!path.is_held || pending.call.ahead_of_replay);
}

}  // namespace

PathSet::PathSet(Path::Context context, const Url& server)
    : context_(context),
      scheduler_(context.environment.scheduler),
      factory_(factory_for(context, server.transport)),
      absence_(scheduler_) {
  if (context.options.fallback_port && server.transport != Transport::tcp) {
    standby_factory_ = factory_for(context, Transport::tcp);
  }
  add_paths(server);
  only_ = paths_.size() == 1 ? &paths_.front() : nullptr;
}

void PathSet::add_paths(const Url& server) {
  const ClientOptions& options = context_.options;
  std::vector<std::string> hosts = options.hosts.empty() ? std::vector{server.host} : options.hosts;
  hosts.resize(std::min<std::size_t>(hosts.size(), Client::kMaxConnections));
  const auto host_count = static_cast<std::uint32_t>(hosts.size());
  const std::uint32_t count = std::clamp(options.connections, host_count, Client::kMaxConnections);
  Path::Group* const group = count > 1 || standby_factory_ ? this : nullptr;

  std::vector<Path*> preferred;
  for (std::uint32_t index = 0; index < count; ++index) {
    const std::uint32_t host = index % host_count;
    preferred.push_back(&paths_.emplace_back(
        context_, Path::Config{.url = {server.transport, hosts[host], server.port, server.path},
                               .factory = *factory_,
                               .group = group,
                               .number = index + 1,
                               .leader = index < host_count ? nullptr : &paths_[host],
                               .step = index / host_count}));
  }
  if (!standby_factory_) {
    return;
  }
  std::vector<Path*> standbys;
  standbys.reserve(host_count);
  for (std::uint32_t host = 0; host < host_count; ++host) {
    standbys.push_back(&paths_.emplace_back(
        context_, Path::Config{.url = {Transport::tcp, hosts[host], *options.fallback_port},
                               .factory = *standby_factory_,
                               .group = group,
                               .number = count + host + 1,
                               .is_standby = true}));
  }
  fallback_.emplace(context_, std::move(preferred), std::move(standbys));
}

void PathSet::connect(Function<void(Result<void>)> on_done) {
  if (is_single()) {
    paths_.front().connection().connect(std::move(on_done));
    return;
  }
  const bool is_new = !round_;
  round_ = is_new ? std::make_shared<Round>(scheduler_) : round_;
  round_->handlers.push_back(std::move(on_done));
  if (has_connected_path()) {
    round_->timer.start({}, [this] { end_round({}); });
  } else if (is_new) {
    ask(false);
    if (fallback_) {
      round_->timer.start(Fallback::kGrace, [this] { ask(true); });
    }
  }
}

/// Asks the preferred paths, or the standbys, to connect. on_connected() reports success, since any
/// path may bring it.
void PathSet::ask(bool standbys) {
  if (standbys) {
    round_->has_asked_standbys = true;
    round_->timer.cancel();
    fallback_->open_standbys();
  }
  for (Path& path : paths_) {
    if (!path.is_leader() || path.is_standby() != standbys) {
      continue;
    }
    ++round_->undecided;
    path.connection().connect([this, round = std::weak_ptr(round_)](const Result<void>& outcome) {
      if (outcome || round.expired()) {
        return;
      }
      const Error first =
          round_->first_error.emplace(round_->first_error.value_or(outcome.error()));
      if (--round_->undecided > 0) {
        return;
      }
      if (fallback_ && !round_->has_asked_standbys) {
        ask(true);
      } else {
        review();
        end_round(first);
      }
    });
  }
}

void PathSet::end_round(const Result<void>& outcome) {
  if (round_) {
    const auto handlers = std::move(std::exchange(round_, nullptr)->handlers);
    for (const auto& on_done : handlers) {
      on_done(outcome);
    }
  }
}

void PathSet::reconnect() {
  server_.forget_others();
  // Paths that are spread over the server's addresses have no others to try.
  const bool may_try_all_addresses =
      !has_connected_path() && (is_single() || paths_[1].is_standby());
  for (Path& path : paths_) {
    if (!is_shut_down_) {
      path.reconnect(may_try_all_addresses);
    }
  }
  if (!is_single()) {
    wake();
  }
}

void PathSet::shut_down() {
  is_shut_down_ = true;
  absence_.cancel();
  if (fallback_) {
    fallback_->shut_down();
  }
  end_round(Error{ErrorCode::cancelled, ECANCELED, "the client was closed"});
  for (Path& path : paths_) {
    path.connection().shut_down();
  }
}

void PathSet::need(const Call& call, TimePoint now) {
  if (is_single()) {
    only_->need(now);
    return;
  }
  if (!is_bulk(weight_of(call))) {
    small_call_at_ = now;
  }
  wake();
}

void PathSet::wake() {
  if (is_shut_down_) {
    return;
  }
  const TimePoint now = scheduler_.now();
  bool has_woken = false;
  for (Path& path : paths_) {
    if (!path.is_standby()) {
      has_woken = has_woken || path.is_dormant();
      path.need(now);
    }
  }
  if (fallback_) {
    fallback_->need();
  }
  if (has_woken || was_asleep_) {
    review();
  }
}

void PathSet::on_connected(Path& path, bool after_outage) {
  absence_.cancel();
  if (path.is_standby()) {
    fallback_->on_standby_connected(after_outage);
  }
  wake();
  review();
  end_round({});
}

void PathSet::on_changed(Path& path) {
  if (is_shut_down_) {
    return;
  }
  if (path.stage() == Path::Stage::open) {
    server_.adopt(path.identity());
    context_.log.server_back(path.status());
  }
  if (was_connected_ && !has_connected_path() && context_.owner.calls_waiting() > 0) {
    for (Path& other : paths_) {
      if (&other != &path) {
        other.connection().shorten_hold_off(path.pause_for_others());
      }
    }
  }
  if (context_.owner.calls_waiting() > 0) {
    wake();
  }
  review();
}

void PathSet::review() {
  if (is_shut_down_) {
    return;
  }
  const bool had_connection = std::exchange(was_connected_, has_connected_path());
  const auto is_idle = [this](const Path& path) {
    return path.is_dormant() && (!path.is_standby() || fallback_->is_on());
  };
  if (!was_connected_ && std::ranges::none_of(paths_, is_idle) && (had_connection || was_asleep_)) {
    absence_.start(kServerAbsence, [this] {
      context_.log.server_lost(kServerAbsence, context_.owner.calls_waiting(),
                               paths_.front().connection().last_fault());
    });
  }
  was_asleep_ =
      !was_connected_ && (had_connection || was_asleep_) && std::ranges::any_of(paths_, is_idle);
  if (fallback_) {
    fallback_->review();
  }
}

bool PathSet::has_connected_path() const {
  return std::ranges::any_of(paths_,
                             [](const Path& path) { return path.stage() != Path::Stage::closed; });
}

bool PathSet::has_open_path() const {
  return std::ranges::any_of(paths_,
                             [](const Path& path) { return path.stage() == Path::Stage::open; });
}

bool PathSet::has_open_path_beside(const Path& path) const {
  return std::ranges::any_of(paths_, [&path](const Path& other) {
    return other.stage() == Path::Stage::open &&
           other.identity().local.with_port(0) != path.identity().local.with_port(0);
  });
}

bool PathSet::is_in_use() const {
  return std::ranges::any_of(paths_, [](const Path& path) {
    return path.identity().connection != 0 && path.connection().state() != ConnectionState::idle;
  });
}

bool PathSet::carried_on_without(const Path& path, TimePoint since) const {
  if (!path.is_standby() && fallback_ && fallback_->is_on()) {
    return true;
  }
  return std::ranges::any_of(paths_, [&](const Path& other) {
    return other.stage() == Path::Stage::open && other.connected_at() < since &&
           other.is_standby() == path.is_standby();
  });
}

bool PathSet::admits_server_of(const Path& path) {
  // A path to the very same address and port is no conflict: it has just not yet noticed that its
  // server is gone.
  const auto conflicts = [&identity = path.identity()](const Path& other) {
    return other.stage() > Path::Stage::introducing && other.identity().server != identity.server &&
           !other.identity().has_same_end(identity);
  };
  return server_.admits(path.identity(), std::ranges::any_of(paths_, conflicts));
}

/// An idle path that is not probed, as on iWARP, may be open to a server that has since restarted.
/// Until a call shows that, it keeps every other path out.
void PathSet::check_open_paths() {
  for (Path& path : paths_) {
    if (path.stage() == Path::Stage::open && path.calls_depending() == 0) {
      path.report_losses();
    }
  }
}

introduction::LiveConnections PathSet::live() const {
  static_assert(std::size_t{2} * Client::kMaxConnections <=
                introduction::LiveConnections::kMaxKept);
  introduction::LiveConnections live;
  for (const Path& path : paths_) {
    live.newest = std::max(live.newest, path.connection().id());
    if (path.connection().state() != ConnectionState::idle) {
      live.kept.push_back(path.connection().id());
    }
  }
  return live;
}

Path* PathSet::find(ConnectionId id) {
  const auto found = std::ranges::find_if(paths_, [id](const Path& path) {
    return path.connection().id() == id && path.connection().state() == ConnectionState::connected;
  });
  return found == paths_.end() ? nullptr : &*found;
}

std::optional<int> PathSet::rank(const Path& path, const PendingCall& pending) const {
  const bool awaits_it = pending.call.ahead_of_replay && path.stage() == Path::Stage::gated;
  const bool is_home = pending.was_lost_on(path);
  if ((path.stage() != Path::Stage::open && !awaits_it) ||
      (pending.needs_drc() && !is_home &&
       !path.identity().is_safe_after(pending.last_loss->identity))) {
    return std::nullopt;
  }
  enum Rank : std::uint8_t {
    awaiting,
    trusted,
    standby,
    standby_on_probation,
    on_probation,
    last_resort
  };
  if (awaits_it) {
    return awaiting;
  }
  if (!path.is_standby()) {
    return path.is_on_probation() ? on_probation : trusted;
  }
  if (fallback_->is_on()) {
    return path.is_on_probation() ? standby_on_probation : standby;
  }
  return is_home && pending.needs_drc() ? std::optional<int>(last_resort) : std::nullopt;
}

/// Bulk data holds up whatever follows it on its connection. So while small calls are being made,
/// one connection is kept for them. That is done only if a second connection goes to the same
/// address, so that bulk data can still use every link.
const Path* PathSet::path_for_small_calls(const PendingCall& pending, int best,
                                          TimePoint now) const {
  if (!small_call_at_ || now - *small_call_at_ > kBulkFreeTime) {
    return nullptr;
  }
  for (auto reserved = paths_.begin(); reserved != paths_.end(); ++reserved) {
    const auto has_same_peer = [&](const Path& other) {
      return other.identity().peer == reserved->identity().peer && !other.is_held &&
             rank(other, pending) == best;
    };
    if (rank(*reserved, pending) == best &&
        std::any_of(std::next(reserved), paths_.end(), has_same_peer)) {
      return &*reserved;
    }
  }
  return nullptr;
}

Path* PathSet::choose(const PendingCall& pending, TimePoint now) {
  if (is_single()) {
    return can_take(*only_, pending) &&
                   (only_->stage() == Path::Stage::open || rank(*only_, pending))
               ? only_
               : nullptr;
  }
  return choose_among_several(pending, now);
}

Path* PathSet::choose_among_several(const PendingCall& pending, TimePoint now) {
  std::optional<int> best;
  for (const Path& path : paths_) {
    if (const std::optional<int> own = rank(path, pending)) {
      best = std::min(*own, best.value_or(*own));
    }
  }
  if (!best) {
    return nullptr;
  }
  const bool bulk = is_bulk(weight_of(pending.call));
  const Path* reserved = bulk ? path_for_small_calls(pending, *best, now) : nullptr;
  const auto cost = [now](const Path& path) {
    return std::tuple(path.is_quiet(now), path.load(), path.last_turn);
  };
  Path* chosen = nullptr;
  for (Path& path : paths_) {
    if (&path != reserved && can_take(path, pending) && rank(path, pending) == best &&
        (!bulk || path.has_room_for_bulk()) && (chosen == nullptr || cost(path) < cost(*chosen))) {
      chosen = &path;
    }
  }
  if (chosen != nullptr) {
    chosen->last_turn = ++turns_;
  }
  return chosen;
}

void PathSet::describe(ClientStatus& status) const {
  status.memory = factory_->memory();
  status.on_fallback = fallback_ && fallback_->is_on();
  status.fallbacks = fallback_ ? fallback_->count() : 0;
  for (const Path& path : paths_) {
    ConnectionStatus& added = status.connections.emplace_back(path.status());
    if (path.is_standby() && !status.on_fallback) {
      added.use = PathUse::standby;
    }
  }
}

std::string PathSet::trouble() const {
  if (!has_connected_path()) {
    for (const Path& path : paths_) {
      if (ConnectionStatus down = path.status();
          down.state == ConnectionState::connecting && !down.last_error.empty()) {
        return std::move(down.last_error);
      }
    }
  }
  return "";
}

}  // namespace rpcrdma::rpc
