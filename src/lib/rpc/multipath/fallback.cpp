#include "lib/rpc/multipath/fallback.hpp"

#include <algorithm>

namespace rpcrdma::rpc {
namespace {

constexpr Duration kSlowOpening = std::chrono::seconds(2);
constexpr Duration kSecondLook = std::chrono::seconds(1);
constexpr Duration kClosingPeriod = std::chrono::seconds(1);

const Path* first_of(std::span<Path* const> paths, bool (*is_sought)(const Path&)) {
  const auto found =
      std::ranges::find_if(paths, [&](const Path* path) { return is_sought(*path); });
  return found == paths.end() ? nullptr : *found;
}

bool has_opened(const Path& path) { return path.stage() == Path::Stage::open; }
bool is_trusted(const Path& path) { return has_opened(path) && !path.is_on_probation(); }
bool is_being_checked(const Path& path) {
  return path.stage() != Path::Stage::closed && !path.is_on_probation();
}
bool is_idle(const Path& path) { return path.is_dormant(); }
bool is_awake(const Path& path) { return path.connection().state() != ConnectionState::idle; }
bool may_return_at_once(const Path& path) { return is_awake(path) && !path.is_on_probation(); }

}  // namespace

Fallback::Fallback(Path::Context context, std::vector<Path*> preferred, std::vector<Path*> standbys)
    : context_(context),
      preferred_(std::move(preferred)),
      standbys_(std::move(standbys)),
      step_(context.environment.scheduler),
      closing_(context.environment.scheduler) {}

void Fallback::need() {
  if (state_ != State::off) {
    for (Path* standby : standbys_) {
      standby->need(context_.environment.scheduler.now());
    }
  }
}

void Fallback::open_standbys() {
  if (state_ == State::off) {
    state_ = State::opening;
    was_down_too_ = false;
    opening_since_ = context_.environment.scheduler.now();
    step_.cancel();
    closing_.cancel();
    need();
  }
}

void Fallback::review() {
  if (const Path* trusted = first_of(preferred_, is_trusted)) {
    end(*trusted);
  } else if (first_of(preferred_, is_idle) != nullptr) {
    // RDMA is not known to be failing until a call has made it try to connect.
    if (state_ == State::off || (state_ != State::on && first_of(standbys_, is_awake) == nullptr)) {
      state_ = State::off;
      step_.cancel();
    }
  } else if (state_ == State::off && first_of(preferred_, is_being_checked) != nullptr) {
    step_.cancel();
  } else if (state_ == State::off) {
    const Duration grace = first_of(preferred_, may_return_at_once) ? kGrace : Duration();
    if (!step_.armed() || grace == Duration()) {
      step_.start(grace, [this] {
        open_standbys();
        review();
      });
    }
  } else if (const Path* standby = first_of(standbys_, has_opened);
             standby != nullptr && state_ == State::opening) {
    // A frozen server's kernel accepts a connection at once, and only its first reply is late.
    const bool was_slow = context_.environment.scheduler.now() - opening_since_ > kSlowOpening;
    was_down_too_ || was_slow ? take_second_look() : begin(*standby);
  }
}

void Fallback::take_second_look() {
  state_ = State::second_look;
  for (Path* path : preferred_) {
    path->connection().skip_backoff();
  }
  step_.start(kSecondLook, [this] {
    for (Path* path : preferred_) {
      if (has_opened(*path)) {
        path->lift_probation();
      }
    }
    state_ = State::opening;
    was_down_too_ = false;
    opening_since_ = context_.environment.scheduler.now();
    review();
    context_.owner.send_waiting();
  });
}

void Fallback::begin(const Path& standby) {
  state_ = State::on;
  ++count_;
  const Path& failed = *preferred_.front();
  context_.log.fallback_began(standby.status(), failed.status().transport,
                              failed.connection().last_fault());
  for (Path* path : preferred_) {
    path->release_held_calls();  // A call that breaks every RDMA connection may pass on TCP.
  }
  context_.owner.send_waiting();
}

void Fallback::end(const Path& trusted) {
  if (state_ == State::on) {
    context_.log.fallback_ended(trusted.status());
  }
  state_ = State::off;
  step_.cancel();
  if (!closing_.armed() && first_of(standbys_, is_awake) != nullptr) {
    closing_.start({}, [this] { close_standbys(); });
  }
}

/// Each standby stays open until no call depends on it.
void Fallback::close_standbys() {
  closing_.start(kClosingPeriod, [this] { close_standbys(); });
  for (Path* standby : standbys_) {
    if (standby->calls_depending() == 0 && standby->pinned.empty()) {
      standby->connection().retire({Reason::idle, 0, "the fallback is no longer needed"});
    }
  }
  if (first_of(standbys_, is_awake) == nullptr) {
    closing_.cancel();
  }
}

void Fallback::shut_down() {
  step_.cancel();
  closing_.cancel();
}

}  // namespace rpcrdma::rpc
