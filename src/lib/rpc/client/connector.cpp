#include "lib/rpc/client/connector.hpp"

#include <algorithm>
#include <cerrno>

#include "support/wording.hpp"

namespace rpcrdma::rpc {
namespace {

using namespace std::chrono_literals;

/// For all the steps of one attempt: name, route and handshake.
constexpr Duration kAttemptTimeout = 10s;
constexpr std::size_t kMaxUnderWay = 6;

constexpr Duration kFirstBackoff = 10ms;
constexpr std::uint32_t kMaxDoublings = 10;

/// Attempts on a silent path cost the server nothing, and an attempt must be under way when the
/// path returns.
constexpr Duration kSilentPause = 250ms;
constexpr Duration kRefusedPause = 1s;
constexpr Duration kFirstPause = 2s;
constexpr Duration kRelaxedPause = 2s;

/// For this long after the path was last seen to work, silence is taken for a server that is slow
/// to accept, as one is after a restart with many clients. Each attempt adds to its queue, so the
/// pause doubles.
constexpr Duration kPathTrustedFor = 8s;
constexpr std::uint32_t kMaxUnansweredDoublings = 3;

bool is_silence(Reason reason) { return reason == Reason::timeout || reason == Reason::no_route; }

}  // namespace

class Connector::Attempt final : public transport::ChannelObserver {
 public:
  Attempt(Connector& owner, std::uint64_t index)
      : number(index), deadline(owner.scheduler_), connector_(owner) {}

  void on_open() override { connector_.on_opened(*this); }
  void on_closed(Fault fault) override { connector_.on_failed(*this, fault); }

  // The channel gets a new observer as it opens, before any of these can happen.
  void on_call(transport::IncomingCall&& /*call*/) override {}
  void on_undeliverable(transport::Xid /*xid*/, const std::string& /*cause*/) override {}

  std::uint64_t number;
  Timer deadline;  ///< Armed for as long as the attempt is under way.
  Address peer;
  std::unique_ptr<transport::Channel> channel;

