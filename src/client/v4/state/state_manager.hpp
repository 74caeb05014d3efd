#pragma once

#include <cstddef>
#include <optional>

#include "client/v4/state/locks.hpp"

namespace rpcrdma::client::v4 {

/// Owns the mount's opens, locks and delegations. It selects the stateid that a call carries, and
/// reclaims the state when the server has lost it (RFC 8881 §8.4).
class StateManager final : Delegations::Claimant {
 public:
  struct Reclaimed {
    std::size_t opens = 0;
    std::size_t locks = 0;
  };

  explicit StateManager(Session& session) : session_(session) {}
  StateManager(const StateManager&) = delete;
  StateManager& operator=(const StateManager&) = delete;
  ~StateManager() = default;

  Releases& releases() noexcept { return releases_; }
  Delegations& delegations() noexcept { return delegations_; }
  Opens& opens() noexcept { return opens_; }
  Locks& locks() noexcept { return locks_; }

  /// What a call does through an open.
  struct Use {
    std::uint32_t access = 0;
    bool under_a_lock = true;      ///< Prefer a lock's stateid, if a lock is held.
    bool for_queued_data = false;  ///< As in CallOptions.
  };

  /// Selects the stateid for a call that reads or writes through the caller's open. It is a lock's
  /// stateid if a lock is held, so that the server itself refuses the call once that lock is gone.
  /// For an open or a lock that the server has not heard of, it is the delegation's. It is the
  /// anonymous stateid if no open will do. EIO for a write after a lost lock.
  AsyncResult<HeldStateid> select_stateid(const Caller& caller, Use use);

  /// False for the stateid of a lock that we have released ourselves, and for the anonymous
  /// stateid.
  bool relies_on(const HeldStateid& stateid) const;

  /// Call it when the server has rejected a stateid that is relied on.
  void revoke(const HeldStateid& stateid);

  /// Reclaims the opens and locks of earlier epochs. A lock that cannot be reclaimed is lost, and
  /// such an open is made again when it is next used. None if the session was lost meanwhile.
  Async<std::optional<Reclaimed>> reclaim(const Caller& task);

  /// For a server from which nothing may be reclaimed.
  void lose_all(std::string_view cause);

  /// Finds out with TEST_STATEID what the server has revoked.
  Async<void> test_stateids(const Caller& task);

 private:
  /// None if the file has to be opened again first.
  std::optional<FileResult<HeldStateid>> select_stateid_now(const Caller& caller, Use use) const;

  /// The delegation of an open file that has this stateid, or null.
  Delegations::HeldPtr delegation_with(const HeldStateid& stateid) const;

  OpenState open_locally(const Caller& caller, const HeldDelegation& delegation,
                         Rights rights) override {
    return opens_.open_locally(caller, delegation.file, rights);
  }
  bool is_open(const FileHandle& file) const override { return opens_.is_open(file); }
  Async<void> claim(const Caller& task, const FileHandle& file) override;

  Session& session_;
  Releases releases_{session_, [this](HeldState& state) { delegations_.note_returned(state); }};
  Delegations delegations_{session_, releases_, *this};
  Opens opens_{session_, releases_, delegations_};
  Locks locks_{session_, releases_, delegations_, opens_};
};

}  // namespace rpcrdma::client::v4
