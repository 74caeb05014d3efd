// From a snapshot to the tables. Every invariant that the state transitions rely on is checked
// first.

#include <algorithm>

#include "server/v4/recovery/snapshot.hpp"
#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::snapshot {
namespace {

Error unusable(std::string predicate) { return {ErrorCode::system, EIO, std::move(predicate)}; }

/// Returns an empty address if the peer's interface has gone since.
Address from_snapshot(const Peer& peer) {
  return Address::parse(peer.host, static_cast<std::uint16_t>(peer.port)).value_or(Address());
}

std::optional<Credentials> from_snapshot(const std::optional<User>& user) {
  return user ? std::optional(Credentials{user->uid, user->gid, user->groups}) : std::nullopt;
}

Buffer from_snapshot(const std::string& bytes) {
  return Buffer::copy_of(std::as_bytes(std::span(bytes)));
}

Message from_snapshot(const CachedReply& kept) {
  Message reply{from_snapshot(kept.stream)};
  for (const Bulk& item : kept.bulk) {
    reply.bulk.push_back(
        {std::min<std::size_t>(item.position, kept.stream.size()), from_snapshot(item.data)});
  }
  return reply;
}

bool restore_session(state::Tables& tables, state::Client& client, const Session& kept) {
  if (tables.sessions.contains(kept.id) || kept.fore.maxrequests == 0 ||
      kept.fore.maxrequests > tables.limits.slots) {
    return false;
  }
  const state::Session& session =
      state::add_session(tables, kept.id,
                         {.client = client.id,
                          .minor_version = kept.minor_version,
                          .back = {.wanted = kept.wants_callbacks,
                                   .program = kept.callback_program,
                                   .has_flavor = kept.has_callback_flavor,
                                   .credentials = from_snapshot(kept.callback_user),
                                   .seqid = kept.callback_seqid}},
                         kept.fore);
  for (const Slot& slot : kept.slots) {
    if (slot.number >= kept.fore.maxrequests) {
      return false;
    }
    state::Slot& restored = session.fore->slots[slot.number];
    restored.phase = state::Slot::Phase::answered;
    restored.seqid = slot.seqid;
    restored.fingerprint = slot.fingerprint;
    restored.reply = slot.reply ? std::optional(from_snapshot(*slot.reply)) : std::nullopt;
  }
  return true;
}

bool is_new_number(const state::Tables& tables, const state::Client& client,
                   state::StateNumber number) {
  return number <= tables.last_state && !client.opens.contains(number) &&
         !client.locks.contains(number) && !client.delegations.contains(number);
}

bool restore_open(state::Tables& tables, state::Client& client, const Open& kept,
                  const std::vector<File>& files) {
  if (kept.file >= files.size() || !is_new_number(tables, client, kept.number) ||
      (kept.access | kept.deny | kept.opener.allowed) > wire::kShareBoth) {
    return false;
  }
  const File& described = files[kept.file];
  state::File& file = tables.files[described.handle];
  if (file.opens.contains({client.id, kept.owner})) {
    return false;
  }
  file.queue_id = described.queue_id;
  file.ino = described.ino;
  file.name = described.name;
  state::add_open(tables, client, kept.number,
                  {.file = described.handle,
                   .owner = kept.owner,
                   .seqid = kept.seqid,
                   .access = kept.access,
                   .deny = kept.deny,
                   .opener = opener_of(kept.opener)});
  return true;
}

bool restore_locks(state::Tables& tables, state::Client& client, const Locks& kept) {
  if (kept.opens.empty() || !client.opens.contains(kept.opens.front()) ||
      !is_new_number(tables, client, kept.number)) {
    return false;
  }
  state::OwnerLocks locks{.file = client.opens.at(kept.opens.front()).file,
                          .owner = kept.owner,
                          .seqid = kept.seqid,
                          .opens = {kept.opens.begin(), kept.opens.end()},
                          .revoked = kept.revoked};
  const bool is_of_one_file = std::ranges::all_of(kept.opens, [&](state::StateNumber number) {
    return client.opens.contains(number) && client.opens.at(number).file == locks.file;
  });
  state::File& file = tables.files.at(locks.file);
  if (!is_of_one_file ||
      (kept.revoked ? !kept.ranges.empty() : file.locks.contains({client.id, kept.owner}))) {
    return false;
  }
  for (const Range& range : kept.ranges) {
    if (range.first > range.last) {
      return false;
    }
    locks.ranges.add(
        {{range.first, range.last}, range.exclusive ? LockKind::exclusive : LockKind::shared});
  }
  if (!locks.ranges.empty() && !file.mirror) {
    file.mirror = std::make_shared<state::LockMirror>();
  }
  state::add_locks(tables, client, kept.number, std::move(locks));
  return true;
}

bool restore_client(state::Tables& tables, const Client& kept, const std::vector<File>& files,
                    TimePoint now) {
  if (tables.clients.contains(kept.id) ||
      (kept.confirmed ? tables.confirmed : tables.unconfirmed).contains(kept.owner)) {
    return false;
  }
  // The pause does not count against a lease, and half of one is left in which to connect again.
  const Duration silence = std::chrono::seconds(kept.silent_seconds);
  state::Client& client = state::add_client(
      tables,
      {.id = kept.id,
       .owner = kept.owner,
       .co_verifier = kept.co_verifier,
       .principal = kept.principal,
       .peer = from_snapshot(kept.peer),
       .confirmed = kept.confirmed,
       .reclaim_complete = kept.reclaim_complete,
       .lease_expired = kept.lease_expired,
       .create_session_seqid = kept.create_session_seqid,
       .create_session_reply = kept.create_session_reply},
      now - (kept.lease_expired ? silence : std::min(silence, Duration(tables.lease_time) / 2)));
  for (const auto& notification : kept.notifications) {
    if (notification.lock_owner.clientid == client.id) {
      state::queue_notify_lock(tables, client, notification);
    }
  }
  if (kept.confirmed && !kept.lease_expired) {
    state::record_holdings(tables, client, kept.recent_holdings);
  }
  using std::ranges::all_of;
  return all_of(kept.sessions, [&](auto& one) { return restore_session(tables, client, one); }) &&
         all_of(kept.opens, [&](auto& one) { return restore_open(tables, client, one, files); }) &&
         all_of(kept.locks, [&](auto& one) { return restore_locks(tables, client, one); });
}

bool restore_delegation(state::Tables& tables, const Delegation& kept, TimePoint now) {
  using Phase = state::Delegation::Phase;
  state::Client* client = state::find_client(tables, kept.client);
  const auto phase = static_cast<Phase>(kept.phase);
  if (client == nullptr || !is_new_number(tables, *client, kept.number) ||
      kept.phase > static_cast<std::uint32_t>(Phase::revoked) ||
      kept.opener.allowed > wire::kShareBoth ||
      (phase != Phase::revoked && client->delegated_files.contains(kept.file))) {
    return false;
  }
  state::add_delegation(tables, *client, kept.number,
                        {.file = kept.file,
                         .writes = kept.writes,
                         .phase = phase,
                         .ino = kept.ino,
                         .change = kept.change,
                         .ends = phase == Phase::held ? TimePoint::max() : now + tables.lease_time},
                        {opener_of(kept.opener), kept.queue_id, kept.terms});
  if (phase != Phase::held || kept.writes) {
    const Duration wait = phase == Phase::held ? tables.limits.idle_writer : tables.lease_time;
    state::set_delegation_due(tables, *client, kept.number,
                              phase == Phase::recalled ? now : now + wait);
  }
  return true;
}

/// Grace goes on only if the last server was in the middle of it.
void restore_grace(state::Tables& tables, const Snapshot& snapshot, state::Records on_disk,
                   TimePoint now) {
  state::Records awaited;
  for (const auto& [owner] : snapshot.awaited) {
    if (const auto found = on_disk.find(owner); found != on_disk.end()) {
      awaited.insert(*found);
    }
  }
  state::begin_grace(tables, std::move(awaited), now);
  tables.grace_ends =
      std::min(tables.grace_ends, now + std::chrono::seconds(snapshot.grace_seconds));
  tables.records = std::move(on_disk);
}

}  // namespace