 private:
  Connector& connector_;
};

Connector::Connector(Scheduler& scheduler, Resolver& resolver, transport::ChannelFactory& factory,
                     Target target, std::uint32_t seed, Owner& owner)
    : scheduler_(scheduler),
      resolver_(resolver),
      factory_(factory),
      target_(std::move(target)),
      owner_(owner),
      random_(seed),
      next_(scheduler),
      last_good_(target_.last_good),
      deleter_(scheduler) {}

Connector::~Connector() = default;

void Connector::start(std::optional<Reason> loss) {
  attempts_ = 0;
  last_failure_ = Reason::peer_closed;
  note_outcome(loss.value_or(Reason::timeout));
  pause_began_ = scheduler_.now();
  schedule();
}

void Connector::stop() {
  next_.cancel();
  while (!under_way_.empty()) {
    abandon(*under_way_.front());
  }
}

void Connector::reschedule() {
  if (next_.armed() && scheduled_pace_ == Pace::relaxed) {
    schedule();
  }
}

void Connector::hold_off(Duration length) {
  if (next_.armed()) {
    hold_off_until_ = scheduler_.now() + length;
    schedule();
  }
}

std::optional<Duration> Connector::time_to_next_attempt() const {
  if (!next_.armed()) {
    return std::nullopt;
  }
  return std::max(next_.due() - scheduler_.now(), Duration::zero());
}

void Connector::note_outcome(Reason reason) {
  const bool was_answered = reason == Reason::peer_closed || reason == Reason::peer_reset ||
                            reason == Reason::refused || reason == Reason::rejected ||
                            reason == Reason::requested || reason == Reason::reply_timeout;
  path_trusted_until_ = was_answered ? scheduler_.now() + kPathTrustedFor : TimePoint();
  unanswered_ = 0;
}

Duration Connector::pause() const {
  const bool is_silent = !last_failure_ || is_silence(*last_failure_);
  Duration longest = is_silent ? kSilentPause : kRefusedPause;
  if (scheduled_pace_ == Pace::relaxed) {
    longest = kRelaxedPause;
  }
  if (!last_failure_ && pause_began_ < path_trusted_until_) {
    longest = std::max(longest,
                       kSilentPause * (1U << std::min(unanswered_ - 1, kMaxUnansweredDoublings)));
  }
  if (!last_failure_) {
    return scheduled_pace_ == Pace::first ? kFirstPause : longest;
  }
  if (backoff_steps_ == 0) {
    return Duration::zero();
  }
  return std::min(kFirstBackoff * (1U << std::min(backoff_steps_ - 1, kMaxDoublings)), longest);
}

void Connector::schedule() {
  scheduled_pace_ = owner_.pace();
  // Jitter spreads out the clients that one outage has lined up.
  const Duration full = pause();
  const Duration jittered = full - full * static_cast<int>(random_() % 400) / 1000;
  const TimePoint now = scheduler_.now();
  next_.start(std::max({pause_began_ + jittered, hold_off_until_, now}) - now,
              [this] { launch(); });
}

void Connector::launch() {
  ++backoff_steps_;
  ++unanswered_;
  last_failure_.reset();
  pause_began_ = scheduler_.now();
  schedule();
  // The oldest attempt is left to run until its timeout, so that even a very slow path can connect.
  if (under_way_.size() == kMaxUnderWay) {
    abandon(**std::next(under_way_.begin()));
  }
  const std::shared_ptr<Attempt> attempt =
      under_way_.emplace_back(std::make_shared<Attempt>(*this, attempts_++));
  attempt->deadline.start(kAttemptTimeout, [this, late = attempt.get()] {
    const std::string waited = "no answer for " + format_duration(kAttemptTimeout);
    on_failed(*late, late->channel ? Fault{Reason::timeout, ETIMEDOUT, waited}
                                   : Fault{Reason::name_lookup, ETIMEDOUT,
                                           "the name service gave " + waited});
  });
  resolver_.resolve(target_.url.host, target_.url.port, target_.family,
                    [this, weak = std::weak_ptr(attempt)](const Resolver::LookupResult& addresses) {
                      if (const auto live = weak.lock(); live && live->deadline.armed()) {
                        on_resolved(*live, addresses);
                      }
                    });
}

// A server knows its clients by their source address, in its exports and in its DRC. Connecting to
// another of its addresses may change our source address, and then we could be refused, or have
// non-idempotent calls run twice.
std::vector<Address> Connector::candidates(std::vector<Address> addresses) const {
  if (!tries_all_addresses_ && std::ranges::count(addresses, last_good_) > 0) {
    return {last_good_};
  }
  const AddressFamily family = (last_good_ == Address() ? leader_ : last_good_).family();
  if (std::ranges::count(addresses, family, &Address::family) > 0) {
    std::erase_if(addresses, [family](const Address& other) { return other.family() != family; });
  }
  if (!tries_all_addresses_ && leader_ != Address()) {
    // A name service may give them in another order each time.
    std::ranges::sort(addresses);
    const auto place = std::ranges::lower_bound(addresses, leader_) - addresses.begin();
    return {addresses[(static_cast<std::size_t>(place) + step_) % addresses.size()]};
  }
  return addresses;
}

void Connector::on_resolved(Attempt& attempt, const Resolver::LookupResult& addresses) {
  if (!addresses) {
    address_count_ = 1;
    on_failed(attempt, addresses.error());
    return;
  }
  const std::vector<Address> choices = candidates(*addresses);
  address_count_ = choices.size();
  attempt.peer = choices[attempt.number % address_count_];
  auto channel = factory_.connect(attempt.peer);
  if (!channel) {
    on_failed(attempt, channel.error());
    return;
  }
  attempt.channel = std::move(*channel);
  attempt.channel->observe(attempt);
}

void Connector::on_opened(Attempt& attempt) {
  std::unique_ptr<transport::Channel> channel = std::move(attempt.channel);
  last_good_ = attempt.peer;
  tries_all_addresses_ = false;
  stop();
  owner_.on_channel_opened(std::move(channel));
}

void Connector::on_failed(Attempt& attempt, const Fault& fault) {
  abandon(attempt);
  if (attempt.number + 1 == attempts_) {
    last_failure_ = fault.reason;
    note_outcome(fault.reason);
    schedule();
  }
  owner_.on_attempt_failed(attempt.peer, fault);
}

void Connector::abandon(Attempt& attempt) {
  attempt.deadline.cancel();
  const auto found = std::ranges::find(under_way_, &attempt, &std::shared_ptr<Attempt>::get);
  if (attempt.channel) {
    // It has carried no call, so the server need not see an abort.
    attempt.channel->close(fabric::CloseMode::orderly);
    deleter_.delete_later(std::move(*found), *attempt.channel);
  } else {
    deleter_.delete_later(std::move(*found));
  }
  under_way_.erase(found);
}

}  // namespace rpcrdma::rpc
