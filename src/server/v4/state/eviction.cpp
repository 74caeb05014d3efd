// Ending the opens, locks and delegations that new exports no longer allow. Their clients can still
// renew their leases, so otherwise they would keep others out, and the file system mounted, for
// ever.

#include <fmt/core.h>

#include "server/v4/service.hpp"

namespace rpcrdma::server::v4 {
namespace {

/// A queue of the name lookup pool, since a sweep may wait for the name service.
constexpr std::uint64_t kEvictionQueue = 0;

/// True only if access is certainly denied: not while a name lookup fails, or the export waits for
/// its file system.
bool is_barred(storage::FileStore& store, const storage::NfsCaller& opener,
               const state::FileKey& key) {
  const storage::HandleView file = std::as_bytes(std::span(key));
  storage::QueueSelection selection = store.select_queue(opener, file);
  for (; selection.query; selection = store.select_queue(opener, file)) {
    store.resolve_query(*selection.query);
  }
  if (selection.queue_id != 0) {
    return false;
  }
  const auto refused = store.attributes(opener, file);
  return !refused && (refused.error().number == EACCES || refused.error().number == ESTALE);
}

void evict(state::Tables& tables, state::ClientId id, state::StateNumber number) {
  state::Client* client = state::find_client(tables, id);
  if (client == nullptr || !client->opens.contains(number)) {
    return;
  }
  const std::uint64_t ino = tables.files.at(client->opens.at(number).file).ino;
  if (state::evict_open(tables, *client, number)) {
    tables.deferred.log.push_back(
        {LogLevel::warn,
         "lock_revoked",
         fmt::format(
             "the client at {} has lost its lock on inode {}: that is no longer exported to it",
             client->peer.host(), ino),
         {{"peer", client->peer.to_string()}, {"inode", std::to_string(ino)}}});
  }
}

/// Each of a client's grantees, with one of its files.
using Grantees = std::map<std::shared_ptr<const state::Grantee>, state::FileKey>;

Grantees grantees_of(state::Tables& tables, state::ClientId id) {
  Grantees grantees;
  if (const state::Client* client = state::find_client(tables, id)) {
    for (const auto& [number, delegation] : client->delegations) {
      grantees.try_emplace(delegation.grantee, delegation.file);
    }
  }
  return grantees;
}

/// `outdated` tells for each grantee whether it is barred, and so could not even return them.
void end_delegations(state::Tables& tables, state::ClientId id,
                     const std::map<const state::Grantee*, bool>& outdated, TimePoint now) {
  state::Client* client = state::find_client(tables, id);
  if (client == nullptr) {
    return;
  }
  for (const auto& [number, delegation] : client->delegations) {
    const auto found = outdated.find(delegation.grantee.get());
    if (found != outdated.end() && found->second) {
      state::revoke_delegation(tables, *client, number, "that is no longer exported to it", now);
    } else if (found != outdated.end()) {
      state::recall_delegation(tables, *client, number, tables.lease_time, now);
    }
  }
}

void sweep_delegations(Service& service, state::ClientId id) {
  storage::FileStore& store = *service.backend.store;
  const Grantees grantees =
      service.state_manager.change([&](state::Tables& tables) { return grantees_of(tables, id); });
  std::map<const state::Grantee*, bool> outdated;
  for (const auto& [grantee, file] : grantees) {
    const bool is_out = is_barred(store, grantee->opener, file);
    const auto terms = store.lease_terms(grantee->opener, std::as_bytes(std::span(file)));
    if (!terms || *terms != grantee->terms) {
      outdated[grantee.get()] = is_out && !terms;  // The file alone may be stale.
    }
  }
  const TimePoint now = std::chrono::steady_clock::now();
  service.state_manager.change(
      [&](state::Tables& tables) { end_delegations(tables, id, outdated, now); });
}

void sweep_client(Service& service, state::ClientId id) {
  const auto opens = service.state_manager.change([&](state::Tables& tables) {
    const state::Client* client = state::find_client(tables, id);
    return client != nullptr ? client->opens : decltype(client->opens)();
  });
  for (const auto& open : opens) {
    if (is_barred(*service.backend.store, open.second.opener, open.second.file)) {
      service.state_manager.change([&](state::Tables& tables) { evict(tables, id, open.first); });
    }
  }
}

}  // namespace

void evict_barred_clients(Service& service) {
  const auto sweep = [&service](WorkerPool::Disposition disposition) {
    if (disposition == WorkerPool::Disposition::run) {
      const auto clients = service.state_manager.change(
          [](const state::Tables& tables) { return tables.confirmed; });
      for (const auto& [owner, id] : clients) {
        sweep_client(service, id);
        sweep_delegations(service, id);
      }
    }
  };
  service.backend.lookups.submit(kEvictionQueue, WorkerPool::OnStall::wait, sweep);
}

}  // namespace rpcrdma::server::v4
