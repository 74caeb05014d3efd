#include "server/v4/state/keeper.hpp"

#include <algorithm>

#include "server/v4/state/callbacks.hpp"
#include "support/descriptor_shares.hpp"

namespace rpcrdma::server::v4 {
namespace {

constexpr std::chrono::milliseconds kTickPause{250};

/// A longer gap between ticks means that the process or its machine was stopped.
constexpr Duration kLongestTick = std::chrono::seconds(2);

/// No export is likely to have this number.
constexpr std::uint64_t kRecordsLane = ~std::uint64_t{0};

}  // namespace

StateKeeper::StateKeeper(const std::filesystem::path& state_directory,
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
                      return state::in_grace(tables_);
                    }),
      clock_(std::make_unique<storage::Chore>(kTickPause, [this] { return tick(); })) {
  identity_.major_id = identity_.scope = "rpcrdma-" + records_.load_server_name();
  const DescriptorShares shares = descriptor_shares();
  tables_.limits.lock_owners = shares.lock_owners;
  tables_.limits.holding_opens_per_host = shares.held_files / 4 * 3;
  // Its log record waits for the first change, so that state which is handed over can cancel it.
  state::begin_grace(tables_, records_.load(), std::chrono::steady_clock::now());
}

void StateKeeper::save_records(std::optional<state::ClientId> only_for) {
  std::unique_lock lock(mutex_);
  const state::Client* client = only_for ? state::find_client(tables_, *only_for) : nullptr;
  const std::uint64_t needed = client != nullptr ? client->record_change : tables_.record_changes;
  if (tables_.saved_record_changes >= needed) {
    return;
  }
  lock.unlock();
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

void StateKeeper::keep_time() {
  if (const std::lock_guard lock(clock_mutex_); clock_) {
    clock_->request();
  }
}

void StateKeeper::stop() {
  std::unique_lock lock(clock_mutex_);
  const auto stopping = std::move(clock_);
  lock.unlock();
}

void StateKeeper::call_back_through(Server* server) {
  const std::lock_guard lock(server_mutex_);
  server_ = server;
}

bool StateKeeper::tick() {
  const TimePoint now = std::chrono::steady_clock::now();
  bool has_unsaved = false;
  const bool has_more = change([&](state::Tables& tables) {
    if (last_tick_ && now - *last_tick_ > kLongestTick) {
      state::excuse_pause(tables, now - *last_tick_, now);
    }
    state::pass_time(tables, now);
    if (!state::in_grace(tables) && std::exchange(has_deferred_releases_, false)) {
      state::release_all_unheld(tables);
    }
    has_unsaved = !tables.unsaved.empty();
    const bool is_needed = has_unsaved || !tables.clients.empty() || tables.grace_began;
    last_tick_ = is_needed ? std::optional(now) : std::nullopt;
    return is_needed;
  });
  if (has_unsaved && !is_saving_.exchange(true)) {
    workers_.submit(kRecordsLane, WorkerPool::Patience::endless, [this](WorkerPool::Turn turn) {
      if (turn == WorkerPool::Turn::run) {
        save_records();
      }
      is_saving_ = false;
    });
  }
  return has_more;
}

void StateKeeper::carry_out(state::Duties duties, Releasing releasing) {
  for (LogRecord& record : duties.log) {
    if (logger_) {
      logger_->write(std::move(record));
    }
  }
  if (releasing == Releasing::later) {
    release_later(std::move(duties.releases));
  } else {
    std::ranges::for_each(duties.releases, [this](const auto& released) { release(released); });
  }
  for (state::Callback& callback : duties.callbacks) {
    send(std::move(callback));
  }
  for (const Task& task : duties.tasks) {
    task();
  }
}

void StateKeeper::release_later(std::vector<state::Release> releases) {
  std::map<std::uint64_t, std::vector<state::Release>> by_lane;
  for (state::Release& released : releases) {
    by_lane[released.lane].push_back(std::move(released));
  }
  for (auto& [lane, batch] : by_lane) {
    workers_.submit(lane, WorkerPool::Patience::endless,
                    [this, held = std::move(batch)](WorkerPool::Turn turn) {
                      if (turn == WorkerPool::Turn::run) {
                        // Their owner must be unable to reclaim what a local program then takes.
                        save_records();
                        std::ranges::for_each(held, [this](const auto& one) { release(one); });
                      }
                    });
  }
}

void StateKeeper::release(const state::Release& released) {
  if (!released.mirror) {
    return;
  }
  const std::lock_guard mirroring(released.mirror->mutex);
  std::optional<storage::LockableFile>& descriptor = released.mirror->descriptor;
  if (!descriptor) {
    return;
  }
  std::unique_lock lock(mutex_);
  // The tables do not know yet which of its other ranges are somebody's.
  if (released.mirror->has_earlier_locks && state::in_grace(tables_)) {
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

void StateKeeper::send(state::Callback callback) {
  const std::shared_lock lock(server_mutex_, std::try_to_lock);
  if (!lock || server_ == nullptr) {
    return;
  }
  const ConnectionId connection = callback.connection;
  Call call = encode_callback(callback);
  server_->call(connection, std::move(call), [this, sent = std::move(callback)](const auto& reply) {
    change([&](state::Tables& tables) { state::end_callback(tables, sent, outcome_of(reply)); });
  });
}

}  // namespace rpcrdma::server::v4
