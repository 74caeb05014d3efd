#include "server/v4/state/state_manager.hpp"

#include <algorithm>

#include "server/lease/lease_table.hpp"
#include "server/v4/state/callbacks.hpp"
#include "server/vfs/identity.hpp"
#include "support/descriptor_shares.hpp"

namespace rpcrdma::server::v4 {
namespace {

constexpr std::chrono::milliseconds kTickPause{250};

/// A longer gap between ticks means that the process or its machine was stopped.
constexpr Duration kLongestTick = std::chrono::seconds(2);

/// No export is likely to have this id.
constexpr std::uint64_t kRecordsQueue = ~std::uint64_t{0};

}  // namespace

StateManager::StateManager(const std::filesystem::path& state_directory,
                           std::chrono::seconds lease_time, WorkerPool& workers,
                           storage::RefusalLog& refusals, std::shared_ptr<Logger> logger,
                           std::shared_ptr<DescriptorStore> descriptors)
    : workers_(workers),
      refusals_(refusals),
      logger_(std::move(logger)),
      records_(state_directory, logger_),
      tables_{.lease_time = lease_time},
      stored_locks_(std::move(descriptors),
                    [this] {
                      const std::lock_guard lock(mutex_);
                      return state::awaits_locks(tables_);
                    }),
      clock_(std::make_unique<storage::PeriodicTask>(kTickPause, [this] { return tick(); })) {
  identity_.major_id = identity_.scope = "rpcrdma-" + records_.load_server_name();
  const DescriptorShares shares = descriptor_shares();
  tables_.limits.lock_owners = shares.lock_owners;
  tables_.limits.holding_opens_per_host = shares.held_files / 4 * 3;
  // The grace_began record is logged at the first change to the tables, so that a restored handover
  // state can cancel it.
  state::begin_grace(tables_, records_.load(), std::chrono::steady_clock::now());
  publish_summary();
}

void StateManager::delegate_through(storage::LeaseTable& leases) {
  leases.recall_through([this](storage::LeaseHolder holder, storage::RecallCause cause) {
    const TimePoint now = std::chrono::steady_clock::now();
    change([&](state::Tables& tables) { state::recall_lease(tables, holder, cause, now); });
  });

  // Not by change(), which would log a grace period that a handover may yet cancel.
  const std::lock_guard lock(mutex_);
  leases_ = &leases;
  tables_.break_time = leases.break_time();
  publish_summary();
}

void StateManager::publish_summary() {
  if (const bool awaits = tables_.awaited_delegations > 0;
      leases_ != nullptr && awaits != leases_->awaits_reclaims()) {
    if (const auto ended = leases_->await_reclaims(awaits)) {
      tables_.deferred.tasks.emplace_back([ended] { ended->fire(); });
    }
  }
  if (const bool has_any = state::has_deny_modes(tables_); has_any != has_deny_modes_) {
    has_deny_modes_ = has_any;
  }
}

state::SequenceOutcome StateManager::acquire_slot(const state::SequenceCall& incoming) {
  if (auto outcome = bindings_->acquire_slot(incoming)) {
    return std::move(*outcome);
  }
  return change([&](state::Tables& tables) { return state::acquire_slot(tables, incoming); });
}

state::StatusOr<storage::Access> StateManager::check_io(const SlotRef& slot_ref,
                                                        std::string_view file,
                                                        const wire::Stateid& stateid,
                                                        storage::Access access,
                                                        const storage::NfsCaller& caller) {
  const auto rights = state::check_io_stateid(*slot_ref.binding, file, stateid, access, caller);
  if (!rights) {
    return rights.error();
  }
  if (!rights->is_reserved && has_deny_modes_) {
    const Status status = change([&](const state::Tables& tables) {
      return state::check_share_reservations(tables, file, access);
    });
    if (status != Status::ok) {
      return status;
    }
  }
  return rights->of_user;
}

void StateManager::save_records(std::optional<state::ClientId> only_for) {
  std::unique_lock lock(mutex_);
  const state::Client* client = only_for ? state::find_client(tables_, *only_for) : nullptr;
  const std::uint64_t needed = client != nullptr ? client->record_change : tables_.record_changes;
  if (tables_.saved_record_changes >= needed) {
    return;
  }
  lock.unlock();
  storage::resume_own_identity();
  const std::lock_guard writing(records_mutex_);
  lock.lock();
  if (tables_.saved_record_changes >= needed) {
    return;
  }
  const std::uint64_t saving = tables_.record_changes;
  RecordDirectory::Changes changes;
  for (const std::string& owner : std::exchange(tables_.unsaved, {})) {
    const auto found = tables_.records.find(owner);
    changes[owner] = found == tables_.records.end() ? std::nullopt : std::optional(found->second);
  }
  lock.unlock();
  const bool saved = records_.save(changes);
  lock.lock();
  tables_.saved_record_changes = saving;
  if (!saved) {  // The next tick tries again.
    ++tables_.record_changes;
    for (const auto& [owner, record] : changes) {
      tables_.unsaved.insert(owner);
    }
  }
}

void StateManager::start_lease_timer() {
  if (const std::lock_guard lock(clock_mutex_); clock_) {
    clock_->request();
  }
}

void StateManager::stop() {
  if (leases_ != nullptr) {
    leases_->recall_through({});
  }
  std::unique_lock lock(clock_mutex_);
  const auto stopping = std::move(clock_);
  lock.unlock();
}

void StateManager::call_back_through(Server* server) {
  const std::lock_guard lock(server_mutex_);
  server_ = server;
}

bool StateManager::tick() {
  const TimePoint now = std::chrono::steady_clock::now();
  bool has_unsaved = false;
  const bool has_more = change([&](state::Tables& tables) {
    if (last_tick_ && now - *last_tick_ > kLongestTick) {
      state::discount_pause(tables, now - *last_tick_, now);
    }
    state::expire_state(tables, now);
    if (!state::awaits_locks(tables) && std::exchange(has_deferred_releases_, false)) {
      state::release_all_unheld(tables);
    }
    has_unsaved = !tables.unsaved.empty();
    const bool is_needed = has_unsaved || !tables.clients.empty() || tables.grace_began;
    last_tick_ = is_needed ? std::optional(now) : std::nullopt;
    return is_needed;
  });
  if (has_unsaved && !is_saving_.exchange(true)) {
    workers_.submit(kRecordsQueue, WorkerPool::OnStall::wait,
                    [this](WorkerPool::Disposition disposition) {
                      if (disposition == WorkerPool::Disposition::run) {
                        save_records();
                      }
                      is_saving_ = false;
                    });
  }
  return has_more;
}

void StateManager::run_deferred(state::DeferredActions deferred, Releasing releasing) {
  for (LogRecord& record : deferred.log) {
    if (logger_) {
      logger_->write(std::move(record));
    }
  }
  if (releasing == Releasing::later) {
    release_later(std::move(deferred.releases));
  } else {
    std::ranges::for_each(deferred.releases, [this](auto& released) { release(released); });
  }
  for (state::Callback& callback : deferred.callbacks) {
    send(std::move(callback));
  }
  for (const Task& task : deferred.tasks) {
    task();
  }
}

void StateManager::release_later(std::vector<state::Release> releases) {
  std::map<std::uint64_t, std::vector<state::Release>> by_queue;
  for (state::Release& released : releases) {
    by_queue[released.queue_id].push_back(std::move(released));
  }
  for (auto& [queue_id, batch] : by_queue) {
    workers_.submit(queue_id, WorkerPool::OnStall::wait,
                    [this, held = std::move(batch)](WorkerPool::Disposition disposition) mutable {
                      if (disposition == WorkerPool::Disposition::run) {
                        // Save first, so that the former owner cannot reclaim a lock that a local
                        // program then takes.
                        save_records();
                        std::ranges::for_each(held, [this](auto& one) { release(one); });
                      }
                    });
  }
}

void StateManager::release(state::Release& released) {
  released.lease = nullptr;
  if (!released.mirror) {
    return;
  }
  const std::lock_guard mirroring(released.mirror->mutex);
  std::optional<storage::LockableFile>& descriptor = released.mirror->descriptor;
  if (!descriptor) {
    return;
  }
  std::unique_lock lock(mutex_);
  // During grace, the descriptor's other ranges may still be reclaimed.
  if (released.mirror->has_earlier_locks && state::awaits_locks(tables_)) {
    return;
  }
  const std::optional<LockSet> kept = state::mirrored_locks(tables_, released);
  lock.unlock();
  // If the kernel fails to unlock a part, it stays locked until the file's last lock goes.
  LockSet freed;
  freed.add({kept ? released.range : LockRange()});
  for (const RangeLock& held : kept ? kept->all() : std::vector<RangeLock>()) {
    freed.remove(held.range);
  }
  for (const RangeLock& part : freed.all()) {
    (void)descriptor->release(part.range);
  }
  if (!kept) {
    descriptor.reset();
    released.mirror->stored = nullptr;
  }
}

void StateManager::send(state::Callback callback) {
  const std::shared_lock lock(server_mutex_, std::try_to_lock);
  if (!lock || server_ == nullptr) {
    return;
  }
  const ConnectionId connection = callback.connection;
  Call call = encode_callback(callback);
  server_->call(connection, std::move(call), [this, sent = std::move(callback)](const auto& reply) {
    const state::CallbackReply decoded = decode_callback_reply(sent, reply);
    const TimePoint now = std::chrono::steady_clock::now();
    change([&](state::Tables& tables) { state::end_callback(tables, sent, decoded, now); });
  });
}

}  // namespace rpcrdma::server::v4
