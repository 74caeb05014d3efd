// Ending the opens and locks that new exports no longer allow. Their clients can still renew their
// leases, so otherwise they would keep others out, and the file system mounted, for ever.

#include <fmt/core.h>

#include "server/v4/service.hpp"

namespace rpcrdma::server::v4 {
namespace {

/// A queue of the name lookup pool, since a sweep may wait for the name service.
constexpr std::uint64_t kEvictionQueue = 0;

/// True only if access is certainly denied: not while a name lookup fails, or the export waits for
/// its file system.
bool is_barred(storage::FileStore& store, const state::Open& open) {
  const storage::HandleView file = std::as_bytes(std::span(open.file));
  storage::QueueSelection selection = store.select_queue(open.opener, file);
  for (; selection.query; selection = store.select_queue(open.opener, file)) {
    store.resolve_query(*selection.query);
  }
  if (selection.queue_id != 0) {
    return false;
  }
  const auto refused = store.attributes(open.opener, file);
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

void sweep_client(Service& service, state::ClientId id) {
  const auto opens = service.state_manager.change([&](state::Tables& tables) {
    const state::Client* client = state::find_client(tables, id);
    return client != nullptr ? client->opens : decltype(client->opens)();
  });
  for (const auto& open : opens) {
    if (is_barred(*service.backend.store, open.second)) {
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
      }
    }
  };
  service.backend.lookups.submit(kEvictionQueue, WorkerPool::OnStall::wait, sweep);
}

}  // namespace rpcrdma::server::v4
