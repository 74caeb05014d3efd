#pragma once

#include <cstddef>
#include <optional>

#include "client/v4/state/locks.hpp"

namespace rpcrdma::client::v4 {

/// Owns the mount's opens and locks. It selects the stateid that a call carries, and reclaims the
/// state when the server has lost it (RFC 8881 §8.4).
class StateManager {
 public:
  struct Reclaimed {
    std::size_t opens = 0;
    std::size_t locks = 0;
  };

  explicit StateManager(Session& session)
      : session_(session), opens_(session), locks_(session, opens_) {}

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
  /// It is the anonymous stateid if no open will do. EIO for a write after a lost lock.
  AsyncResult<HeldStateid> select_stateid(const Caller& caller, Use use);

  /// False for the stateid of a lock that we have released ourselves, and for the anonymous
  /// stateid.
  bool relies_on(const HeldStateid& stateid) const;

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

  Session& session_;
  Opens opens_;
  Locks locks_;
};

}  // namespace rpcrdma::client::v4
