#include "client/v4/state/delegations.hpp"

#include <algorithm>

namespace rpcrdma::client::v4 {
namespace {

using Phase = HeldDelegation::Phase;

/// A grant whose OPEN was in flight while more than this many delegations ended is not trusted.
constexpr std::size_t kMaxEnded = 4096;

/// Beyond this many waiting returns, a recall of a delegation that we do not know must wait.
constexpr std::size_t kMaxWaitingStrays = 1024;

/// After this long a writer goes ahead, and the server recalls whatever is in its way.
constexpr Duration kLongestWaitForReturn = std::chrono::seconds(1);

}  // namespace

Duration HeldDelegation::trusted_for() const {
  const Session& session = owner.session_;
  if (phase != Phase::held || !session.is_ready()) {
    return Duration::zero();
  }
  return std::max(session.last_renewed() + owner.trust_after_renewal_ - session.scheduler().now(),
                  Duration::zero());
}

OpenState HeldDelegation::open_locally(const Caller& caller, Rights rights) {
  if (trusted_for() == Duration::zero() || (!writes && (rights & kMayWrite) != 0)) {
    return 0;
  }
  owner.held_.splice(owner.held_.end(), owner.held_, place);
  return owner.claimant_.open_locally(caller, *this, rights);
}

void HeldDelegation::give_back() { owner.give_back(*this, Releases::kAtLeisure); }

Delegations::Delegations(Session& session, Releases& releases, Claimant& claimant)
    : session_(session),
      releases_(releases),
      claimant_(claimant),
      unused_timer_(session.scheduler()),
      returned_(session.scheduler()) {}

bool Delegations::are_wanted() const noexcept {
  return is_sound_ && session_.settings().max_delegations > 0;
}

/// A server may revoke a delegation that it cannot recall well within a lease: Linux takes a file
/// lease away after 45 s, which is half of the usual lease. Renewals come after a third.
void Delegations::set_lease_length(Duration length) noexcept {
  constexpr Duration kLongestTrust = std::chrono::seconds(40);
  trust_after_renewal_ = std::min(length * 4 / 9, kLongestTrust);
}

void Delegations::set_sound(bool is_sound) {
  if (std::exchange(is_sound_, is_sound) && !is_sound) {
    doubt();
  }
}

/// It also spoils every ticket, so that no grant that is on its way is trusted.
void Delegations::doubt() {
  ended_.clear();
  ++ended_count_;
  give_back_all();
}

void Delegations::note_ended(const wire::Stateid& stateid) {
  if (ended_.size() == kMaxEnded) {
    ended_.pop_front();
  }
  ended_.push_back(stateid.other);
  ++ended_count_;
}

/// A recall can overtake the reply that grants the delegation (RFC 8881 §2.10.6.3), and so can the
/// return of one that the reply grants again.
bool Delegations::has_ended_since(std::uint64_t ticket, const wire::Stateid& stateid) const {
  const std::uint64_t count = ended_count_ - ticket;
  return count > ended_.size() || std::find(ended_.end() - static_cast<std::ptrdiff_t>(count),
                                            ended_.end(), stateid.other) != ended_.end();
}

void Delegations::note(const Grant& grant) {
  const bool writes = grant.delegation.type == wire::DelegationType::write;
  if ((!writes && grant.delegation.type != wire::DelegationType::read) ||
      grant.epoch != session_.epoch()) {
    return;
  }
  const HeldStateid stateid = HeldStateid::of(grant.delegation.stateid, grant.epoch);
  HeldPtr delegation = find(grant.open.file);
  if (delegation && delegation->phase == Phase::returning && delegation->stateid != stateid) {
    table_.erase(delegation->file);
    delegation.reset();
  }
  if (!delegation) {
    delegation = std::make_shared<HeldDelegation>(*this);
    delegation->file = grant.open.file;
    delegation->opener = grant.open.opener;
    delegation->granted_with = grant.number;
    add(delegation);
    ++granted_;
  } else if (delegation->stateid != stateid && delegation->stateid.epoch == grant.epoch) {
    // Of two for one file, a write delegation is kept, or else the older.
    const bool upgrades = writes && !delegation->writes;
    return_stray(delegation->file, grant.open.opener, upgrades ? delegation->stateid : stateid);
    if (!upgrades) {
      return;
    }
  }
  delegation->writes = writes || (delegation->writes && delegation->stateid == stateid);
  delegation->stateid = stateid;
  save(*delegation);
  if (grant.delegation.recall || !grant.is_wanted || !are_wanted() ||
      has_ended_since(grant.ticket, stateid.value)) {
    give_back(*delegation, Releases::kAtOnce);
  }
  while (held_.size() > session_.settings().max_delegations) {
    held_.front()->give_back();
  }
}

void Delegations::add(const HeldPtr& delegation) {
  delegation->place = held_.insert(held_.end(), delegation.get());
  table_.emplace(delegation->file, delegation);
}

void Delegations::save(HeldDelegation& delegation) {
  session_.journal().save(delegation.saved, RecordKind::delegation, delegation.file,
                          delegation.opener, delegation.stateid, delegation.writes);
}

void Delegations::inherit() {
  for (Record& record : session_.journal().inherit(RecordKind::delegation)) {
    const auto delegation = std::make_shared<HeldDelegation>(*this);
    record.read(delegation->file, delegation->opener, delegation->stateid, delegation->writes);
    delegation->saved = std::move(record);
    // Of two for one file, the older was being returned.
    if (const HeldPtr older = find(delegation->file)) {
      held_.erase(older->place);
      table_.erase(older->file);
      older->phase = Phase::returning;
      releases_.return_delegation(older, Releases::kSoon);
    }
    add(delegation);
  }
}

Delegations::HeldPtr Delegations::find(const FileHandle& file) const {
  const auto found = table_.empty() ? table_.end() : table_.find(file);
  return found != table_.end() ? found->second : nullptr;
}

Delegations::HeldPtr Delegations::find_usable(const FileHandle& file, std::uint32_t access) const {
  HeldPtr delegation = find(file);
  return delegation && delegation->phase != Phase::returning && !delegation->is_revoked &&
                 delegation->covers(access)
             ? delegation
             : nullptr;
}

bool Delegations::is_trusted(const FileHandle& file, std::uint32_t access) const {
  const HeldPtr delegation = find_usable(file, access);
  return delegation && delegation->trusted_for() > Duration::zero();
}

void Delegations::give_back(HeldDelegation& delegation, Duration linger) {
  if (delegation.phase != Phase::held) {
    releases_.hasten(linger);
    return;
  }
  held_.erase(delegation.place);
  HeldPtr held = find(delegation.file);
  if (!claimant_.is_open(delegation.file)) {
    delegation.phase = Phase::returning;
    releases_.return_delegation(std::move(held), linger);
    return;
  }
  delegation.phase = Phase::claiming;
  session_.in_background(
      [this, held = std::move(held)](const Caller& task) { return claim_and_return(task, held); });
}

/// RFC 8881 §10.4.4. A recall that comes meanwhile finds it under way, so the return does not wait.
Async<void> Delegations::claim_and_return(const Caller& task, HeldPtr delegation) {
  co_await session_.pause(task.interruption, Duration::zero());
  co_await claimant_.claim(task, delegation->file);
  if (delegation->writes && holder_ != nullptr) {
    co_await holder_->flush(task.interruption, delegation->file);
  }
  delegation->phase = Phase::returning;
  releases_.return_delegation(std::move(delegation), Releases::kAtOnce);
}

void Delegations::give_back_all() {
  while (!held_.empty()) {
    give_back(*held_.front(), Releases::kSoon);
  }
}

void Delegations::return_stray(const FileHandle& file, const Credentials& opener,
                               const HeldStateid& stateid) {
  note_ended(stateid.value);
  releases_.return_delegation(std::make_shared<HeldState>(HeldState{file, opener, stateid}),
                              Releases::kAtOnce);
}

void Delegations::note_returned(HeldState& state) {
  note_ended(state.stateid.value);
  state.saved.erase();
  if (const auto found = table_.find(state.file);
      found != table_.end() && found->second.get() == &state) {
    table_.erase(found);
  }
  returned_.notify_all();
}

Async<void> Delegations::make_way_for_writer(Interruption* interruption, const FileHandle& file) {
  const HeldPtr delegation = find(file);
  if (!delegation || (delegation->writes && delegation->phase != Phase::returning)) {
    co_return;
  }
  give_back(*delegation, Releases::kAtOnce);
  const Scheduler& clock = session_.scheduler();
  const TimePoint deadline = clock.now() + kLongestWaitForReturn;
  while (find(file) == delegation && !interrupted(interruption) && clock.now() < deadline) {
    co_await returned_.wait(interruption, deadline - clock.now());
  }
}

void Delegations::note_closed(const FileHandle& file) {
  if (const HeldPtr delegation = find(file);
      delegation && delegation->writes && delegation->phase == Phase::held) {
    delegation->last_closed = session_.scheduler().now();
    unused_.emplace_back(delegation->last_closed, delegation);
    if (!unused_timer_.armed()) {
      unused_timer_.start(kUnusedLifetime, [this] { return_unused(); });
    }
  }
}

void Delegations::return_unused() {
  const TimePoint closed_by = session_.scheduler().now() - kUnusedLifetime;
  for (; !unused_.empty() && unused_.front().first <= closed_by; unused_.pop_front()) {
    if (const HeldPtr delegation = unused_.front().second.lock();
        delegation && delegation->last_closed <= closed_by &&
        !claimant_.is_open(delegation->file)) {
      give_back(*delegation, Releases::kSoon);
    }
  }
  if (!unused_.empty()) {
    unused_timer_.start(kUnusedLifetime / 2, [this] { return_unused(); });
  }
}

/// A delegation that we do not know was granted in a reply that is on its way, or was lost. Nothing
/// was done under it, so it can go back at once.
Status Delegations::recall(const FileHandle& file, const wire::Stateid& stateid) {
  const HeldStateid recalled = HeldStateid::of(stateid, session_.epoch());
  if (const HeldPtr delegation = find(file); delegation && delegation->stateid == recalled) {
    recalled_ += delegation->phase == Phase::held ? 1U : 0U;
    give_back(*delegation, Releases::kAtOnce);
    return Status::ok;
  }
  if (releases_.returns_waiting() >= kMaxWaitingStrays + table_.size()) {
    note_ended(stateid);
    return Status::delay;
  }
  return_stray(file, session_.settings().mounter, recalled);
  return Status::ok;
}

void Delegations::recall_any(std::uint32_t keep, bool reads, bool writes) {
  const auto is_meant = [&](const HeldDelegation* one) { return one->writes ? writes : reads; };
  auto count = static_cast<std::size_t>(std::ranges::count_if(held_, is_meant));
  for (auto next = held_.begin(); count > keep;) {
    if (HeldDelegation* const delegation = *next++; is_meant(delegation)) {
      --count;
      ++recalled_;
      give_back(*delegation, Releases::kSoon);
    }
  }
}

std::optional<DelegationHolder::View> Delegations::view(const FileHandle& file) {
  const HeldPtr delegation = find(file);
  if (!delegation || !delegation->writes) {
    return std::nullopt;
  }
  const auto view = holder_ != nullptr ? holder_->view(file) : std::nullopt;
  if (!view) {
    give_back(*delegation, Releases::kAtOnce);
  }
  return view;
}

}  // namespace rpcrdma::client::v4
