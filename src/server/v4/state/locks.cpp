// Byte-range locks between the owners that this server knows, and those who wait for them.

#include <algorithm>

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {
namespace {

/// Makes a change to an owner's locks within `range`, and keeps the index and the sums right.
template <typename Change>
void change_ranges(Tables& tables, Client& client, OwnerLocks& locks, const LockRange& range,
                   Change change) {
  // A lock that only touches the range may be merged into it.
  const LockRange affected{range.first - (range.first > 0 ? 1 : 0),
                           range.last + (range.last < LockRange::kLastByte ? 1 : 0)};
  LockIndex& index = tables.files.at(locks.file).ranges;
  for (const RangeLock& held : locks.ranges.within(affected)) {
    index.erase(held, locks);
  }
  tables.ranges -= locks.ranges.size();
  client.ranges -= locks.ranges.size();
  refund(tables, client, locks.ranges.size() * kSmallCost);
  change(locks.ranges);
  tables.ranges += locks.ranges.size();
  client.ranges += locks.ranges.size();
  charge(tables, client, locks.ranges.size() * kSmallCost);
  for (const RangeLock& held : locks.ranges.within(affected)) {
    index.insert(held, locks);
  }
}

void advance_seqid(Client& client, OwnerLocks& locks) {
  const std::lock_guard changing(*client.shared);
  locks.seqid = next_seqid(locks.seqid);
}

/// The most comparisons that one release may spend on finding out whom to wake.
constexpr std::size_t kMaxStepsToWake = 65536;

void refund_wait(Tables& tables, const StateOwner& owner) {
  Client& client = tables.clients.at(owner.clientid);
  --client.waiters;
  --client.host->waiters;
  refund(tables, client, cost_of(owner.name));
}

/// Returns the owners whose waits it has ended.
template <typename Predicate>
std::vector<StateOwner> end_waits_if(Tables& tables, File& file, Predicate should_end) {
  std::vector<StateOwner> ended;
  std::erase_if(file.waiters, [&](const auto& entry) {
    const auto& [owner, waiter] = entry;
    const bool ends = should_end(owner, waiter);
    if (ends) {
      refund_wait(tables, ended.emplace_back(owner));
    }
    return ends;
  });
  return ended;
}

/// CB_NOTIFY_LOCK is only a hint. So if comparing each waiter with each lock would hold up every
/// other client, all waiters for the range are notified.
void wake_waiters(Tables& tables, const FileKey& key, const LockRange& freed) {
  File& file = tables.files.at(key);
  if (file.waiters.empty()) {
    return;
  }
  const bool compares = file.ranges.size() * file.waiters.size() <= kMaxStepsToWake;
  const auto may_be_free = [&](const StateOwner& owner, const LockWaiter& waiter) {
    return waiter.wanted.range.overlaps(freed) &&
           !(compares && find_conflict(tables, key, owner, waiter.wanted));
  };
  for (const StateOwner& owner : end_waits_if(tables, file, may_be_free)) {
    send_notify_lock(tables, key, owner);
  }
}

void release_range(Tables& tables, Client& client, OwnerLocks& locks, const LockRange& range) {
  if (!locks.ranges.conflict_with({range, LockKind::exclusive})) {
    return;
  }
  change_ranges(tables, client, locks, range, [&](LockSet& ranges) { ranges.remove(range); });
  const File& file = tables.files.at(locks.file);
  tables.deferred.releases.push_back({file.queue_id, locks.file, file.mirror, range});
  wake_waiters(tables, locks.file, range);
}

void withdraw_locks(Tables& tables, Client& client, OwnerLocks& locks) {
  release_range(tables, client, locks, {});
  tables.files.at(locks.file).locks.erase({client.id, locks.owner});
}

void add_waiter(Tables& tables, Client& client, const LockRequest& request) {
  const std::size_t cost = cost_of(request.owner.name);
  if (!request.waits || !can_afford(tables, client, cost) ||
      client.waiters >= tables.limits.waiters_per_client ||
      client.host->waiters >= tables.limits.waiters_per_host) {
    return;
  }
  auto& waiters = tables.files.at(request.file).waiters;
  if (waiters.insert_or_assign(request.owner, LockWaiter{request.wanted, request.open}).second) {
    ++client.waiters;
    ++client.host->waiters;
    charge(tables, client, cost);
  }
}

/// The open may have been closed, or its client dropped, between the steps of a lock.
StatusOr<Client*> client_of(Tables& tables, const LockRequest& request) {
  Client* client = find_client(tables, request.owner.clientid);
  if (client == nullptr) {
    return Status::expired;
  }
  return client->opens.contains(request.open) ? StatusOr<Client*>(client) : Status::bad_stateid;
}

bool has_room_for(const Tables& tables, const Client& client, const LockRequest& request) {
  constexpr std::size_t kGrowth = (LockSet::kMaxGrowth + 1) * kSmallCost;
  if (tables.files.at(request.file).locks.contains(request.owner)) {
    return can_afford(tables, client, kGrowth);
  }
  return can_afford(tables, client, cost_of(request.owner.name) + kGrowth) &&
         tables.lock_owners < tables.limits.lock_owners &&
         client.host->lock_owners < tables.limits.lock_owners / 4 * 3 &&
         client.locks.size() < tables.limits.lock_owners / 2;
}

/// One of the opens behind a stateid that allows such a lock.
std::optional<StateNumber> open_for_lock(const FoundStateid& found_state, const RangeLock& wanted) {
  const std::uint32_t needed = wanted.is_exclusive() ? wire::kShareWrite : wire::kShareRead;
  for (const StateNumber number :
       found_state.locks ? found_state.locks->opens : std::set{found_state.number}) {
    if ((found_state.client->opens.at(number).access & needed) != 0) {
      return number;
    }
  }
  return std::nullopt;
}

}  // namespace

StatusOr<LockRange> range_of(std::uint64_t offset, std::uint64_t length) {
  if (length == wire::kToTheEnd) {
    return LockRange{offset};
  }
  if (length == 0 || length > LockRange::kLastByte - offset) {
    return Status::inval;
  }
  return LockRange{offset, offset + length - 1};
}

RangeLock lock_of(const LockRange& range, wire::LockType type) {
  const bool writes = type == wire::LockType::write || type == wire::LockType::writew;
  return {range, writes ? LockKind::exclusive : LockKind::shared};
}

wire::LockDenied conflict_of(const RangeLock& lock, StateOwner owner) {
  const auto [first, last] = lock.range;
  return {first, last == LockRange::kLastByte ? wire::kToTheEnd : last - first + 1,
          lock.is_exclusive() ? wire::LockType::write : wire::LockType::read, std::move(owner)};
}

std::optional<wire::LockDenied> find_conflict(const Tables& tables, std::string_view file,
                                              const StateOwner& owner, const RangeLock& wanted) {
  const auto found = tables.files.find(file);
  if (found == tables.files.end()) {
    return std::nullopt;
  }
  std::optional<wire::LockDenied> conflict;
  found->second.ranges.search(wanted, [&](const RangeLock& held, const OwnerLocks& other) {
    const bool is_same_client = other.client == owner.clientid;
    if (held.conflicts_with(wanted) && !(is_same_client && other.owner == owner.name)) {
      // Another client's id is withheld: whoever knows it can create a session and take over that
      // client's state.
      conflict = conflict_of(held, {is_same_client ? other.client : 0, other.owner});
    }
    return conflict.has_value();
  });
  return conflict;
}

StatusOr<LockRequest> begin_lock(Tables& tables, ClientId id, std::string_view file,
                                 const wire::Lock::Arguments& arguments) {
  const auto range = range_of(arguments.offset, arguments.length);
  const auto found_state =
      range ? find_stateid(tables, id, arguments.stateid, file) : range.error();
  if (!found_state) {
    return found_state.error();
  }
  if (arguments.new_lock_owner ? found_state->open == nullptr : found_state->locks == nullptr) {
    return Status::bad_stateid;
  }
  if (const Status status = check_grace(tables, *found_state->client, kLocks, arguments.reclaim);
      status != Status::ok) {
    return status;
  }
  const RangeLock wanted = lock_of(*range, arguments.locktype);
  const auto through = open_for_lock(*found_state, wanted);
  if (!through) {
    return Status::openmode;
  }
  std::shared_ptr<LockMirror>& mirror = tables.files.find(file)->second.mirror;
  if (!mirror) {
    mirror = std::make_shared<LockMirror>();
  }
  return LockRequest{
      .owner = {id, found_state->locks ? found_state->locks->owner : arguments.owner.name},
      .file = FileKey(file),
      .open = *through,
      .wanted = wanted,
      .reclaim = arguments.reclaim,
      .waits = arguments.locktype >= wire::LockType::readw,
      .mirror = mirror};
}

wire::Lock::Results check_lock(Tables& tables, const LockRequest& request) {
  const auto client = client_of(tables, request);
  if (!client) {
    return {.status = client.error()};
  }
  // A reclaim that has waited for the mirror may have outlasted grace.
  if (const Status status = check_grace(tables, **client, kLocks, request.reclaim);
      status != Status::ok) {
    return {.status = status};
  }
  if (auto conflict = find_conflict(tables, request.file, request.owner, request.wanted)) {
    add_waiter(tables, **client, request);
    return {.status = Status::denied, .denied = std::move(*conflict)};
  }
  if (!has_room_for(tables, **client, request)) {
    return {.status = Status::nospc};
  }
  record_holdings(tables, **client, kOpens | kLocks);
  return {};
}

void wait_for_local_lock(Tables& tables, const LockRequest& request) {
  if (const auto client = client_of(tables, request); client && request.waits) {
    add_waiter(tables, **client, request);
    tables.polled.insert(request.file);
  }
}

OwnerLocks& add_locks(Tables& tables, Client& client, StateNumber number, OwnerLocks added) {
  LockSet ranges = std::exchange(added.ranges, {});
  const std::lock_guard changing(*client.shared);
  OwnerLocks& locks = client.locks[number] = std::move(added);
  locks.number = number;
  locks.client = client.id;
  for (const StateNumber open : locks.opens) {
    client.opens.at(open).locks.insert(number);
  }
  if (locks.revoked) {
    ++client.revoked;
  } else {
    tables.files.at(locks.file).locks[{client.id, locks.owner}] = &locks;
  }
  ++tables.lock_owners;
  ++client.host->lock_owners;
  charge(tables, client, cost_of(locks.owner) + locks.opens.size() * kSmallCost);
  change_ranges(tables, client, locks, {}, [&](LockSet& held) { held = std::move(ranges); });
  return locks;
}

StatusOr<Stateid> grant_lock(Tables& tables, const LockRequest& request) {
  const auto found = client_of(tables, request);
  if (!found) {
    return found.error();
  }
  Client& client = **found;
  File& file = tables.files.at(request.file);
  if (!file.locks.contains(request.owner)) {
    add_locks(tables, client, ++tables.last_state, {request.file, request.owner.name});
  }
  OwnerLocks& locks = *file.locks.at(request.owner);
  if (!locks.opens.contains(request.open)) {
    const std::lock_guard changing(*client.shared);
    locks.opens.insert(request.open);
    client.opens.at(request.open).locks.insert(locks.number);
    charge(tables, client, kSmallCost);
  }
  change_ranges(tables, client, locks, request.wanted.range,
                [&](LockSet& ranges) { ranges.add(request.wanted); });
  advance_seqid(client, locks);
  if (file.waiters.erase(request.owner) > 0) {
    refund_wait(tables, request.owner);
  }
  if (!request.wanted.is_exclusive()) {
    // The range may have been exclusive until now.
    wake_waiters(tables, request.file, request.wanted.range);
  }
  return stateid_of(client, locks.number, locks.seqid);
}

StatusOr<Stateid> unlock(Tables& tables, ClientId id, std::string_view file,
                         const wire::Locku::Arguments& arguments) {
  const auto range = range_of(arguments.offset, arguments.length);
  const auto found_state =
      range ? find_stateid(tables, id, arguments.stateid, file) : range.error();
  if (!found_state) {
    return found_state.error();
  }
  if (found_state->locks == nullptr) {
    return Status::bad_stateid;
  }
  OwnerLocks& locks = *found_state->locks;
  if (locks.ranges.would_split(*range) && !can_afford(tables, *found_state->client, kSmallCost)) {
    return Status::nospc;
  }
  release_range(tables, *found_state->client, locks, *range);
  advance_seqid(*found_state->client, locks);
  return stateid_of(*found_state->client, found_state->number, locks.seqid);
}

std::optional<LockSet> mirrored_locks(const Tables& tables, const Release& release) {
  const auto found = tables.files.find(release.file);
  if (found == tables.files.end() || found->second.mirror != release.mirror ||
      found->second.ranges.empty()) {
    return std::nullopt;
  }
  LockSet all;
  const LockRange& range = release.range;
  found->second.ranges.search({range}, [&](const RangeLock& held, const OwnerLocks& /*any*/) {
    if (held.range.overlaps(range)) {
      all.add(held);
    }
    return held.range.first <= range.first && held.range.last >= range.last;
  });
  return all;
}

void release_all_unheld(Tables& tables) {
  for (const auto& [key, file] : tables.files) {
    if (file.mirror) {
      tables.deferred.releases.push_back({file.queue_id, key, file.mirror});
    }
  }
}

void revoke_locks(Tables& tables, Client& client, OwnerLocks& locks) {
  if (locks.revoked) {
    return;
  }
  // The flag comes first: a client whose I/O is refused looks for the reason in its next SEQUENCE.
  ++client.revoked;
  update_status_flags(tables, client);
  {
    const std::lock_guard changing(*client.shared);
    locks.revoked = true;
  }
  withdraw_locks(tables, client, locks);
  rewrite_record(tables, client);
}

void drop_locks(Tables& tables, Client& client, StateNumber number) {
  OwnerLocks& locks = client.locks.at(number);
  if (!locks.revoked) {
    withdraw_locks(tables, client, locks);
  } else if (--client.revoked == 0) {
    update_status_flags(tables, client);
    if (client.ranges > 0) {
      record_holdings(tables, client, kOpens | kLocks);
    }
  }
  for (const StateNumber open : locks.opens) {
    client.opens.at(open).locks.erase(number);
  }
  refund(tables, client, cost_of(locks.owner) + locks.opens.size() * kSmallCost);
  --tables.lock_owners;
  --client.host->lock_owners;
  const std::lock_guard changing(*client.shared);
  client.locks.erase(number);
}

void drop_waiters(Tables& tables, File& file, StateNumber open) {
  end_waits_if(tables, file,
               [&](const StateOwner&, const LockWaiter& waiter) { return waiter.open == open; });
}

void poll_waiters(Tables& tables) {
  for (const FileKey& file : std::exchange(tables.polled, {})) {
    wake_waiters(tables, file, {});
  }
}

}  // namespace rpcrdma::server::v4::state
