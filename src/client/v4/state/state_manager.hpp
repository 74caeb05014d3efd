#pragma once

#include <cstddef>
#include <optional>

#include "client/v4/state/locks.hpp"

namespace rpcrdma::client::v4 {

/// All that the server keeps for this mount's files: which state id a call should carry, and how to
/// get it all back when the server has lost it (RFC 8881 §8.4).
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
    bool under_a_lock = true;      ///< If one is held.
    bool for_queued_data = false;  ///< As in CallOptions.
  };

  /// For a call that reads or writes through the caller's open. It is a lock's if one is held, so
  /// that the server itself refuses the call once that lock is gone. It is the anonymous one if
  /// there is no open that will do. EIO for a write after a lost lock.
  AsyncResult<HeldStateid> select_stateid(const Caller& caller, Use use);

  /// False for that of a lock which we have ourselves given up, and for the anonymous one.
  bool relies_on(const HeldStateid& stateid) const;

  /// Takes back the opens and locks of earlier epochs. Locks that it cannot are lost, and other
  /// opens are made again when they are next used. None if the session was lost meanwhile.
  Async<std::optional<Reclaimed>> reclaim(const Caller& task);

  /// For a server from which nothing may be reclaimed.
  void lose_all(std::string_view cause);

  /// Finds out what the server has revoked.
  Async<void> test_stateids(const Caller& task);

 private:
  /// None if the file has to be opened again first.
  std::optional<FileResult<HeldStateid>> select_stateid_now(const Caller& caller, Use use) const;

  Session& session_;
  Opens opens_;
  Locks locks_;
};

}  // namespace rpcrdma::client::v4
