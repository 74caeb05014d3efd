// From the tables to a snapshot.

#include <algorithm>

#include "server/v4/recovery/snapshot.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::server::v4::snapshot {
namespace {

using FileNumbers = std::map<std::string_view, std::uint32_t>;

std::uint32_t whole_seconds(Duration length) {
  return static_cast<std::uint32_t>(std::max(length, Duration::zero()) / std::chrono::seconds(1));
}

Peer to_snapshot(const Address& peer) { return {peer.host(), peer.port()}; }

std::optional<User> to_snapshot(const std::optional<Credentials>& user) {
  return user ? std::optional(User{user->uid, user->gid, user->groups}) : std::nullopt;
}

Opener to_snapshot(const storage::NfsCaller& opener) {
  return {to_snapshot(opener.peer), to_snapshot(opener.claimed), opener.any_port,
          static_cast<std::uint32_t>(opener.open)};
}

CachedReply to_snapshot(const Message& reply) {
  CachedReply kept{std::string(storage::as_text(reply.stream.bytes()))};
  for (const BulkItem& item : reply.bulk) {
    kept.bulk.push_back({static_cast<std::uint32_t>(item.position.value_or(kept.stream.size())),
                         std::string(storage::as_text(item.data.bytes()))});
  }
  return kept;
}

/// A call that was dropped while it held its slot may have run in part. It is saved as answered
/// with no cached reply, so a retransmission gets NFS4ERR_RETRY_UNCACHED_REP and does not run
/// again.
Session to_snapshot(wire::SessionId id, const state::Session& session) {
  Session kept{.id = id,
               .minor_version = session.minor_version,
               .fore = session.fore->limits,
               .wants_callbacks = session.back.wanted,
               .callback_program = session.back.program,
               .has_callback_flavor = session.back.has_flavor,
               .callback_user = to_snapshot(session.back.credentials),
               .callback_seqid = session.back.seqid};
  for (std::uint32_t number = 0; number < session.fore->slots.size(); ++number) {
    state::Slot& slot = session.fore->slots[number];
    if (const std::lock_guard lock(slot.mutex); slot.phase != state::Slot::Phase::unused) {
      kept.slots.push_back({number, slot.seqid, slot.fingerprint,
                            slot.reply ? std::optional(to_snapshot(*slot.reply)) : std::nullopt});
    }
  }
  return kept;
}

Open to_snapshot(state::StateNumber number, const state::Open& open, const FileNumbers& files) {
  return {.number = number,
          .file = files.at(open.file),
          .owner = open.owner,
          .seqid = open.seqid,
          .access = open.access,
          .deny = open.deny,
          .opener = to_snapshot(open.opener)};
}

Delegation to_snapshot(wire::ClientId client, state::StateNumber number,
                       const state::Delegation& delegation) {
  using Phase = state::Delegation::Phase;
  const storage::Lease* const lease = delegation.lease.get();
  const storage::ChangeStamp stamp = lease != nullptr ? lease->stamp() : storage::ChangeStamp();
  // A conflict that came as the server was stopping has not reached the tables.
  const bool is_wanted =
      delegation.phase == Phase::held && lease != nullptr && lease->is_recalled();
  return {.client = client,
          .number = number,
          .file = delegation.file,
          .writes = delegation.writes,
          .phase = static_cast<std::uint32_t>(is_wanted ? Phase::recalled : delegation.phase),
          .opener = to_snapshot(delegation.grantee->opener),
          .queue_id = delegation.grantee->queue_id,
          .terms = delegation.grantee->terms,
          .ino = delegation.ino,
          .change = delegation.change,
          .rights = stamp.rights,
          .contents = stamp.contents};
}

Locks to_snapshot(const state::OwnerLocks& locks) {
  Locks kept{.number = locks.number,
             .owner = locks.owner,
             .seqid = locks.seqid,
             .revoked = locks.revoked,
             .opens = {locks.opens.begin(), locks.opens.end()}};
  for (const RangeLock& lock : locks.ranges.all()) {
    kept.ranges.push_back({lock.range.first, lock.range.last, lock.is_exclusive()});
  }
  return kept;
}

Client to_snapshot(const state::Tables& tables, const state::Client& client,
                   const FileNumbers& files, TimePoint now) {
  Client kept{.id = client.id,
              .owner = client.owner,
              .co_verifier = client.co_verifier,
              .principal = client.principal,
              .peer = to_snapshot(client.peer),
              .confirmed = client.confirmed,
              .reclaim_complete = client.reclaim_complete,
              .lease_expired = client.lease_expired,
              .silent_seconds = whole_seconds(now - client.shared->renewed()),
              .recent_holdings = client.recent_holdings,
              .create_session_seqid = client.create_session_seqid,
              .create_session_reply = client.create_session_reply,
              .notifications = {client.notifications.begin(), client.notifications.end()}};
  for (const wire::SessionId id : client.sessions) {
    kept.sessions.push_back(to_snapshot(id, tables.sessions.at(id)));
  }
  for (const auto& [number, open] : client.opens) {
    kept.opens.push_back(to_snapshot(number, open, files));
  }
  for (const auto& [number, locks] : client.locks) {
    kept.locks.push_back(to_snapshot(locks));
  }
  return kept;
}

}  // namespace

Snapshot take(const state::Tables& tables, TimePoint now) {
  Snapshot snapshot{.lease_seconds = whole_seconds(tables.lease_time),
                    .last_state = tables.last_state};
  FileNumbers numbers;
  for (const auto& [handle, file] : tables.files) {
    numbers[handle] = static_cast<std::uint32_t>(snapshot.files.size());
    snapshot.files.push_back({handle, file.queue_id, file.ino, file.name});
  }
  for (const auto& [id, client] : tables.clients) {
    snapshot.clients.push_back(to_snapshot(tables, client, numbers, now));
    for (const auto& [number, delegation] : client.delegations) {
      snapshot.version = kVersion;
      snapshot.delegations.push_back(to_snapshot(id, number, delegation));
    }
  }
  for (const auto& [handle, file] : tables.files) {
    for (const auto& [owner, waiter] : file.waiters) {
      std::ranges::lower_bound(snapshot.clients, owner.clientid, {}, &Client::id)
          ->notifications.push_back({wire::FileHandle(std::as_bytes(std::span(handle))), owner});
    }
  }
  for (const auto& [owner, record] : tables.awaited) {
    snapshot.awaited.push_back({owner});
    snapshot.grace_seconds = whole_seconds(tables.grace_ends - now) + 1;
  }
  return snapshot;
}

}  // namespace rpcrdma::server::v4::snapshot
