// Leases, the records that outlast a crash, and the grace period that follows one.
//
// A client has a record on stable storage for as long as it may hold state, and the record is saved
// before the reply that grants the state. When a client loses its state the record is removed, and
// the removal is saved before conflicting state is granted to another client. So a client that has
// a record can safely reclaim (RFC 8881 §8.4.3).

#include <fmt/core.h>

#include <algorithm>

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {
namespace {

std::int64_t in_milliseconds(Duration length) { return length / std::chrono::milliseconds(1); }

constexpr std::uint32_t kAnyLocks = kLocks | kDelegations;

std::int64_t count_holders(const Records& records, std::uint32_t holding) {
  return std::ranges::count_if(
      records, [&](const auto& record) { return (record.second.holdings & holding) != 0; });
}

const char* what_waits(bool locks, bool opens) {
  if (opens) {
    return locks ? "opens and locks" : "opens";
  }
  return locks ? "locks" : "deny modes";
}

/// The locks that a client took under a delegation are its own secret.
std::uint32_t reclaimable(const Record& record) {
  const bool was_delegated =
      (record.holdings & (kDelegations | kRevokedDelegations)) == kDelegations;
  return record.holdings | (was_delegated && (record.holdings & kRevokedLocks) == 0 ? kLocks : 0U);
}

void mark_unsaved(Tables& tables, const std::string& owner) {
  tables.unsaved.insert(owner);
  ++tables.record_changes;
}

void write_record(Tables& tables, Client& client, std::uint32_t holdings) {
  // Until the client has freed its revoked stateids it would reclaim those locks too, so the record
  // allows none.
  holdings &= ~(kRevokedLocks | kRevokedDelegations);
  if (client.revoked > 0) {
    holdings = (holdings & ~kLocks) | ((holdings & kDelegations) != 0 ? kRevokedLocks : 0U);
  }
  const Record wanted{client.principal,
                      holdings | (client.revoked_delegations > 0 ? kRevokedDelegations : 0U),
                      static_cast<std::uint32_t>(tables.lease_time.count()), client.peer.host(),
                      client.co_verifier};
  if (Record& record = tables.records[client.owner]; record != wanted) {
    record = wanted;
    mark_unsaved(tables, client.owner);
    client.record_change = tables.record_changes;
  }
}

void stop_awaiting(Tables& tables, const std::string& owner) {
  if (const auto gone = tables.awaited.extract(owner)) {
    tables.awaited_locks -= (gone.mapped().holdings & kAnyLocks) != 0 ? 1U : 0U;
    tables.awaited_delegations -= (gone.mapped().holdings & kDelegations) != 0 ? 1U : 0U;
    tables.awaited_deny_modes -= (gone.mapped().holdings & kDenyModes) != 0 ? 1U : 0U;
  }
}

/// Clients that have not finished reclaiming lose their records, so they cannot reclaim after
/// another restart either.
void end_grace(Tables& tables, TimePoint now) {
  const std::int64_t missing = std::ssize(tables.awaited);
  while (!tables.awaited.empty()) {
    forget_record(tables, std::string(tables.awaited.begin()->first));
  }
  const Duration length = now - *std::exchange(tables.grace_began, std::nullopt);
  tables.deferred.log.push_back(
      {missing == 0 ? LogLevel::info : LogLevel::warn,
       "grace_ended",
       missing == 0 ? "every client is back, so nothing waits for them any more"
                    : fmt::format("nothing waits any more; clients that did not come back, "
                                  "and have lost what they held: {}",
                                  missing),
       {{"clients", missing}, {"grace_ms", in_milliseconds(length)}}});
}

/// A client that is in the middle of its reclaims gets time to finish, up to one more lease.
void extend_grace(Tables& tables, TimePoint now) {
  constexpr Duration kReclaimExtension = std::chrono::seconds(2);
  const Duration more =
      std::clamp<Duration>(now + kReclaimExtension - tables.grace_ends, Duration::zero(),
                           tables.lease_time - tables.grace_extension);
  tables.grace_extension += more;
  tables.grace_ends += more;
}

std::uint32_t present_holdings(const Client& client) {
  return (client.opens.empty() ? 0U : kOpens) | (client.ranges == 0 ? 0U : kLocks) |
         (client.deny_opens == 0 ? 0U : kDenyModes) |
         (client.delegated_files.empty() ? 0U : kOpens | kDelegations);
}

/// Opens and locks come and go too fast to follow on disk, so they stay in a record until a whole
/// lease has passed without any. A deny mode would hold up every open after a restart, so it leaves
/// the record at once.
void review_record(Tables& tables, Client& client, bool period_is_over) {
  if (!period_is_over && (client.deny_opens > 0 || (client.recent_holdings & kDenyModes) == 0)) {
    return;
  }
  // A client whose reclaims were cut short by the end of grace does not know yet what it has lost.
  if (!client.reclaim_complete || client.lease_expired) {
    return;
  }
  const std::uint32_t holdings = present_holdings(client) | (client.recent_holdings & ~kDenyModes);
  client.recent_holdings = period_is_over ? present_holdings(client) : holdings;
  if (holdings == 0) {
    forget_record(tables, client.owner);
  } else {
    write_record(tables, client, holdings);
  }
}

LogRecord expiry_record(const Client& client, Duration silence, bool is_dropped) {
  return {is_dropped ? LogLevel::warn : LogLevel::info,
          "lease_expired",
          fmt::format("the client at {} has been silent for {} s; {}", client.peer.host(),
                      silence / std::chrono::seconds(1),
                      is_dropped ? "its locks and opens are released" : "it held no lock"),
          {{"peer", client.peer.to_string()},
           {"client", client.owner.substr(0, StateReport::kMaxName)},
           {"opens", std::ssize(client.opens)},
           {"locks", static_cast<std::int64_t>(client.ranges)}}};
}

/// A client with locks or deny modes is dropped as soon as its lease expires, because a local
/// program may be waiting unseen. Any other becomes a courtesy client and keeps its sessions, so
/// that a retransmission after a long outage still gets its cached reply.
/// Returns when to check again, unless it has dropped the client.
std::optional<TimePoint> check_lease(Tables& tables, Client& client, TimePoint now) {
  // Calls renew the lease without the tables' lock, so its time is final only once they are held
  // back. A running call keeps the lease alive.
  if (!client.lease_expired && now - client.shared->renewed() > tables.lease_time &&
      hold_back_calls(tables, client)) {
    client.shared->renew(now);
  }
  const TimePoint renewed = client.shared->renewed();
  const Duration silence = now - renewed;
  if (silence <= tables.lease_time) {
    return renewed + tables.lease_time + Duration(1);
  }
  const bool is_in_the_way = client.ranges > 0 || client.deny_opens > 0;
  if (client.confirmed && !std::exchange(client.lease_expired, true)) {
    tables.deferred.log.push_back(expiry_record(client, silence, is_in_the_way));
    forget_record(tables, client.owner);
  }
  if (!client.confirmed || is_in_the_way || silence > tables.lease_time + tables.limits.courtesy) {
    drop_client(tables, client);
    return std::nullopt;
  }
  return renewed + tables.lease_time + tables.limits.courtesy + Duration(1);
}

}  // namespace

void begin_grace(Tables& tables, Records found, TimePoint now) {
  if (found.empty()) {
    return;
  }
  // A client goes by the lease that it was last told of.
  std::chrono::seconds length = tables.lease_time;
  for (const auto& [owner, record] : found) {
    length = std::max(length, std::chrono::seconds(record.lease_seconds));
  }
  const std::int64_t locking = count_holders(found, kAnyLocks);
  const std::int64_t denying = count_holders(found, kDenyModes);
  tables.deferred.log.push_back(
      {LogLevel::info,
       "grace_began",
       fmt::format("new {} wait up to {} s for earlier clients to reclaim: {}, of which {} held "
                   "locks or delegations and {} deny modes",
                   what_waits(locking > 0, denying > 0), length.count(), found.size(), locking,
                   denying),
       {{"clients", std::ssize(found)}, {"grace_ms", in_milliseconds(length)}}});
  tables.awaited_delegations = static_cast<std::size_t>(count_holders(found, kDelegations));
  tables.records = found;
  tables.awaited = std::move(found);
  tables.awaited_locks = static_cast<std::size_t>(locking);
  tables.awaited_deny_modes = static_cast<std::size_t>(denying);
  tables.grace_began = now;
  tables.grace_ends = now + length;
}

bool in_grace(const Tables& tables) { return !tables.awaited.empty(); }

bool awaits_locks(const Tables& tables) { return tables.awaited_locks > 0; }

Status check_grace(const Tables& tables, const Client& client, std::uint32_t holdings,
                   bool reclaim) {
  if (reclaim) {
    if (!in_grace(tables) || client.reclaim_complete) {
      return Status::no_grace;
    }
    const auto found = tables.awaited.find(client.owner);
    const bool held_it = found != tables.awaited.end() &&
                         found->second.principal == client.principal &&
                         (holdings & ~reclaimable(found->second)) == 0;
    return held_it ? Status::ok : Status::reclaim_bad;
  }
  // Only what a reclaim could conflict with must wait (§8.4.2.1). Locks are advisory, so they
  // conflict with no open.
  const bool must_wait = ((holdings & kOpens) != 0 && tables.awaited_deny_modes > 0) ||
                         ((holdings & kLocks) != 0 && awaits_locks(tables)) ||
                         ((holdings & kDenyModes) != 0 && in_grace(tables));
  return must_wait || !client.reclaim_complete ? Status::grace : Status::ok;
}

Status complete_reclaim(Tables& tables, ClientId id, TimePoint now) {
  Client* client = find_client(tables, id);
  if (client == nullptr) {
    return Status::badsession;
  }
  if (std::exchange(client->reclaim_complete, true)) {
    return Status::complete_already;
  }
  stop_awaiting(tables, client->owner);
  review_record(tables, *client, true);
  if (tables.grace_began && !in_grace(tables)) {
    end_grace(tables, now);
  }
  return Status::ok;
}

void record_holdings(Tables& tables, Client& client, std::uint32_t holdings) {
  client.recent_holdings |= holdings;
  tables.is_reclaiming = tables.is_reclaiming || (in_grace(tables) && !client.reclaim_complete);
  const auto found = tables.records.find(client.owner);
  const std::uint32_t recorded = found == tables.records.end() ? 0 : found->second.holdings;
  if ((holdings & ~recorded) != 0) {
    write_record(tables, client, recorded | holdings);
  }
}

void rewrite_record(Tables& tables, Client& client) {
  if (const auto found = tables.records.find(client.owner); found != tables.records.end()) {
    write_record(tables, client, found->second.holdings);
  }
}

void forget_record(Tables& tables, const std::string& owner) {
  stop_awaiting(tables, owner);
  if (tables.records.erase(owner) > 0) {
    mark_unsaved(tables, owner);
  }
}

void renew_lease(Tables& tables, Client& client, TimePoint now) {
  client.shared->renew(now);
  if (std::exchange(client.lease_expired, false) && client.reclaim_complete) {
    record_holdings(tables, client, present_holdings(client));
  }
}

void set_due(Tables& tables, Client& client, TimePoint due) {
  tables.due.erase({std::exchange(client.due, due), client.id});
  tables.due.emplace(due, client.id);
}

std::size_t expire_state(Tables& tables, TimePoint now) {
  if (std::exchange(tables.is_reclaiming, false)) {
    extend_grace(tables, now);
  }
  if (tables.grace_began && (now >= tables.grace_ends || !in_grace(tables))) {
    end_grace(tables, now);
  }
  std::size_t count = 0;
  for (; !tables.due.empty() && tables.due.begin()->first <= now; ++count) {
    Client& client = tables.clients.at(tables.due.begin()->second);
    const bool period_is_over = now >= client.next_review;
    if (period_is_over) {
      client.next_review = now + tables.lease_time;
    }
    review_record(tables, client, period_is_over);
    // A review is never more than a lease away, so a courtesy client that returns is seen in time.
    if (const auto next_check = check_lease(tables, client, now)) {
      set_due(tables, client, std::min(*next_check, client.next_review));
    }
  }
  poll_waiters(tables);
  expire_delegations(tables, now);
  return count;
}

void discount_pause(Tables& tables, Duration pause, TimePoint now) {
  tables.grace_ends += pause;
  for (const auto& [due, id, number] : tables.delegations_due) {
    Delegation& delegation = tables.clients.at(id).delegations.at(number);
    delegation.ends += delegation.phase == Delegation::Phase::recalled ? pause : Duration::zero();
  }
  for (auto& [id, client] : tables.clients) {
    client.shared->renew(std::min(client.shared->renewed() + pause, now));
  }
}

}  // namespace rpcrdma::server::v4::state
