#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <ranges>
#include <set>
#include <string_view>
#include <utility>

#include "client/protocol/lock_ops.hpp"
#include "client/v4/state/opens.hpp"
#include "nfs/common/lock_set.hpp"

namespace rpcrdma::client::v4 {

/// The locks that are held at the server (RFC 8881 §9).
///
/// What the server grants must be known even if the caller has stopped waiting. So each change runs
/// in the background, to its end, and those of one owner and file run in order.
///
/// This class knows lock owners and their stateids, and what to reclaim. FileLocks deals with
/// processes, waiting and the caches, and records what programs have been told.
class Locks final : public LockOps {
 public:
  /// One owner in one file.
  struct Holder {
    FileHandle file;
    LockOwner owner = 0;
    OpenPtr open;  ///< The open that the server ties the locks to.
    LockSet held;
    HeldStateid stateid;
    bool unlocking = false;  ///< It is giving up a lock that `held` no longer has.
    std::uint64_t changes_begun = 0;
    std::uint64_t changes_ended = 0;
    Record saved;  ///< Without `held`, which a successor takes from FileLocks.

    bool is_local = false;  ///< `held` was taken under a delegation, and is not yet claimed.
    std::optional<RangeLock> first_claim;  ///< The first of them that a claim has sent.

    bool has_something_to_lose() const noexcept { return unlocking || !held.empty(); }
    bool has_local_locks() const noexcept { return is_local && !held.empty(); }
  };
  using HolderPtr = std::shared_ptr<Holder>;

  Locks(Session& session, Releases& releases, Delegations& delegations, Opens& opens);

  AsyncResult<void> lock(const Caller& caller, const FileHandle& file, LockOwner owner,
                         RangeLock lock) override;
  AsyncResult<void> unlock(const Caller& caller, const FileHandle& file, LockOwner owner,
                           LockRange range) override;
  Async<void> release_locks(const Caller& caller, const FileHandle& file, LockOwner owner) override;
  AsyncResult<std::optional<RangeLock>> test_lock(const Caller& caller, const FileHandle& file,
                                                  LockOwner owner, RangeLock lock) override;
  Async<void> await_lock_notice(const Caller& caller, const FileHandle& file, LockOwner owner,
                                Duration limit) override;
  void on_lost_locks(LostLocksHandler handler) override { on_lost_ = std::move(handler); }

  void inherit_locks(const FileHandle& file, LockOwner owner, const LockSet& held) override;

  /// Takes a predecessor's stateids, once its opens are inherited.
  void inherit();

  /// Handles CB_NOTIFY_LOCK: a lock that this owner was refused may be free now.
  void notice(const FileHandle& file, std::string_view owner_name);

  /// Reclaims the locks that the holder had in an earlier epoch. Its open must have been reclaimed.
  AsyncResult<Status> reclaim(const Caller& task, HolderPtr holder);

  /// Reports that the server no longer has the holder's locks.
  void lose(Holder& holder, std::string_view cause);

  /// The holder whose lock stateid a READ or WRITE through `open` should carry: the oldest that
  /// holds a lock and allows that access. One that is tied to `open` is preferred.
  HolderPtr lock_for_io(const HeldOpen& open, std::uint32_t access) const;

  /// Call it when the server has rejected a stateid, of an open or of a lock.
  void revoke(const HeldStateid& stateid, std::string_view cause);

  std::vector<HolderPtr> all() const;

  // For locks that were taken under a delegation: see locks_local.cpp.
  bool has_local_locks(const FileHandle& file) const;
  void lose_local_locks(const FileHandle& file);
  Async<void> claim_all(const Caller& task, const FileHandle& file);

 private:
  using Key = std::pair<FileHandle, LockOwner>;
  using Work = Function<AsyncResult<void>(const Caller&)>;
  struct Change;

  AsyncResult<void> in_turn(const Caller& caller, HolderPtr holder, Work work);
  Async<void> run_change(const Caller& task, std::shared_ptr<Change> change);
  AsyncResult<void> acquire(const Caller& caller, HolderPtr holder, OpenPtr through,
                            RangeLock lock);
  AsyncResult<void> ensure_open(const Caller& caller, Holder& holder, const OpenPtr& through,
                                LockKind kind);
  AsyncResult<void> unlock_range(const Caller& caller, HolderPtr holder, LockRange range,
                                 bool forget);
  AsyncResult<void> send_unlock(const Caller& caller, HolderPtr holder, LockRange range,
                                bool forget);
  AsyncResult<CompoundResult> send_lock(const Caller& caller, Holder& holder, RangeLock lock,
                                        bool reclaim);
  void save(Holder& holder);
  std::ranges::subrange<std::map<Key, HolderPtr>::const_iterator> holders_of(
      const FileHandle& file) const;
  static std::uint32_t access_for(LockKind kind) noexcept {
    return kind == LockKind::shared ? wire::kShareRead : wire::kShareWrite;
  }

  // locks_local.cpp
  bool lock_locally(Holder& holder, const OpenPtr& through, RangeLock lock);
  Async<void> claim_in_turn(const Caller& task, HolderPtr holder);
  AsyncResult<void> claim(const Caller& caller, HolderPtr holder);
  Async<bool> send_claims(const Caller& caller, const HolderPtr& claimant);
  Async<bool> is_still_delegated(const Caller& caller, const FileHandle& file);

  Session& session_;
  Releases& releases_;
  Delegations& delegations_;
  Opens& opens_;
  std::map<Key, HolderPtr> holders_;
  std::set<Key> notices_;
  Condition noticed_;
  Condition change_ended_;
  LostLocksHandler on_lost_;
};

}  // namespace rpcrdma::client::v4