storage::NfsCaller opener_of(const Opener& kept) {
  return {from_snapshot(kept.peer), from_snapshot(kept.user), kept.any_port,
          static_cast<storage::Access>(kept.allowed)};
}

Result<Snapshot> parse(std::span<const std::byte> bytes) {
  if (XdrReader(bytes).get_u32() > kVersion) {
    return unusable("is from a later release");
  }
  XdrReader reader(bytes);
  std::optional<Snapshot> snapshot = nfs::decode<Snapshot>(reader);
  // No server gets this far, and further on new numbers would wrap round onto those in use.
  constexpr state::StateNumber kMostStates = state::StateNumber{1} << 63;
  if (!snapshot || snapshot->version == 0 || snapshot->last_state > kMostStates ||
      reader.remaining() > 0) {
    return unusable("is damaged");
  }
  return std::move(*snapshot);
}

Result<void> restore(state::Tables& tables, const Snapshot& snapshot, TimePoint now) {
  // A client asks for the length of the lease only when it makes a new client id.
  if (tables.lease_time.count() < snapshot.lease_seconds) {
    return Error{ErrorCode::system, ESTALE, "is of clients that count on a longer lease"};
  }
  state::Tables next{.limits = tables.limits,
                     .lease_time = tables.lease_time,
                     .bindings = tables.bindings,
                     .last_state = snapshot.last_state,
                     .break_time = tables.break_time};
  restore_grace(next, snapshot, tables.records, now);
  for (const Client& client : snapshot.clients) {
    if (!restore_client(next, client, snapshot.files, now)) {
      return unusable("is damaged");
    }
  }
  for (const Delegation& delegation : snapshot.delegations) {
    if (!restore_delegation(next, delegation, now)) {
      return unusable("is damaged");
    }
  }
  for (const auto& [owner, record] : tables.records) {
    if (!next.confirmed.contains(owner) && !next.awaited.contains(owner)) {
      state::forget_record(next, owner);
    }
  }
  tables = std::move(next);
  return {};
}

}  // namespace rpcrdma::server::v4::snapshot
