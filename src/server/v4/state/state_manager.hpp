#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <type_traits>

#include "rpcrdma/server.hpp"
#include "server/exports/access/refusal_log.hpp"
#include "server/v4/recovery/client_records.hpp"
#include "server/v4/recovery/stored_locks.hpp"
#include "server/v4/state/transitions.hpp"
#include "server/vfs/periodic_task.hpp"
#include "server/workers/worker_pool.hpp"

namespace rpcrdma::server::v4 {

/// Owns the NFSv4 state tables and their lock, and does everything for them that needs a clock, a
/// disk or a connection: the lease timer, client records, kernel unlocks and callbacks.
/// Thread-safe. Call stop() before the workers are destroyed, and destroy it after them.
class StateManager {
 public:
  /// Reads the records, and begins grace if there are any.
  StateManager(const std::filesystem::path& state_directory, std::chrono::seconds lease_time,
               WorkerPool& workers, storage::RefusalLog& refusals, std::shared_ptr<Logger> logger,
               std::shared_ptr<DescriptorStore> descriptors);

  /// Runs `change` on the locked tables, and returns its result. `change` must not block. Nor does
  /// this method: kernel unlocks are left to a worker.
  template <typename Change>
  auto change(Change change) {
    const DeferredRunner runner{*this, Releasing::later};
    return locked(change, runner.deferred);
  }

  /// The same for a caller on a worker. Kernel locks that `change` frees are released before it
  /// returns.
  template <typename Change>
  auto change_and_release(Change change) {
    const DeferredRunner runner{*this, Releasing::here};
    return locked(change, runner.deferred);
  }

  /// SEQUENCE. Only a connection's first call in a session takes the tables' lock, and the first
  /// after its lease was found to have run out.
  state::SequenceOutcome acquire_slot(const state::SequenceCall& incoming);

  /// The whole stateid check for I/O. Returns the access that this user has the file open for. It
  /// takes the tables' lock only if no open covers the access and some client has a deny mode.
  state::StatusOr<storage::Access> check_io(const SlotRef& slot_ref, std::string_view file,
                                            const wire::Stateid& stateid, storage::Access access,
                                            const storage::NfsCaller& caller);

  /// Returns once every change so far, or every one to this client's record, is on disk.
  void save_records(std::optional<state::ClientId> only_for = {});

  /// Call it whenever there may be a new lease to watch.
  void start_lease_timer();

  /// Hears of conflicts with delegations from this table, and tells it when reclaims may come. Call
  /// it once, before any client is served.
  void delegate_through(storage::LeaseTable& leases);

  /// From now on no lease runs out, no record is pruned and no delegation is recalled.
  void stop();

  /// Sends callbacks through this server, or stops them if it is null. It waits for any thread that
  /// is sending one, so do not call it on the loop.
  void call_back_through(Server* server);

  const wire::ServerIdentity& identity() const noexcept { return identity_; }
  StoredLocks& stored_locks() noexcept { return stored_locks_; }
  storage::RefusalLog& refusals() noexcept { return refusals_; }

 private:
  enum class Releasing : std::uint8_t { here, later };

  /// Runs the deferred actions in its destructor, which is after the tables are unlocked.
  struct DeferredRunner {
    ~DeferredRunner() {
      if (deferred) {
        state_manager.run_deferred(std::move(*deferred), releasing);
      }
    }

    StateManager& state_manager;
    Releasing releasing;
    mutable std::optional<state::DeferredActions> deferred;
  };

  template <typename Change>
  auto locked(Change& change, std::optional<state::DeferredActions>& deferred) {
    const std::lock_guard lock(mutex_);
    const auto take_deferred = [&] {
      publish_summary();
      if (!tables_.deferred.empty()) {
        deferred = std::exchange(tables_.deferred, {});
      }
    };
    if constexpr (std::is_void_v<decltype(change(tables_))>) {
      change(tables_);
      take_deferred();
    } else {
      auto result = change(tables_);
      take_deferred();
      return result;
    }
  }

  /// Copies what is read without the tables' lock.
  void publish_summary();
  void run_deferred(state::DeferredActions deferred, Releasing releasing);
  void release_later(std::vector<state::Release> releases);
  void release(state::Release& released);
  void send(state::Callback callback);
  bool tick();

  WorkerPool& workers_;
  storage::RefusalLog& refusals_;
  std::shared_ptr<Logger> logger_;

  std::mutex records_mutex_;  ///< Taken before the tables', and held while records are written.
  RecordDirectory records_;
  wire::ServerIdentity identity_;
  std::atomic<bool> is_saving_ = false;

  std::shared_mutex server_mutex_;
  Server* server_ = nullptr;

  alignas(kCacheLineSize) std::mutex mutex_;  ///< Never held across anything that can block.
  state::Tables tables_;
  std::optional<TimePoint> last_tick_;
  storage::LeaseTable* leases_ = nullptr;
  bool has_deferred_releases_ = true;  ///< Until grace is over: see LockMirror::has_earlier_locks.

  // Every loop reads these, so they have a cache line to themselves.
  alignas(kCacheLineSize) const std::shared_ptr<state::Bindings> bindings_ = tables_.bindings;
  std::atomic<bool> has_deny_modes_ = false;

  alignas(kCacheLineSize) StoredLocks stored_locks_;

  std::mutex clock_mutex_;
  std::unique_ptr<storage::PeriodicTask> clock_;
};

}  // namespace rpcrdma::server::v4
