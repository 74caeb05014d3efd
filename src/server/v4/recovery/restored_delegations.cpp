#include "server/v4/recovery/restored_delegations.hpp"

namespace rpcrdma::server::v4 {
namespace {

/// Linux's client takes a change that it finds at DELEGRETURN for its own, and keeps its cache. So
/// a recall would not do for a file that has changed.
void apply_lease(state::Tables& tables, const snapshot::Delegation& kept,
                 const storage::ErrnoOr<storage::GrantedLease>& granted, TimePoint now) {
  state::Client* client = state::find_client(tables, kept.client);
  if (client == nullptr || !client->delegations.contains(kept.number)) {
    return;
  }
  state::Delegation& delegation = client->delegations.at(kept.number);
  const bool is_unchanged = granted && storage::ChangeStamp::of(granted->attributes) ==
                                           storage::ChangeStamp{kept.rights, kept.contents};
  if (!is_unchanged || delegation.phase == state::Delegation::Phase::revoked ||
      state::conflicts_with_opens(tables, kept.client, kept.file, kept.writes)) {
    return state::revoke_delegation(
        tables, *client, kept.number,
        granted ? "the file changed during the restart" : "the file cannot be leased again", now);
  }
  delegation.lease = granted->lease;
  if (granted->lease->is_recalled() || granted->terms != kept.terms) {
    state::recall_delegation(tables, *client, kept.number, tables.lease_time, now);
  }
}

void lease_one_again(Service& service, const snapshot::Delegation& kept) {
  storage::FileStore& store = *service.backend.store;
  const storage::HandleView file = std::as_bytes(std::span(kept.file));
  const storage::NfsCaller opener = snapshot::opener_of(kept.opener);
  while (const auto query = store.select_queue(opener, file).query) {
    store.resolve_query(*query);
  }
  const auto granted =
      store.lease(opener, file, {kept.client, kept.number},
                  kept.writes ? storage::Access::write : storage::Access::read, true);
  service.state_manager.change([&](state::Tables& tables) {
    apply_lease(tables, kept, granted, std::chrono::steady_clock::now());
  });
}

}  // namespace

std::vector<std::future<void>> lease_again(Service& service,
                                           const std::vector<snapshot::Delegation>& delegations) {
  std::map<std::uint64_t, std::vector<snapshot::Delegation>> by_queue;
  for (const snapshot::Delegation& kept : delegations) {
    if (kept.phase <= static_cast<std::uint32_t>(state::Delegation::Phase::recalled)) {
      by_queue[kept.queue_id].push_back(kept);
    }
  }
  std::vector<std::future<void>> queues;
  for (auto& [queue_id, of_queue] : by_queue) {
    std::promise<void> promise;
    queues.push_back(promise.get_future());
    auto job = [&service, all = std::move(of_queue),
                done = std::move(promise)](WorkerPool::Disposition disposition) mutable {
      if (disposition == WorkerPool::Disposition::run) {
        for (const snapshot::Delegation& kept : all) {
          lease_one_again(service, kept);
        }
      }
      done.set_value();
    };
    service.backend.workers.submit(queue_id, WorkerPool::OnStall::wait, std::move(job));
  }
  return queues;
}

}  // namespace rpcrdma::server::v4
