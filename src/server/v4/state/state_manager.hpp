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
#include "server/v4/state/rules.hpp"
#include "server/vfs/periodic_task.hpp"
#include "server/workers/worker_pool.hpp"

namespace rpcrdma::server::v4 {

/// Guards the tables, and does for them all that takes a clock, a disk or a connection.
/// Thread-safe. Call stop() before the workers go, and destroy it after them.
class StateKeeper {
 public:
  /// Reads the records, and begins grace if there are any.
  StateKeeper(const std::filesystem::path& state_directory, std::chrono::seconds lease_time,
              WorkerPool& workers, storage::RefusalLog& refusals, std::shared_ptr<Logger> logger,
              std::shared_ptr<DescriptorStore> descriptors);

  /// Runs `change` on the tables, and gives what that gives. It must not block, and nor does this.
  template <typename Change>
  auto change(Change change) {
    const Aftermath aftermath{*this, Releasing::later};
    return locked(change, aftermath.duties);
  }

  /// The same, on a worker, and the kernel has heard of what was released when it returns.
  template <typename Change>
  auto change_and_release(Change change) {
    const Aftermath aftermath{*this, Releasing::here};
    return locked(change, aftermath.duties);
  }

  /// Returns once every change so far, or every one to this client's record, is on disk.
  void save_records(std::optional<state::ClientId> only_for = {});

  /// Call it whenever there may be a new lease to watch.
  void keep_time();

  /// From now on no lease runs out and no record is pruned.
  void stop();

  /// Callbacks go through this server, until it is replaced with none. That waits for any thread
  /// that is making one, so do not do it on the loop.
  void call_back_through(Server* server);

  const wire::ServerIdentity& identity() const noexcept { return identity_; }
  StoredLocks& stored_locks() noexcept { return stored_locks_; }
  storage::RefusalLog& refusals() noexcept { return refusals_; }

 private:
  enum class Releasing : std::uint8_t { here, later };

  /// Does the duties as it goes out of scope, which is after the tables are unlocked.
  struct Aftermath {
    ~Aftermath() {
      if (duties) {
        keeper.carry_out(std::move(*duties), releasing);
      }
    }

    StateKeeper& keeper;
    Releasing releasing;
    mutable std::optional<state::Duties> duties;
  };

  template <typename Change>
  auto locked(Change& change, std::optional<state::Duties>& duties) {
    const std::lock_guard lock(mutex_);
    const auto take_duties = [&] {
      if (!tables_.duties.empty()) {
        duties = std::exchange(tables_.duties, {});
      }
    };
    if constexpr (std::is_void_v<decltype(change(tables_))>) {
      change(tables_);
      take_duties();
    } else {
      auto result = change(tables_);
      take_duties();
      return result;
    }
  }

  void carry_out(state::Duties duties, Releasing releasing);
  void release_later(std::vector<state::Release> releases);
  void release(const state::Release& released);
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

  std::mutex mutex_;  ///< Never held across anything that can block.
  state::Tables tables_;
  std::optional<TimePoint> last_tick_;
  bool has_deferred_releases_ = true;  ///< Until grace is over: see LockMirror::has_earlier_locks.

  StoredLocks stored_locks_;

  std::mutex clock_mutex_;
  std::unique_ptr<storage::Chore> clock_;
};

}  // namespace rpcrdma::server::v4
