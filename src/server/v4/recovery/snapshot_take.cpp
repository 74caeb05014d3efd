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

Peer stored(const Address& peer) { return {peer.host(), peer.port()}; }

std::optional<User> stored(const std::optional<Credentials>& user) {
  return user ? std::optional(User{user->uid, user->gid, user->groups}) : std::nullopt;
}

KeptReply stored(const Message& reply) {
  KeptReply kept{std::string(storage::as_text(reply.stream.bytes()))};
  for (const BulkItem& item : reply.bulk) {
    kept.bulk.push_back({static_cast<std::uint32_t>(item.position.value_or(kept.stream.size())),
                         std::string(storage::as_text(item.data.bytes()))});
  }
  return kept;
}

/// A call that was dropped with its slot may have run in part. It passes for one whose reply was
/// not kept, so that its client is told that much, and it does not run again.
Session stored(wire::SessionId id, const state::Session& session) {
  Session kept{.id = id,
               .minor_version = session.minor_version,
               .fore = session.fore,
               .wants_callbacks = session.back.wanted,
               .callback_program = session.back.program,
               .has_callback_flavor = session.back.has_flavor,
               .callback_user = stored(session.back.credentials),
               .callback_sequence = session.back.sequence};
  for (std::uint32_t number = 0; number < session.slots.size(); ++number) {
    if (const state::Slot& slot = session.slots[number]; slot.phase != state::Slot::Phase::unused) {
      kept.slots.push_back({number, slot.sequence, slot.fingerprint,
                            slot.reply ? std::optional(stored(*slot.reply)) : std::nullopt});
    }
  }
  return kept;
}

Open stored(state::StateNumber number, const state::Open& open, const FileNumbers& files) {
  return {.number = number,
          .file = files.at(open.file),
          .owner = open.owner,
          .sequence = open.sequence,
          .access = open.access,
          .deny = open.deny,
          .peer = stored(open.opener.peer),
          .user = stored(open.opener.claimed),
          .any_port = open.opener.any_port,
          .allowed = static_cast<std::uint32_t>(open.opener.open)};
}

Locks stored(const state::OwnerLocks& locks) {
  Locks kept{.number = locks.number,
             .owner = locks.owner,
             .sequence = locks.sequence,
             .revoked = locks.revoked,
             .opens = {locks.opens.begin(), locks.opens.end()}};
  for (const RangeLock& lock : locks.ranges.all()) {
    kept.ranges.push_back({lock.range.first, lock.range.last, lock.is_exclusive()});
  }
  return kept;
}

Client stored(const state::Tables& tables, const state::Client& client, const FileNumbers& files,
              TimePoint now) {
  Client kept{.id = client.id,
              .owner = client.owner,
              .incarnation = client.incarnation,
              .principal = client.principal,
              .peer = stored(client.peer),
              .confirmed = client.confirmed,
              .reclaim_complete = client.reclaim_complete,
              .lapsed = client.lapsed,
              .silent_seconds = whole_seconds(now - client.renewed),
              .recent_holdings = client.recent_holdings,
              .creation_sequence = client.creation_sequence,
              .last_creation = client.last_creation,
              .notices = {client.notices.begin(), client.notices.end()}};
  for (const wire::SessionId id : client.sessions) {
    kept.sessions.push_back(stored(id, tables.sessions.at(id)));
  }
  for (const auto& [number, open] : client.opens) {
    kept.opens.push_back(stored(number, open, files));
  }
  for (const auto& [number, locks] : client.locks) {
    kept.locks.push_back(stored(locks));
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
    snapshot.files.push_back({handle, file.lane, file.inode, file.name});
  }
  for (const auto& [id, client] : tables.clients) {
    snapshot.clients.push_back(stored(tables, client, numbers, now));
  }
  for (const auto& [handle, file] : tables.files) {
    for (const auto& [owner, waiter] : file.waiters) {
      std::ranges::lower_bound(snapshot.clients, owner.clientid, {}, &Client::id)
          ->notices.push_back({wire::FileHandle(std::as_bytes(std::span(handle))), owner});
    }
  }
  for (const auto& [owner, record] : tables.awaited) {
    snapshot.awaited.push_back({owner});
    snapshot.grace_seconds = whole_seconds(tables.grace_ends - now) + 1;
  }
  return snapshot;
}

}  // namespace rpcrdma::server::v4::snapshot
